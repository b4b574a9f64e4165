#include <errno.h>
#include <string.h>

#include "base/bytes.h"
#include "engine/loader/fetch.h"

/* Once an outage has lasted a whole timeout, a new read waits only long enough for one more try. */
#define MAX_LAST_TRY (2 * SECOND)
/* A straggler has taken this many times as long as reads usually do. */
#define STRAGGLER_FACTOR 3
#define MIN_STRAGGLER (150 * MILLISECOND)
#define STRAGGLER_POLL (20 * MILLISECOND)
/* So many answers earn one hedge. */
#define HEDGE_COST 32
#define MAX_HEDGE_CREDIT (64 * (uint64_t)HEDGE_COST)

/* One read from the source. None can be called off, so one that loses to its twin ends on its own. */
struct attempt {
	struct source_read read;
	struct fetch *fetch; /* NULL once it has lost */
	struct attempt *twin;
	struct list link; /* in the loader's `unhedged` */
	uint64_t start;
	bool alone;
	char path[];
};

/* An outage goes on for as long as reads keep timing out. */
static bool is_in_outage(const struct loader *l, uint64_t now)
{
	return l->usage.at_source ? l->timed_out_at || l->c->values->source.down
	                          : l->timed_out_at && now - l->timed_out_at < l->c->timeout;
}

uint64_t transfer_deadline(struct loader *l)
{
	uint64_t now = clock_now();

	if (!is_in_outage(l, now))
		return now + l->c->timeout;
	return max_u64(l->silent_since + l->c->timeout, now + min_u64(l->c->timeout / 4, MAX_LAST_TRY));
}

static uint64_t running_mean(uint64_t mean, uint64_t value)
{
	return mean ? mean - mean / 64 + value / 64 : value;
}

static void note_answer(struct loader *l, const struct attempt *attempt, uint64_t now)
{
	const struct fetch *fetch = attempt->fetch;
	uint64_t bytes = attempt->read.length;

	l->c->values->fetches++;
	l->c->values->bytes_refetched += fetch->was_read ? bytes : 0;
	metrics_stage(l->c->metrics, STAGE_SOURCE, now - fetch->since);
	context_trace(l->c, "fetch", fetch->extent.node, 0, bytes, fetch->since, now);
	if (attempt->read.from_tier)
		return;
	l->c->values->bytes_filled += attempt->read.background ? bytes : 0;
	l->transferred(l->context,
	               &(struct transfer){bytes, attempt->start, now, attempt->alone, fetch->urgent});
	l->usual_time = running_mean(l->usual_time, now - attempt->start);
	l->usual_bytes = running_mean(l->usual_bytes, bytes);
	l->answered_up_to = max_u64(l->answered_up_to, attempt->start);
	l->hedge_credit = min_u64(l->hedge_credit + 1, MAX_HEDGE_CREDIT);
}

static void take_buffer(struct fetch *fetch, uint8_t *filled)
{
	uint8_t **buffer = fetch->encoded ? &fetch->encoded : &fetch->data;

	bytes_release(*buffer);
	*buffer = filled;
}

static void part_twins(struct attempt *staying, struct attempt *leaving)
{
	staying->fetch->attempt = staying;
	staying->twin = NULL;
	leaving->fetch = NULL;
}

static void attempt_done(struct source_read *read, int status, const char *why)
{
	AUTO_FREE struct attempt *attempt = container_of(read, struct attempt, read);
	uint64_t now = clock_now();

	list_remove(&attempt->link);
	if (attempt->fetch && attempt->twin && status == 0)
		part_twins(attempt, attempt->twin);
	else if (attempt->fetch && attempt->twin)
		part_twins(attempt->twin, attempt);
	struct fetch *fetch = attempt->fetch;
	if (fetch && status == 0)
		take_buffer(fetch, read->data);
	else
		bytes_release(read->data);
	if (!fetch)
		return;
	struct loader *l = fetch->loader;
	fetch->attempt = NULL;
	if (--l->usage.at_source == 0)
		loop_timer_stop(l->c->loop, &l->straggler_poll);
	l->usage.finished_at_source++;
	if (status == -ETIMEDOUT) {
		l->timed_out_at = now;
	} else if (!read->from_tier && status != -EAGAIN) {
		l->silent_since = now;
		l->timed_out_at = 0;
	}
	if (status == 0)
		note_answer(l, attempt, now);
	obtain_arrived(fetch, status, why);
}

