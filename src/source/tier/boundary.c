#include "source/tier/boundary.h"

#include "base/clock.h"

#define MAX_HOLD (5 * SECOND)
/* Enough for another node to publish a segment on storage that keeps up. */
#define LAST_MOMENT (200 * MILLISECOND)
#define MAX_MOMENTS 50
#define MIN_GAP (5 * SECOND)

/* The others' last segments take about as long as ours. */
static bool more_may_come(const struct publisher *publisher, uint64_t now)
{
	return !list_empty(&publisher->sealed) || now - publisher->view->grew_at < publisher->sending_took;
}

static void end_hold(struct loop_timer *timer)
{
	struct boundary *boundary = container_of(timer, struct boundary, timer);
	struct view *view = boundary->publisher->view;
	uint64_t now = clock_now(), idle = now - max_u64(boundary->publisher->added_at, view->grew_at);

	if (!boundary->moments && idle < MAX_HOLD) {
		loop_timer_start(view->storage->loop, timer, MAX_HOLD - idle);
		return;
	}
	if (boundary->moments < MAX_MOMENTS && more_may_come(boundary->publisher, now)) {
		loop_timer_start(view->storage->loop, timer, LAST_MOMENT);
		/* Readers have waited long enough. */
		if (boundary->moments++ == 1)
			view_refresh(view, true);
		return;
	}
	boundary->moments = 0;
	boundary->ended_at = now;
	view_refresh(view, true);
}

void boundary_init(struct boundary *boundary, struct publisher *publisher)
{
	*boundary = (struct boundary){.publisher = publisher, .timer.fire = end_hold};
}

bool boundary_holds(struct boundary *boundary, bool next_epoch, bool urgent)
{
	struct loop *loop = boundary->publisher->view->storage->loop;
	bool may_begin = !boundary->ended_at || clock_now() - boundary->ended_at > MIN_GAP;

	if (next_epoch && !boundary->timer.armed && may_begin)
		loop_timer_start(loop, &boundary->timer, MAX_HOLD);
	if (!boundary->timer.armed)
		return false;
	if (!boundary->moments && (urgent || (!next_epoch && !boundary->publisher->fetching))) {
		boundary->moments = 1;
		loop_timer_start(loop, &boundary->timer, LAST_MOMENT);
	}
	return urgent ? boundary->moments == 1 : next_epoch || boundary->moments;
}

void boundary_stop(struct boundary *boundary)
{
	loop_timer_stop(boundary->publisher->view->storage->loop, &boundary->timer);
}
