#include "stats/metrics.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/mem.h"
#include "stats/opens.h"
#include "stats/readers.h"
#include "stats/stalls.h"
#include "stats/trace.h"

/* Whatever a request's cause says, no source or slow disk answers this quickly. */
#define QUICK_ANSWER (200 * MICROSECOND)
/* Ranks reach an epoch at about the same time, so a rank's row is among the last few, and was just used. */
#define EPOCH_SEARCH 8
#define EPOCH_PAUSE (60 * SECOND)
/* More unscheduled opens in a row than this are a pass of their own, such as validation. */
#define MAX_UNPLACED 2048
#define LARGE_FILES 1024
/* The kernel reads this much at most around a page that is touched, and sends neighbours a little out of
 * order. */
#define READ_AROUND (512 * KIB)

/* What is remembered of one, until another takes its place. */
struct large_file {
	uint32_t node;
	bool was_hit;       /* its last open, so far */
	uint64_t epoch_row; /* of that open */
	uint64_t read_end;
};

/* Only the record is shared: each server starts with the supervisor's untouched copy of the rest. */
struct metrics {
	struct record *record;
	struct readers readers;
	struct trace trace;
	struct opens opens;
	struct large_file large[LARGE_FILES];
	bool unknown_opened; /* by reader 0, as from another PID namespace */
};

static void begin_counts(struct record *r, uint64_t now)
{
	r->now = r->counts.began = now;
	r->counts.began_utc = time(NULL);
}

struct metrics *metrics_new(void)
{
	struct record *r = mmap(NULL, sizeof(*r), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (r == MAP_FAILED)
		return NULL;
	struct metrics *m = mem_new(struct metrics);

	m->record = r;
	r->version = RECORD_VERSION;
	begin_counts(r, clock_now());
	return m;
}

void metrics_free(struct metrics *m)
{
	if (!m)
		return;
	metrics_stop(m);
	munmap(m->record, sizeof(*m->record));
	free(m);
}

struct metrics_values *metrics_values(struct metrics *m)
{
	return &m->record->values;
}

int metrics_start(struct metrics *m, const char *trace_path, struct error *error)
{
	/* The last server's queues and schedules went with it. */
	for (int queue = 0; queue < QUEUE_COUNT; queue++)
		metrics_queue(m, queue, 0, 0, 0, false, false, m->record->now);
	for (int slot = 0; slot < METRICS_MAX_SCHEDULES; slot++)
		metrics_schedule(m, slot, NULL);
	return trace_path ? trace_open(&m->trace, trace_path, &m->record->trace_size, TRACE_LIMIT, error) : 0;
}

void metrics_stop(struct metrics *m)
{
	trace_close(&m->trace);
	opens_stop(&m->opens);
}

void metrics_log_opens(struct metrics *m, int fd, const char *mount_point)
{
	opens_start(&m->opens, fd, mount_point);
}

/* Returns 1 more than the row for this epoch of this folder, which all ranks share. */
static uint64_t find_epoch(struct record_counts *c, const char *folder, uint32_t number, uint64_t now)
{
	for (uint64_t row = c->epoch_count; row > minus_u64(c->epoch_count, EPOCH_SEARCH); row--) {
		const struct record_epoch *epoch = &c->epochs[(row - 1) % RECORD_EPOCHS];

		if (strcmp(epoch->folder, folder) != 0)
			continue;
		if (epoch->number == number && minus_u64(now, epoch->end) < EPOCH_PAUSE)
			return row;
		if (epoch->number > number + 1) /* no rank is that far behind: this is another job */
			break;
	}
	struct record_epoch *epoch = &c->epochs[c->epoch_count % RECORD_EPOCHS];

	*epoch = (struct record_epoch){.number = number, .work.start = now, .end = now};
	memcpy(epoch->folder, folder, sizeof(epoch->folder) - 1);
	return ++c->epoch_count;
}

static struct record_epoch *enter_epoch(struct record *r, int slot, uint32_t number, uint64_t now)
{
	if (slot < 0 || slot >= METRICS_MAX_SCHEDULES)
		return NULL;
	struct record_schedule *s = &r->schedules[slot];
	struct record_counts *c = &r->counts;

