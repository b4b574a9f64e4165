#include "source/tier/boundary.h"

#include "base/clock.h"

#define MAX_HOLD (5 * SECOND)
/* Enough for another node to publish a segment. */
#define LAST_MOMENT (200 * MILLISECOND)
#define MAX_EXTENSIONS 25
#define MIN_GAP (5 * SECOND)

static void end_hold(struct loop_timer *timer)
{
	struct boundary *boundary = container_of(timer, struct boundary, timer);
	struct view *view = boundary->publisher->view;
	uint64_t now = clock_now(), idle = now - max_u64(boundary->publisher->added_at, view->grew_at);

	if (!boundary->last_moment && idle < MAX_HOLD) {
		loop_timer_start(view->storage->loop, timer, MAX_HOLD - idle);
		return;
	}
	/* The others' last segments take about as long as ours. */
	if (!list_empty(&boundary->publisher->sealed) && boundary->extensions++ < MAX_EXTENSIONS) {
		loop_timer_start(view->storage->loop, timer, LAST_MOMENT);
		return;
	}
	boundary->extensions = 0;
	boundary->ended_at = now;
	boundary->last_moment = false;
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
	bool epoch_has_begun = urgent || (!next_epoch && !boundary->publisher->fetching);
	if (epoch_has_begun && boundary->timer.armed && !boundary->last_moment) {
		boundary->last_moment = true;
		loop_timer_start(loop, &boundary->timer, LAST_MOMENT);
	}
	return boundary->timer.armed && (next_epoch || boundary->last_moment);
}

void boundary_stop(struct boundary *boundary)
{
	loop_timer_stop(boundary->publisher->view->storage->loop, &boundary->timer);
}
