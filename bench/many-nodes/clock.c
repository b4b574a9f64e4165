/* The linker sends the clock and the loop's timers here. Time jumps from one timer to the next. */
#include "base/clock.h"
#include "base/mem.h"
#include "io/loop.h"

#define HEAP_PLACE 0
#define DUE 1

static uint64_t now = 1000000 * SECOND;
static struct loop_timer **heap; /* from 1 */
static size_t count, capacity;

static void put(size_t at, struct loop_timer *timer)
{
	heap[at] = timer;
	timer->private[HEAP_PLACE] = at;
}

static void settle(size_t at, struct loop_timer *timer)
{
	for (; at > 1 && heap[at / 2]->private[DUE] > timer -> private[DUE]; at /= 2)
		put(at, heap[at / 2]);
	for (size_t child; (child = 2 * at) <= count; at = child) {
		child += child < count && heap[child + 1]->private[DUE] < heap[child] -> private[DUE];
		if (heap[child]->private[DUE] >= timer->private[DUE])
			break;
		put(at, heap[child]);
	}
	put(at, timer);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __wrap_clock_gettime(clockid_t clock UNUSED, struct timespec *time)
{
	*time = (struct timespec){(time_t)(now / SECOND), (long)(now % SECOND)};
	return 0;
}

void __wrap_loop_timer_stop(struct loop *loop UNUSED, struct loop_timer *timer)
{
	if (!timer->armed)
		return;
	struct loop_timer *last = heap[count--];

	timer->armed = false;
	if (last != timer)
		settle(timer->private[HEAP_PLACE], last);
}

void __wrap_loop_timer_start(struct loop *loop, struct loop_timer *timer, uint64_t delay)
{
	__wrap_loop_timer_stop(loop, timer);
	if (++count >= capacity) {
		capacity = 2 * count;
		heap = (struct loop_timer **)mem_resize((void *)heap, capacity, sizeof(struct loop_timer *));
	}
	timer->armed = true;
	timer->private[DUE] = now + delay;
	settle(count, timer);
}

void __wrap_loop_run_once(struct loop *loop)
{
	if (!count)
		abort(); /* something waits for nothing */
	struct loop_timer *timer = heap[1];

	now = max_u64(now + 1, timer->private[DUE]);
	__wrap_loop_timer_stop(loop, timer);
	timer->fire(timer);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
