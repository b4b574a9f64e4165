#include "io/loop.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "io/driver.h"
#include "io/pool.h"

#define JOB_THREADS 32
/* The kernel moves less than 2 GiB in one call, and a result is an int. */
#define MAX_TRANSFER GIB

/* The fields of a timer's private part. */
enum {
	TIMER_DUE,
	TIMER_SERIAL,
	TIMER_INDEX,
};

struct loop {
	struct driver *driver;
	struct mailbox mailbox;
	struct pool *pool;
	struct loop_timer **timers; /* a binary heap, soonest first */
	size_t timer_count, timer_capacity;
	uint64_t timer_serial;
};

static int open_driver(struct loop *loop, const char *engine, struct error *error)
{
	bool automatic = !engine || strcmp(engine, "auto") == 0;
	int status;

	if (automatic || strcmp(engine, uring_driver.name) == 0) {
		status = uring_driver.open(loop, loop->mailbox.event_fd, &loop->driver);
		if (status == 0)
			return 0;
		if (!automatic)
			return error_set(error, status,
			                 "io_uring is not available here (%s); use --io-engine threads",
			                 status == -ENOPKG ? "this mdsfs was built without liburing 2.2"
			                                   : strerror(-status));
	} else if (strcmp(engine, epoll_driver.name) != 0) {
		return error_set(error, -EINVAL, "unknown I/O engine '%s'; choose auto, io_uring or threads",
		                 engine);
	}
	status = epoll_driver.open(loop, loop->mailbox.event_fd, &loop->driver);
	return status < 0 ? error_set(error, status, "cannot start the I/O loop: %s", strerror(-status)) : 0;
}

int loop_new(const char *engine, struct loop **loop, struct error *error)
{
	int event_fd = eventfd(0, EFD_CLOEXEC);

	if (event_fd < 0)
		return error_set(error, -errno, "cannot start the I/O loop: %s", strerror(errno));
	struct loop *made = mem_new(struct loop);

	made->mailbox.event_fd = event_fd;
	pthread_mutex_init(&made->mailbox.lock, NULL);
	made->pool = pool_new(&made->mailbox, JOB_THREADS, false);
	int status = open_driver(made, engine, error);

	if (status < 0) {
		loop_free(made);
		return status;
	}
	*loop = made;
	return 0;
}

void loop_free(struct loop *loop)
{
	if (!loop)
		return;
	pool_free(loop->pool);
	if (loop->driver)
		loop->driver->type->close(loop->driver);
	close(loop->mailbox.event_fd);
	pthread_mutex_destroy(&loop->mailbox.lock);
	free(loop->timers);
	free(loop);
}

const char *loop_engine(const struct loop *loop)
{
	return loop->driver->type->name;
}

struct mailbox *loop_mailbox(struct loop *loop)
{
	return &loop->mailbox;
}

static bool timer_before(const struct loop_timer *a, const struct loop_timer *b)
{
	if (a->private[TIMER_DUE] != b->private[TIMER_DUE])
		return a->private[TIMER_DUE] < b -> private[TIMER_DUE];
	return a->private[TIMER_SERIAL] < b -> private[TIMER_SERIAL];
}

static void heap_set(struct loop *loop, size_t index, struct loop_timer *timer)
{
	loop->timers[index] = timer;
	timer->private[TIMER_INDEX] = index;
}

/* Puts `timer` where it belongs, starting from the vacant `index`. */
static void heap_settle(struct loop *loop, size_t index, struct loop_timer *timer)
{
	struct loop_timer **heap = loop->timers;

	for (; index > 0 && timer_before(timer, heap[(index - 1) / 2]); index = (index - 1) / 2)
		heap_set(loop, index, heap[(index - 1) / 2]);
	for (size_t child; (child = 2 * index + 1) < loop->timer_count; index = child) {
		if (child + 1 < loop->timer_count && timer_before(heap[child + 1], heap[child]))
			child++;
		if (!timer_before(heap[child], timer))
			break;
		heap_set(loop, index, heap[child]);
	}
	heap_set(loop, index, timer);
}

void loop_timer_start(struct loop *loop, struct loop_timer *timer, uint64_t delay)
{
	uint64_t now = clock_now();

	if (!timer->armed && loop->timer_count == loop->timer_capacity) {
		loop->timer_capacity = 2 * loop->timer_capacity + 16;
		loop->timers = mem_resize(loop->timers, loop->timer_capacity, sizeof(struct loop_timer *));
	}
	timer->private[TIMER_DUE] = now + min_u64(delay, INT64_MAX - now);
	timer->private[TIMER_SERIAL] = loop->timer_serial++;
	heap_settle(loop, timer->armed ? timer->private[TIMER_INDEX] : loop->timer_count++, timer);
	timer->armed = true;
}

