/* The io_uring driver. A watch is a one-shot poll that is armed again each turn, which makes it
 * level-triggered. */
#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "io/driver.h"

#ifndef IORING_SETUP_DEFER_TASKRUN
#define IORING_SETUP_SINGLE_ISSUER (1U << 12)
#define IORING_SETUP_DEFER_TASKRUN (1U << 13)
#endif

#define SUBMISSIONS 256
#define COMPLETIONS 2048

/* The low bits of an entry's user data say what the rest points to. */
enum tag {
	TAG_CALL,
	TAG_WATCH,
	TAG_EVENT_FD,
	TAG_CANCEL,
	TAG_MASK = 3,
};

struct uring {
	struct driver driver;
	struct io_uring ring;
	struct list watches;
	struct list changed; /* watches whose poll is to be armed or cancelled */
	size_t in_flight;
	uint64_t event_count;
	int event_fd;
	bool enabled, listening;
};

static struct uring *uring_of(struct driver *driver)
{
	return container_of(driver, struct uring, driver);
}

static int set_up_ring(struct io_uring *ring)
{
	/* Cheapest first: completions that wait until we ask for them, then ones that at least send no
	 * interrupt. */
	static const unsigned choices[] = {
	    IORING_SETUP_SUBMIT_ALL | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SINGLE_ISSUER |
	        IORING_SETUP_DEFER_TASKRUN,
	    IORING_SETUP_SUBMIT_ALL | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_COOP_TASKRUN,
	    0,
	};
	int status = -EINVAL;

	for (size_t i = 0; i < ARRAY_SIZE(choices) && status == -EINVAL; i++) {
		/* A ring belongs to the thread that enables it, which need not be the one that made it. */
		struct io_uring_params params = {.flags = choices[i] | IORING_SETUP_CQSIZE |
		                                          IORING_SETUP_R_DISABLED,
		                                 .cq_entries = COMPLETIONS};

		status = io_uring_queue_init_params(SUBMISSIONS, ring, &params);
	}
	return status;
}

static bool ring_suffices(struct io_uring *ring)
{
	static const int operations[] = {IORING_OP_OPENAT,   IORING_OP_STATX,       IORING_OP_READ,
	                                 IORING_OP_CLOSE,    IORING_OP_RECV,        IORING_OP_SEND,
	                                 IORING_OP_POLL_ADD, IORING_OP_ASYNC_CANCEL};
	const unsigned features = IORING_FEAT_NODROP | IORING_FEAT_FAST_POLL | IORING_FEAT_EXT_ARG;
	struct io_uring_probe *probe = io_uring_get_probe_ring(ring);
	bool enough = probe && (ring->features & features) == features;
	/* Before Linux 5.15 this limit can't be raised, and threads go deeper. The default is four a core. */
	unsigned workers[2] = {BLOCKING_CALLS, 0};

	for (size_t i = 0; enough && i < ARRAY_SIZE(operations); i++)
		enough = io_uring_opcode_supported(probe, operations[i]);
	if (probe)
		io_uring_free_probe(probe);
	/* A seccomp filter may allow the setup and refuse only the call that does the work. */
	if (enough && syscall(SYS_io_uring_enter, ring->ring_fd, 0, 0, 0, NULL, 0) < 0 && errno != EBADFD)
		return false;
	return enough && io_uring_register_iowq_max_workers(ring, workers) == 0;
}

static int uring_open(struct loop *loop UNUSED, int event_fd, struct driver **driver)
{
	struct uring *u = mem_new(struct uring);
	int status = set_up_ring(&u->ring);

	if (status == 0 && !ring_suffices(&u->ring)) {
		io_uring_queue_exit(&u->ring);
		status = -EOPNOTSUPP;
	}
	if (status < 0) {
		free(u);
		return status;
	}
	u->driver.type = &uring_driver;
	u->event_fd = event_fd;
	list_init(&u->driver.calls);
	list_init(&u->watches);
	list_init(&u->changed);
	*driver = &u->driver;
	return 0;
}

/* Returns NULL if the kernel takes no more until completions are collected. */
static struct io_uring_sqe *next_entry(struct uring *u)
{
	if (!io_uring_sq_space_left(&u->ring))
		io_uring_submit(&u->ring);
	struct io_uring_sqe *entry = io_uring_get_sqe(&u->ring);

	u->in_flight += entry != NULL;
	return entry;
}

static void prepare_call(struct io_uring_sqe *entry, struct call *call)
{
	switch (call->kind) {
	case CALL_OPEN:
		io_uring_prep_openat(entry, call->fd, call->path, call->flags, 0600);
		break;
	case CALL_STATX:
		io_uring_prep_statx(entry, call->fd, call->path, call->flags, STATX_BASIC_STATS, call->data);
		break;
	case CALL_READ:
		io_uring_prep_read(entry, call->fd, call->data, call->size, call->offset);
		break;
	case CALL_CLOSE:
		io_uring_prep_close(entry, call->fd);
		break;
	case CALL_RECV:
		io_uring_prep_recv(entry, call->fd, call->data, call->size, 0);
		break;
	case CALL_SEND:
		io_uring_prep_send(entry, call->fd, call->data, call->size, MSG_NOSIGNAL);
		break;
	}
	if (call_op(call)->remote)
		entry->flags |= IOSQE_ASYNC;
	entry->user_data = (uintptr_t)call | TAG_CALL;
}