static struct attempt *attempt_new(struct fetch *fetch, struct source_read read)
{
	size_t size = strlen(read.path) + 1;
	struct attempt *attempt = mem_alloc(sizeof(*attempt) + size);

	*attempt = (struct attempt){.read = read, .fetch = fetch, .start = clock_now()};
	attempt->read.path = memcpy(attempt->path, read.path, size);
	attempt->read.done = attempt_done;
	list_init(&attempt->link);
	return attempt;
}

static void hedge(struct loader *l, struct attempt *first)
{
	struct source_read read = {.path = first->path,
	                           .size = first->read.size,
	                           .version = first->read.version,
	                           .offset = first->read.offset,
	                           .length = first->read.length,
	                           .urgent = true,
	                           .deadline = first->read.deadline};

	list_remove(&first->link);
	first->twin = attempt_new(first->fetch, read);
	first->twin->twin = first;
	l->hedge_credit -= HEDGE_COST;
	l->c->values->source.retries++;
	source_read(l->c->source, &first->twin->read);
}

/* A reader waits for it, or has been handed the batch that it is in. */
static bool is_needed(const struct loader *l, const struct fetch *fetch)
{
	return fetch->urgent || schedules_state(l->schedules, fetch->position) == POSITION_REACHED;
}

/* The shared tier holds reads on purpose, and a server that ignores ranges would send all before this one. */
static bool may_repeat(const struct loader *l, const struct source_read *read)
{
	return !read->from_tier && !(read->offset && l->c->values->source.ignores_ranges);
}

/* Only a read that a later one has overtaken is asked for again: in a queue or an outage, that wouldn't help.
 */
static void hedge_stragglers(struct loop_timer *timer)
{
	struct loader *l = container_of(timer, struct loader, straggler_poll);
	uint64_t now = clock_now(), late = max_u64(STRAGGLER_FACTOR * l->usual_time, MIN_STRAGGLER);

	list_for_each (link, &l->unhedged) {
		struct attempt *attempt = container_of(link, struct attempt, link);

		if (now - attempt->start < late || attempt->start >= l->answered_up_to ||
		    l->hedge_credit < HEDGE_COST || !l->c->source)
			break;
		if ((now - attempt->start) / late > attempt->read.length / (2 * l->usual_bytes) &&
		    may_repeat(l, &attempt->read) && is_needed(l, attempt->fetch))
			hedge(l, attempt);
	}
	loop_timer_start(l->c->loop, timer, l->c->values->source.down ? SECOND : STRAGGLER_POLL);
}

void transfer_start(struct fetch *fetch, struct extent extent)
{
	struct loader *l = fetch->loader;
	char path[INDEX_PATH_SIZE];

	index_source_path(&l->c->index, extent.node, path);
	struct attempt *attempt = fetch->attempt =
	    attempt_new(fetch, (struct source_read){.path = path,
	                                            .size = context_node(l->c, extent.node)->size,
	                                            .version = context_node(l->c, extent.node)->version,
	                                            .offset = extent.offset,
	                                            .length = extent.length,
	                                            .urgent = fetch->urgent,
	                                            .background = fetch->background,
	                                            .next_epoch = fetch->next_epoch,
	                                            .deadline = fetch->deadline});
	fetch->since = attempt->start;
	fetch->asked_in_background = fetch->background;
	attempt->alone = !l->usage.at_source;
	if (attempt->alone && is_in_outage(l, attempt->start)) {
		source_wake(l->c->source);
	} else if (attempt->alone) {
		l->silent_since = attempt->start;
		l->timed_out_at = 0;
	}
	l->usage.at_source++;
	if (l->c->hedge && !fetch->background) {
		list_append(&l->unhedged, &attempt->link);
		l->straggler_poll.fire = hedge_stragglers;
		if (!l->straggler_poll.armed)
			loop_timer_start(l->c->loop, &l->straggler_poll, STRAGGLER_POLL);
	}
	source_read(l->c->source, &attempt->read);
}

void transfer_promote(struct fetch *fetch)
{
	if (fetch->attempt && fetch->loader->c->source)
		source_promote(fetch->loader->c->source, &fetch->attempt->read);
}
