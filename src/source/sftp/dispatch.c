/* Which task goes to which connection, and when.
 *
 * Every write to ssh wakes ssh, sshd and the SFTP server in turn, and that costs more than a small file does.
 * So unless somebody is waiting, calls are sent and replies collected in beats of a fraction of a round trip.
 */
#include "base/clock.h"
#include "source/sftp/sftp.h"

#define MAX_BEAT (2 * MILLISECOND)
/* A receive this large was worth its wake-up. */
#define FULL_BATCH (128 * KIB)

/* ssh's window is 2 MiB, and a file spends one of its two round trips outside it. */
#define DEEP_BYTES (6 * MIB)
#define DEEPEST_WINDOW 1024
#define SHALLOWEST_WINDOW 8
/* A connection's queue may hold a round trip and this much. Any more would only be out of reach of the
 * others. */
#define QUEUE_ALLOWANCE (20 * MILLISECOND)

/* What the connection that is kept for urgent reads takes, when there is no other to be had. */
#define SHALLOW_TASKS 4
#define SHALLOW_BYTES (256 * KIB)
#define CROWDING_MEMORY (10 * SECOND)

/* A call costs about as much as this many bytes. */
#define TASK_COST (16 * KIB)

static uint64_t beat(const struct sftp *sftp)
{
	return min_u64(sftp->config.stats->round_trip / 4, MAX_BEAT);
}

static void dispatch_on_beat(struct sftp *sftp)
{
	if (sftp->dispatcher.armed)
		return;
	uint64_t since = clock_now() - sftp->dispatched_at;

	loop_timer_start(sftp->config.loop, &sftp->dispatcher, beat(sftp) - min_u64(beat(sftp), since));
}

void dispatch_now(struct sftp *sftp)
{
	if (!sftp->dispatch_is_immediate)
		loop_timer_start(sftp->config.loop, &sftp->dispatcher, 0);
	sftp->dispatch_is_immediate = true;
}

static struct list *queue_for(struct task *task)
{
	return task->urgent ? &task->sftp->urgent : &task->sftp->ordinary;
}

void task_submit(struct sftp *sftp, struct task *task)
{
	task->sftp = sftp;
	task->queued_at = clock_now();
	list_append(queue_for(task), &task->link);
	sftp->tasks++;
	if (task->unbatched)
		dispatch_now(sftp);
	else
		dispatch_on_beat(sftp);
}

static void detach(struct task *task)
{
	struct connection *c = task->connection;

	list_remove(&task->link);
	task->connection = NULL;
	if (c) {
		c->task_count--;
		c->unbatched_count -= task->unbatched;
		c->bytes -= task->bytes;
	}
}

void task_requeue(struct task *task)
{
	detach(task);
	list_prepend(queue_for(task), &task->link);
}

void task_promote(struct task *task)
{
	task->urgent = task->unbatched = true;
	list_remove(&task->link);
	list_append(queue_for(task), &task->link);
	dispatch_now(task->sftp);
}

void task_finish(struct task *task, int status, const char *why)
{
	struct sftp *sftp = task->sftp;

	if (status == 0) {
		sftp->failures = sftp->silences = 0;
		growth_note(&sftp->growth, task->bytes + TASK_COST,
		            connection_delay(task->connection, task->queued_at, 2));
	}
	detach(task);
	if (--sftp->tasks == 0)
		growth_idle(&sftp->growth);
	task->type->end(task, status, why);
}

static void fail_due(struct list *queue, uint64_t due_by, int status, const char *why)
{
	struct list due;

	/* Set apart first, or a caller that asks again from its callback would be failed for ever. */
	list_init(&due);
	list_for_each (link, queue) {
		if (container_of(link, struct task, link)->deadline <= due_by) {
			list_remove(link);
			list_append(&due, link);
		}
	}
	list_for_each (link, &due)
		task_finish(container_of(link, struct task, link), status, why);
}

void dispatch_fail_waiting(struct sftp *sftp, uint64_t due_by, int status, const char *why)
{
	fail_due(&sftp->urgent, due_by, status, why);
	fail_due(&sftp->ordinary, due_by, status, why);
}

uint64_t connection_delay(const struct connection *c, uint64_t since, unsigned round_trips)
{
	uint64_t expected = since + round_trips * c->session.round_trip;

	return c->session.heard_at - min_u64(c->session.heard_at, expected);
}

void connection_adapt(struct connection *c, const struct sftp_call *call)
{
	if (connection_delay(c, call->sent_at, 1) > c->session.round_trip + QUEUE_ALLOWANCE)
		c->window -= c->window > SHALLOWEST_WINDOW;
	else if (2 * c->task_count >= c->window)
		c->window += c->window < DEEPEST_WINDOW;
}