static void prepare_poll(struct io_uring_sqe *entry, struct loop_watch *watch)
{
	uint64_t name = (uintptr_t)watch | TAG_WATCH;

	if (watch->polling) {
		io_uring_prep_cancel64(entry, name, 0);
		entry->user_data = TAG_CANCEL;
		watch->cancelling = true;
	} else {
		io_uring_prep_poll_add(entry, watch->fd, watch->events);
		entry->user_data = name;
		watch->polled_events = watch->events;
		watch->polling = true;
	}
}

/* Returns false if the ring is full. */
static bool update_watch(struct uring *u, struct loop_watch *watch)
{
	bool outdated = !watch->ready || watch->polled_events != watch->events;

	if (watch->polling ? outdated && !watch->cancelling : watch->ready != NULL) {
		struct io_uring_sqe *entry = next_entry(u);

		if (!entry)
			return false;
		prepare_poll(entry, watch);
	}
	list_remove(&watch->change);
	if (!watch->polling) {
		list_remove(&watch->link);
		free(watch);
	}
	return true;
}

/* Returns false if something is left over. */
static bool fill_ring(struct uring *u)
{
	struct io_uring_sqe *entry;

	if (!u->listening) {
		if (!(entry = next_entry(u)))
			return false;
		io_uring_prep_read(entry, u->event_fd, &u->event_count, sizeof(u->event_count), 0);
		entry->user_data = TAG_EVENT_FD;
		u->listening = true;
	}
	list_for_each (link, &u->changed)
		if (!update_watch(u, container_of(link, struct loop_watch, change)))
			return false;
	list_for_each (link, &u->driver.calls) {
		if (!(entry = next_entry(u)))
			return false;
		list_remove(link);
		prepare_call(entry, container_of(link, struct call, link));
	}
	return true;
}

static int submit_and_sleep(struct uring *u, uint64_t timeout)
{
	struct __kernel_timespec span = {.tv_sec = (int64_t)(timeout / SECOND),
	                                 .tv_nsec = (long)(timeout % SECOND)};
	struct io_uring_cqe *first;

	if (timeout == WAIT_FOREVER)
		return io_uring_submit_and_wait(&u->ring, 1);
	return io_uring_submit_and_wait_timeout(&u->ring, &first, 1, &span, NULL);
}

static void uring_wait(struct driver *driver, uint64_t timeout)
{
	struct uring *u = uring_of(driver);

	if (!u->enabled) {
		syscall(SYS_io_uring_register, u->ring.ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
		u->enabled = true;
	}
	if (fill_ring(u) && timeout)
		submit_and_sleep(u, timeout);
	else
		io_uring_submit(&u->ring);
}

static void uring_watch(struct loop_watch *watch)
{
	struct uring *u = uring_of(watch->driver);

	if (list_empty(&watch->link))
		list_append(&u->watches, &watch->link);
	if (list_empty(&watch->change))
		list_append(&u->changed, &watch->change);
}

static void poll_ended(struct loop_watch *watch, int result)
{
	unsigned events = result >= 0 ? (unsigned)result : result == -ECANCELED ? 0 : POLLERR;

	watch->polling = watch->cancelling = false;
	uring_watch(watch);
	events &= watch->events | POLLERR | POLLHUP;
	if (watch->ready && events)
		watch->ready(watch->context, events);
}

static void uring_dispatch(struct driver *driver)
{
	struct uring *u = uring_of(driver);
	struct io_uring_cqe *completion;

	for (unsigned left = io_uring_cq_ready(&u->ring);
	     left && io_uring_peek_cqe(&u->ring, &completion) == 0; left--) {
		enum tag tag = completion->user_data & TAG_MASK;
		void *subject = (void *)(uintptr_t)(completion->user_data - tag);
		int result = completion->res;

		io_uring_cqe_seen(&u->ring, completion);
		u->in_flight--;
		if (tag == TAG_CALL)
			call_op(subject)->done(call_op(subject), result);
		else if (tag == TAG_WATCH)
			poll_ended(subject, result);
		else if (tag == TAG_EVENT_FD)
			u->listening = false;
	}
}

/* Closing a ring cancels in the background, where the kernel could still write to a buffer that was freed. */
static void cancel_everything(struct uring *u)
{
	struct io_uring_sqe *entry = next_entry(u);

	if (!entry)
		return;
	io_uring_prep_cancel64(entry, 0, IORING_ASYNC_CANCEL_ANY);
	entry->user_data = TAG_CANCEL;
	while (u->in_flight) {
		submit_and_sleep(u, 200 * MILLISECOND);
		unsigned count = io_uring_cq_ready(&u->ring);

		if (!count)
			break;
		io_uring_cq_advance(&u->ring, count);
		u->in_flight -= count;
	}
}

static void uring_close(struct driver *driver)
{
	struct uring *u = uring_of(driver);

	if (u->in_flight)
		cancel_everything(u);
	io_uring_queue_exit(&u->ring);
	list_for_each (link, &u->watches)
		free(container_of(link, struct loop_watch, link));
	free(u);
}

const struct driver_type uring_driver = {
    .name = "io_uring",
    .open = uring_open,
    .close = uring_close,
    .wait = uring_wait,
    .dispatch = uring_dispatch,
    .watch = uring_watch,
};