	if (s->epoch_row <= record_first_epoch(r) ||
	    c->epochs[(s->epoch_row - 1) % RECORD_EPOCHS].number != number)
		s->epoch_row = find_epoch(c, s->last.folder, number, now);
	c->current_epoch = s->epoch_row;
	return &c->epochs[(s->epoch_row - 1) % RECORD_EPOCHS];
}

/* What belongs to no open goes to the epoch that is under way, if there is one. */
static struct record_epoch *current_epoch(struct record_counts *c, uint64_t now)
{
	struct record_epoch *epoch = &c->epochs[(c->current_epoch - 1) % RECORD_EPOCHS];

	return c->current_epoch && minus_u64(now, epoch->end) < EPOCH_PAUSE ? epoch : NULL;
}

static void advance_queue(struct record_counts *c, enum metrics_queue queue, uint64_t now)
{
	struct record_queue *q = &c->queues[queue];
	uint64_t passed = minus_u64(now, q->since);

	q->since += passed;
	q->empty_time += q->empty ? passed : 0;
	q->full_time += q->full ? passed : 0;
	if (queue == QUEUE_IN_FLIGHT && q->depth)
		c->total.fetching += passed;
}

struct served {
	uint32_t thread;
	enum wait_kind wait;
	uint64_t bytes, start, end;
};

static inline struct record_reader *reader_of(struct metrics *m, const struct served *served)
{
	struct record_counts *c = &m->record->counts;

	return readers_find(&m->readers, c, served->thread, max_u64(served->start, c->began));
}

/* A process counts as blocked while any of its threads is, so overlapping requests count once. */
static inline void count_served(struct record_counts *c, const struct served *served,
                                struct record_reader *reader, struct record_work *work)
{
	uint64_t blocked = minus_u64(served->end, max_u64(served->start, reader->seen));
	uint64_t elsewhere = minus_u64(served->start, reader->seen);

	if (elsewhere > RECORD_PAUSE) {
		elsewhere = 0;
		reader->unplaced = (struct record_work){0};
	}
	reader->thread = served->thread;
	reader->seen = max_u64(reader->seen, served->end);
	reader->bytes += served->bytes;
	reader->blocked += blocked;
	reader->elsewhere += elsewhere;
	c->total.bytes_served += served->bytes;
	c->total.waits[served->wait]++;
	c->total.waited[served->wait] += blocked;
	c->total.elsewhere += elsewhere;
	if (work) {
		work->bytes_served += served->bytes;
		work->waited += blocked;
		work->elsewhere += elsewhere;
	}
	if (served->wait != WAIT_SERVING && (served->wait != WAIT_DISK || blocked >= RECORD_SLOW_DISK)) {
		advance_queue(c, QUEUE_IN_FLIGHT, served->end);
		stalls_note(c, reader, blocked, served->end, served->wait != WAIT_DISK);
	}
	histogram_add(&c->stages[STAGE_SERVE], minus_u64(served->end, served->start));
}

/* An epoch's first opens come before the hook has published it, so they join it afterwards. */
static void place_work(struct record_work *epoch, struct record_work *unplaced)
{
	if (record_opens(unplaced) <= MAX_UNPLACED) {
		epoch->start = min_u64(epoch->start, unplaced->start);
		for (int outcome = 0; outcome <= OPEN_MISS; outcome++)
			epoch->outcomes[outcome] += unplaced->outcomes[outcome];
		epoch->bytes_served += unplaced->bytes_served;
		epoch->waited += unplaced->waited;
		epoch->elsewhere += unplaced->elsewhere;
	}
	*unplaced = (struct record_work){0};
}

static enum wait_kind wait_of_open(const struct metrics_open *open)
{
	if (open->cause == CAUSE_DISK)
		return open->end >= open->start + QUICK_ANSWER ? WAIT_DISK : WAIT_SERVING;
	if (open->outcome == OPEN_HIT)
		return WAIT_SERVING;
	return open->outcome == OPEN_LATE || open->schedule >= 0 ? WAIT_FORESEEN : WAIT_UNFORESEEN;
}

static bool has_publisher(const struct metrics_schedule *schedule, const char *kind)
{
	return strncmp(schedule->publisher, kind, strlen(kind)) == 0;
}

static void log_open(struct metrics *m, const struct metrics_open *open, const struct record_reader *reader,
                     bool scheduled)
{
	bool announced = scheduled && !has_publisher(&m->record->schedules[open->schedule].last, "search:");
	/* A short list of shards takes them in any order, and a wrong guess may have brought their starts. So
	 * the search must judge for itself. */
	bool missed = open->large ? !announced && open->incomplete : !scheduled && open->outcome == OPEN_MISS;
	uint32_t flags =
	    (missed ? OPENS_MISSED : 0) | (announced ? OPENS_ANNOUNCED : 0) | (open->large ? OPENS_LARGE : 0);

	if (open->node)
		opens_add(&m->opens, (struct opens_entry){open->node, flags, reader->pid, reader->parent});
}

static void bound_opened(struct metrics_values *values, uint32_t node)
{
	if (node > values->highest_opened)
		values->highest_opened = node;
	if (node && (!values->lowest_opened || node < values->lowest_opened))
		values->lowest_opened = node;
}

static struct large_file *large_file(struct metrics *m, uint32_t node)
{
	struct large_file *file = &m->large[node % LARGE_FILES];