static bool wants_express(const struct sftp *sftp, uint64_t now)
{
	return sftp->crowded_at && now - sftp->crowded_at < CROWDING_MEMORY;
}

static uint64_t load(const struct connection *c)
{
	return c->bytes + c->task_count * TASK_COST;
}

static bool has_room(const struct connection *c, const struct task *task, unsigned place, bool express)
{
	const struct growth *growth = &c->sftp->growth;

	if (task->urgent)
		return c->bytes < 2 * DEEP_BYTES;
	if (place >= growth->width)
		return false;
	if (express && place > 0 && place == growth->limit - 1)
		return c->task_count < SHALLOW_TASKS && c->bytes < SHALLOW_BYTES;
	return c->task_count < c->window && c->bytes < DEEP_BYTES;
}

/* `full` has a bit for each place whose connection is out of handles; `chosen` gets this one's. */
static struct connection *least_loaded(struct sftp *sftp, const struct task *task, uint64_t full,
                                       uint64_t *chosen)
{
	bool express = wants_express(sftp, sftp->active_at);
	struct connection *best = NULL;
	unsigned place = 0;

	list_for_each (link, &sftp->connections) {
		struct connection *c = container_of(link, struct connection, link);

		if (c->session.state != SESSION_READY)
			continue;
		if (!(full >> place & 1) && has_room(c, task, place, express) &&
		    (!best || load(c) < load(best))) {
			best = c;
			*chosen = UINT64_C(1) << place;
		}
		place++;
	}
	return best;
}

static void attach(struct task *task, struct connection *c)
{
	if (task->urgent && (c->task_count > c->unbatched_count + SHALLOW_TASKS || c->bytes > SHALLOW_BYTES))
		task->sftp->crowded_at = task->sftp->active_at;
	list_remove(&task->link);
	list_append(&c->tasks, &task->link);
	task->connection = c;
	c->task_count++;
	c->unbatched_count += task->unbatched;
	c->bytes += task->bytes;
}

/* Returns false if tasks are left waiting. */
static bool place_tasks(struct sftp *sftp, struct list *queue)
{
	for (uint64_t full = 0, chosen = 0; !list_empty(queue);) {
		struct task *task = list_first(queue, struct task, link);
		struct connection *c = least_loaded(sftp, task, full, &chosen);

		if (!c)
			return false;
		if (task->type->start(task, c))
			attach(task, c);
		else
			full |= chosen;
	}
	return true;
}

/* With `caller`, only that connection and those that somebody waits on are served; the rest keep to the beat.
 */
static void dispatch(struct sftp *sftp, const struct connection *caller)
{
	uint64_t now = sftp->active_at = clock_now();

	if (sftp->tasks)
		growth_update(&sftp->growth, now, sftp->ready, sftp->config.stats->round_trip);
	if (place_tasks(sftp, &sftp->urgent))
		place_tasks(sftp, &sftp->ordinary);
	list_for_each (link, &sftp->connections) {
		struct connection *c = container_of(link, struct connection, link);

		if (!caller || c == caller || c->unbatched_count) {
			files_check(c);
			session_flush(&c->session);
		} else if (c->session.queued.size) {
			dispatch_on_beat(sftp);
		}
		if (!caller || c->unbatched_count)
			session_listen(&c->session);
	}
	if (sftp->tasks || sftp->woken)
		connect_up_to(sftp,
		              min_u64(sftp->growth.width + wants_express(sftp, now), sftp->growth.limit));
	sftp->woken = false;
}

static void on_timer(struct loop_timer *timer)
{
	struct sftp *sftp = container_of(timer, struct sftp, dispatcher);

	sftp->dispatch_is_immediate = false;
	sftp->dispatched_at = clock_now();
	dispatch(sftp, NULL);
}

bool dispatch_heard(struct session *session, size_t bytes)
{
	struct connection *c = connection_of(session);
	struct sftp *sftp = c->sftp;
	struct source_stats *stats = sftp->config.stats;

	if (session->round_trip && (!stats->round_trip || session->round_trip < stats->round_trip))
		stats->round_trip = session->round_trip;
	dispatch(sftp, c);
	if (c->unbatched_count || bytes >= FULL_BATCH || !session_waiting_since(session))
		return false;
	if (!sftp->dispatcher.armed)
		loop_timer_start(sftp->config.loop, &sftp->dispatcher, beat(sftp));
	return true;
}

void dispatch_init(struct sftp *sftp)
{
	list_init(&sftp->urgent);
	list_init(&sftp->ordinary);
	sftp->dispatcher.fire = on_timer;
}