void loop_timer_stop(struct loop *loop, struct loop_timer *timer)
{
	if (!timer->armed)
		return;
	struct loop_timer *last = loop->timers[--loop->timer_count];

	timer->armed = false;
	if (last != timer)
		heap_settle(loop, timer->private[TIMER_INDEX], last);
}

static uint64_t time_to_next_timer(const struct loop *loop)
{
	if (!loop->timer_count)
		return WAIT_FOREVER;
	uint64_t due = loop->timers[0]->private[TIMER_DUE];

	return due - min_u64(due, clock_now());
}

/* Timers numbered from `first_new` were started on this turn, and wait for the next. */
static void fire_timers(struct loop *loop, uint64_t first_new)
{
	uint64_t now = loop->timer_count ? clock_now() : 0;

	while (loop->timer_count) {
		struct loop_timer *timer = loop->timers[0];

		if (timer->private[TIMER_DUE] > now || timer->private[TIMER_SERIAL] >= first_new)
			break;
		loop_timer_stop(loop, timer);
		timer->fire(timer);
	}
}

void loop_run_once(struct loop *loop)
{
	struct driver *driver = loop->driver;
	uint64_t first_new_timer = loop->timer_serial;
	uint64_t review = pool_submit(loop->pool);
	uint64_t timeout = min_u64(review, time_to_next_timer(loop));

	if (timeout && !mailbox_allow_sleep(&loop->mailbox))
		timeout = 0;
	driver->type->wait(driver, timeout);
	struct job_queue finished = mailbox_take(&loop->mailbox);

	driver->type->dispatch(driver);
	job_queue_finish(&finished);
	fire_timers(loop, first_new_timer);
}

static struct call *queue_call(struct loop *loop, struct loop_op *op, enum call_kind kind, int fd)
{
	struct call *call = (struct call *)op->private;

	*call = (struct call){.kind = kind, .fd = fd};
	list_append(&loop->driver->calls, &call->link);
	return call;
}

static struct call *queue_transfer(struct loop *loop, struct loop_op *op, enum call_kind kind, int fd,
                                   void *data, size_t size)
{
	struct call *call = queue_call(loop, op, kind, fd);

	call->data = data;
	call->size = min_u64(size, MAX_TRANSFER);
	return call;
}

void loop_openat(struct loop *loop, struct loop_op *op, int folder, const char *path, int flags)
{
	struct call *call = queue_call(loop, op, CALL_OPEN, folder);

	call->path = path;
	call->flags = flags;
}

void loop_statx(struct loop *loop, struct loop_op *op, int folder, const char *path, int flags,
                struct statx *out)
{
	struct call *call = queue_call(loop, op, CALL_STATX, folder);

	call->path = path;
	call->flags = flags;
	call->data = out;
}

void loop_read(struct loop *loop, struct loop_op *op, int fd, void *data, size_t size, uint64_t offset)
{
	queue_transfer(loop, op, CALL_READ, fd, data, size)->offset = offset;
}

void loop_close(struct loop *loop, struct loop_op *op, int fd)
{
	queue_call(loop, op, CALL_CLOSE, fd);
}

void loop_recv(struct loop *loop, struct loop_op *op, int fd, void *data, size_t size)
{
	queue_transfer(loop, op, CALL_RECV, fd, data, size);
}

void loop_send(struct loop *loop, struct loop_op *op, int fd, const void *data, size_t size)
{
	queue_transfer(loop, op, CALL_SEND, fd, (void *)data, size);
}

struct loop_watch *loop_watch_add(struct loop *loop, int fd, unsigned events,
                                  void (*ready)(void *context, unsigned events), void *context)
{
	struct loop_watch *watch = mem_new(struct loop_watch);

	*watch = (struct loop_watch){
	    .driver = loop->driver, .ready = ready, .context = context, .fd = fd, .events = events};
	list_init(&watch->link);
	list_init(&watch->change);
	watch->driver->type->watch(watch);
	return watch;
}

void loop_watch_change(struct loop_watch *watch, unsigned events)
{
	if (watch->events == events)
		return;
	watch->events = events;
	watch->driver->type->watch(watch);
}

void loop_watch_remove(struct loop_watch *watch)
{
	if (!watch)
		return;
	watch->ready = NULL;
	watch->driver->type->watch(watch);
}

void loop_work(struct loop *loop, struct loop_job *job)
{
	pool_add(loop->pool, job);
}

void loop_spread(struct loop *loop, unsigned threads)
{
	pool_spread(loop->pool, threads);
}

void loop_post(struct loop *loop, struct loop_job *job)
{
	mailbox_post(&loop->mailbox, job);
}