	if (file->node != node)
		*file = (struct large_file){.node = node};
	return file;
}

static void note_large_open(struct metrics *m, const struct metrics_open *open, bool scheduled)
{
	struct large_file *file = large_file(m, open->node);

	file->was_hit = open->outcome == OPEN_HIT;
	file->epoch_row = scheduled ? m->record->counts.current_epoch : 0;
	file->read_end = 0;
}

static void move_hit(uint64_t *outcomes, enum open_outcome to)
{
	outcomes[to] += outcomes[OPEN_HIT] > 0;
	outcomes[OPEN_HIT] -= outcomes[OPEN_HIT] > 0;
}

static void take_hit_back(struct record *r, struct large_file *file, enum open_outcome outcome)
{
	struct record_counts *c = &r->counts;

	file->was_hit = false;
	c->most_hits = max_u64(c->most_hits, c->total.outcomes[OPEN_HIT]);
	move_hit(c->total.outcomes, outcome);
	if (file->epoch_row > record_first_epoch(r))
		move_hit(c->epochs[(file->epoch_row - 1) % RECORD_EPOCHS].work.outcomes, outcome);
}

static void note_read(struct metrics *m, struct extent read, enum wait_kind wait)
{
	struct large_file *file = &m->large[read.node % LARGE_FILES];

	if (file->node == read.node && file->was_hit &&
	    (wait == WAIT_FORESEEN || wait == WAIT_UNFORESEEN_READ))
		take_hit_back(m->record, file, wait == WAIT_FORESEEN ? OPEN_LATE : OPEN_MISS);
	if (!read.length)
		return;
	file = large_file(m, read.node);
	if (read.length <= READ_AROUND &&
	    (read.offset > file->read_end + READ_AROUND || read.offset + READ_AROUND < file->read_end))
		m->record->counts.total.bytes_scattered += read.length;
	file->read_end = read.offset + read.length;
}

void metrics_open(struct metrics *m, const struct metrics_open *open)
{
	struct served served = {open->reader, wait_of_open(open), open->bytes, open->start, open->end};
	struct record_counts *c = &m->record->counts;
	struct record_reader *reader = reader_of(m, &served);
	struct record_epoch *epoch = enter_epoch(m->record, open->schedule, open->epoch, open->start);
	struct record_work *work = epoch ? &epoch->work : &reader->unplaced;

	count_served(c, &served, reader, work);
	bound_opened(&m->record->values, open->node);
	c->total.outcomes[open->outcome]++;
	work->outcomes[open->outcome]++;
	work->start = work->start ? work->start : open->start;
	reader->samples++;
	m->unknown_opened |= open->reader == 0;
	log_open(m, open, reader, epoch);
	if (open->large)
		note_large_open(m, open, epoch);
	if (epoch) {
		c->total.scheduled++;
		epoch->end = max_u64(epoch->end, open->end);
		if (reader->unplaced.start)
			place_work(work, &reader->unplaced);
	}
}

void metrics_read(struct metrics *m, uint32_t reader, struct extent read, enum metrics_cause cause,
                  uint64_t start, uint64_t end)
{
	static const enum wait_kind waits[] = {[CAUSE_SOURCE] = WAIT_UNFORESEEN_READ,
	                                       [CAUSE_DISK] = WAIT_DISK,
	                                       [CAUSE_FORESEEN] = WAIT_FORESEEN};
	struct served served = {reader, end >= start + QUICK_ANSWER ? waits[cause] : WAIT_SERVING,
	                        read.length, start, end};
	struct record_counts *c = &m->record->counts;
	struct record_epoch *epoch = current_epoch(c, end);

	/* With no open before it, this is the server's own read, as for a file's hash, and no worker's. */
	if (reader == 0 && !m->unknown_opened)
		return;
	c->total.reads++;
	note_read(m, read, served.wait);
	count_served(c, &served, reader_of(m, &served), epoch ? &epoch->work : NULL);
}

void metrics_ranges(struct metrics *m, int slot, uint32_t epoch, uint64_t count, uint64_t bytes, uint64_t now)
{
	struct record_epoch *row = enter_epoch(m->record, slot, epoch, now);

	m->record->counts.total.ranges += count;
	m->record->counts.total.bytes_served += bytes;
	if (row) {
		row->ranges += count;
		row->work.bytes_served += bytes;
		row->end = max_u64(row->end, now);
	}
}

void metrics_stage(struct metrics *m, enum metrics_stage stage, uint64_t duration)
{
	struct record_counts *c = &m->record->counts;

	histogram_add(&c->stages[stage], duration);
	if (stage == STAGE_SOURCE) {
		c->total.timed_fetches++;
		c->total.fetch_time += duration;
	}
}

void metrics_queue(struct metrics *m, enum metrics_queue queue, uint64_t puts, uint64_t gets, uint64_t depth,
                   bool empty, bool full, uint64_t now)
{
	struct record_queue *q = &m->record->counts.queues[queue];

	advance_queue(&m->record->counts, queue, now);
	q->puts += puts;
	q->gets += gets;
	q->depth = depth;
	q->deepest = max_u64(q->deepest, depth);
	q->times_empty += empty && !q->empty;
	q->times_full += full && !q->full;
	q->empty = empty;
	q->full = full;
}

static bool same_name(const struct metrics_schedule *a, const struct metrics_schedule *b)
{
	return a->rank == b->rank && strcmp(a->folder, b->folder) == 0 &&
	       strcmp(a->publisher, b->publisher) == 0;
}

void metrics_schedule(struct metrics *m, int slot, const struct metrics_schedule *schedule)
{
	if (slot < 0 || slot >= METRICS_MAX_SCHEDULES)
		return;
	struct record_schedule *all = m->record->schedules, *s = &all[slot];

	if (!schedule) {
		s->ended = true;
		return;
	}
	if (!s->used || s->ended || s->last.serial != schedule->serial) {
		for (struct record_schedule *other = all; other < all + METRICS_MAX_SCHEDULES; other++)
			if (other->used && other->ended && same_name(&other->last, schedule))
				other->used = false;
		s->last.strayed = s->epoch_row = 0;
	}
	s->strays += minus_u64(schedule->strayed, s->last.strayed);
	s->last = *schedule;
	s->used = true;
	s->ended = false;
}

void metrics_batches(struct metrics *m, uint32_t rank, uint64_t batches, uint64_t waited, uint64_t computed)
{
	struct record_counts *c = &m->record->counts;

	c->total.batches += batches;
	c->total.batch_waited += waited;
	c->total.batch_computed += computed;
	for (struct record_rank *row = c->ranks; row < c->ranks + RECORD_RANKS; row++) {
		if (row->batches == 0 || row->rank == rank) {
			row->rank = rank;
			row->batches += batches;
			row->waited += waited;
			row->computed += computed;
			stalls_note_loop(c, row, waited, computed, m->record->now);
			return;
		}
	}
}

static uint64_t take(uint64_t *taken, uint64_t value)
{
	uint64_t growth = minus_u64(value, *taken);

	*taken = value;
	return growth;
}

/* The server's own counts run on through a reset, so the totals take only their growth. */
static void take_values(struct record *r)
{
	const struct metrics_values *v = &r->values;
	struct totals *total = &r->counts.total, *taken = &r->taken;
	struct record_epoch *epoch = current_epoch(&r->counts, r->now);
	uint64_t fetched = take(&taken->bytes_fetched, v->source.bytes);

	total->bytes_fetched += fetched;
	if (epoch)
		epoch->bytes_fetched += fetched;
	total->fetches += take(&taken->fetches, v->fetches);
	total->bytes_refetched += take(&taken->bytes_refetched, v->bytes_refetched);
	total->bytes_not_kept += take(&taken->bytes_not_kept, v->bytes_not_kept);
	total->bytes_filled += take(&taken->bytes_filled, v->bytes_filled);
	total->evictions += take(&taken->evictions, v->evictions);
	total->errors += take(&taken->errors, v->errors);
	total->damaged += take(&taken->damaged, v->damaged);
	total->reconnects += take(&taken->reconnects, v->source.reconnects);
	total->retries += take(&taken->retries, v->source.retries);
	total->tier_reads += take(&taken->tier_reads, v->tier.reads);
	total->tier_bytes += take(&taken->tier_bytes, v->tier.bytes);
	total->tier_published += take(&taken->tier_published, v->tier.bytes_published);
	total->tier_errors += take(&taken->tier_errors, v->tier.errors);
	total->tier_waited += take(&taken->tier_waited, v->tier.waited);
	total->tier_source_waited += take(&taken->tier_source_waited, v->tier.source_waited);
}

/* Every rank's schedule of a folder counts the same strays, so they aren't summed. */
static void take_strays(struct record *r)
{
	struct totals *total = &r->counts.total;
	uint64_t most = 0, most_from_given = 0;

	for (struct record_schedule *s = r->schedules; s < r->schedules + METRICS_MAX_SCHEDULES; s++) {
		most = max_u64(most, s->strays);
		if (s->strays && !has_publisher(&s->last, "hook:") && !has_publisher(&s->last, "search:"))
			most_from_given = max_u64(most_from_given, s->strays);
		s->strays = 0;
	}
	total->strayed += most;
	total->strayed_from_given += most_from_given;
}

static void estimate_ahead(struct record *r)
{
	uint64_t lead = 0;

	for (const struct record_schedule *s = r->schedules; s < r->schedules + METRICS_MAX_SCHEDULES; s++)
		lead += s->used ? s->last.lead : 0;
	r->values.bytes_ahead =
	    lead * (r->counts.total.bytes_served / max_u64(totals_samples(&r->counts.total), 1));
}

void metrics_tick(struct metrics *m, uint64_t now)
{
	struct record *r = m->record;

	r->now = max_u64(r->now, now);
	r->counts.total.time = minus_u64(r->now, r->counts.began);
	take_values(r);
	take_strays(r);
	estimate_ahead(r);
	for (int queue = 0; queue < QUEUE_COUNT; queue++)
		advance_queue(&r->counts, queue, now);
	stalls_tick(&r->counts);
	readers_sample(&r->counts, now);
	record_remember(r);
	trace_flush(&m->trace);
}

bool metrics_tracing(const struct metrics *m)
{
	return m->trace.open;
}

void metrics_trace(struct metrics *m, const char *what, const char *path, uint32_t reader, uint64_t bytes,
                   uint64_t start, uint64_t end)
{
	struct trace_event event = {what, path, 0, reader, bytes, start, max_u64(start, end)};

	if (reader && m->trace.open)
		event.pid = readers_find(&m->readers, &m->record->counts, reader, start)->pid;
	trace_add(&m->trace, &event);
}

const struct record *metrics_record(const struct metrics *m)
{
	return m->record;
}

static void reset(struct record *r)
{
	struct record_queue queues[QUEUE_COUNT];

	for (int i = 0; i < QUEUE_COUNT; i++) {
		const struct record_queue *q = &r->counts.queues[i];

		queues[i] = (struct record_queue){.depth = q->depth,
		                                  .deepest = q->depth,
		                                  .since = r->now,
		                                  .empty = q->empty,
		                                  .full = q->full};
	}
	for (struct record_schedule *s = r->schedules; s < r->schedules + METRICS_MAX_SCHEDULES; s++) {
		s->used &= !s->ended;
		s->epoch_row = 0;
	}
	memset(&r->counts, 0, sizeof(r->counts));
	memcpy(r->counts.queues, queues, sizeof(queues));
	begin_counts(r, r->now);
}

int metrics_request(struct metrics *m, uint64_t what, struct buffer *out)
{
	if (what % (1U << RECORD_LAUNCH_SHIFT) == RECORD_LAUNCH) {
		m->record->values.launch = LAUNCH_RUN | (unsigned)(what >> RECORD_LAUNCH_SHIFT);
		return 0;
	}
	if (what != RECORD_GET && what != RECORD_RESET)
		return -EPROTO;
	buffer_add(out, m->record, sizeof(*m->record));
	if (what == RECORD_RESET) {
		reset(m->record);
		memset(m->large, 0, sizeof(m->large));
	}
	return 0;
}
