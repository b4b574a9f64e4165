/* The driver for where io_uring is refused: epoll for sockets, threads for file calls that would block. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "io/driver.h"
#include "io/pool.h"

#ifndef RESOLVE_CACHED
#define RESOLVE_CACHED 0x20
#endif

/* Copying more than this would hold up the loop. */
#define MAX_INLINE_READ MIB

/* Who waits on one descriptor: epoll allows it only one registration. */
struct waiters {
	struct list watches, calls;
	uint32_t registered; /* the events that epoll is armed for, or 0 */
};

struct poller {
	struct driver driver;
	struct pool *pool;
	int epoll, event_fd;
	struct waiters **by_fd;
	size_t fd_limit;
	struct list finished;     /* calls whose callback is due */
	struct list always_ready; /* watches on what epoll refuses, such as a regular file */
	struct list due;          /* watches whose callback is due, by `change` */
	struct epoll_event events[64];
	int event_count;
	bool can_open_cached;
};

static struct poller *poller_of(struct driver *driver)
{
	return container_of(driver, struct poller, driver);
}

static int poller_open(struct loop *loop, int event_fd, struct driver **driver)
{
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	/* Every write is an edge, so the eventfd need never be read. */
	struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.fd = event_fd};

	if (epoll < 0)
		return -errno;
	if (epoll_ctl(epoll, EPOLL_CTL_ADD, event_fd, &event) < 0) {
		int status = -errno;

		close(epoll);
		return status;
	}
	struct poller *p = mem_new(struct poller);

	p->driver.type = &epoll_driver;
	p->pool = pool_new(loop_mailbox(loop), BLOCKING_CALLS, true);
	p->epoll = epoll;
	p->event_fd = event_fd;
	p->can_open_cached = true;
	list_init(&p->driver.calls);
	list_init(&p->finished);
	list_init(&p->always_ready);
	list_init(&p->due);
	*driver = &p->driver;
	return 0;
}

static void free_watches(struct list *watches)
{
	list_for_each (link, watches)
		free(container_of(link, struct loop_watch, link));
}

static void poller_close(struct driver *driver)
{
	struct poller *p = poller_of(driver);

	pool_free(p->pool);
	for (size_t fd = 0; fd < p->fd_limit; fd++) {
		if (p->by_fd[fd])
			free_watches(&p->by_fd[fd]->watches);
		free(p->by_fd[fd]);
	}
	free_watches(&p->always_ready);
	close(p->epoll);
	free(p->by_fd);
	free(p);
}

static struct waiters *waiters_on(struct poller *p, int fd)
{
	if ((size_t)fd >= p->fd_limit) {
		size_t limit = 2 * (size_t)fd + 16;

		p->by_fd = mem_resize(p->by_fd, limit, sizeof(struct waiters *));
		while (p->fd_limit < limit)
			p->by_fd[p->fd_limit++] = NULL;
	}
	if (!p->by_fd[fd]) {
		p->by_fd[fd] = mem_new(struct waiters);
		list_init(&p->by_fd[fd]->watches);
		list_init(&p->by_fd[fd]->calls);
	}
	return p->by_fd[fd];
}

/* Nobody tells us when a socket that only had calls is closed, so its registration is good for one event. */
static int register_waiters(struct poller *p, int fd)
{
	struct waiters *waiters = waiters_on(p, fd);
	struct epoll_event event = {.data.fd = fd};

	list_for_each (link, &waiters->watches)
		event.events |= container_of(link, struct loop_watch, link)->events | EPOLLERR;
	list_for_each (link, &waiters->calls)
		event.events |= container_of(link, struct call, link)->kind == CALL_RECV ? EPOLLIN : EPOLLOUT;
	if (event.events && list_empty(&waiters->watches))
		event.events |= EPOLLONESHOT;
	if (event.events == waiters->registered)
		return 0;
	int status = epoll_ctl(p->epoll, event.events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL, fd, &event);

	if (status < 0 && errno == ENOENT && event.events)
		status = epoll_ctl(p->epoll, EPOLL_CTL_ADD, fd, &event);
	waiters->registered = status == 0 ? event.events : 0;
	return status == 0 ? 0 : -errno;
}

static void poller_watch(struct loop_watch *watch)
{
	struct poller *p = poller_of(watch->driver);

	list_remove(&watch->link);
	if (!watch->ready) {
		list_remove(&watch->change);
		register_waiters(p, watch->fd);
		free(watch);
		return;
	}
	list_append(&waiters_on(p, watch->fd)->watches, &watch->link);
	if (register_waiters(p, watch->fd) < 0) {
		list_remove(&watch->link);
		list_append(&p->always_ready, &watch->link);
	}
}

static int result_of(ssize_t returned)
{
	return returned < 0 ? -errno : (int)returned;
}

static int open_if_cached(struct poller *p, const struct call *call)
{
	/* Another mount on the way could be a network's, whose open blocks however well the name is cached.
	 */
	struct open_how how = {.flags = (unsigned)call->flags, .resolve = RESOLVE_CACHED | RESOLVE_NO_XDEV};

	if (!p->can_open_cached || (call->flags & (O_CREAT | O_TRUNC)))
		return -EAGAIN;
	int result = result_of(syscall(SYS_openat2, call->fd, call->path, &how, sizeof(how)));

	if (result == -ENOSYS || result == -EINVAL || result == -EPERM)
		p->can_open_cached = false;
	return result >= 0 || result == -ENOENT ? result : -EAGAIN;
}

static int read_if_cached(const struct call *call)
{
	struct iovec whole = {.iov_base = call->data, .iov_len = call->size};

	if (call->size > MAX_INLINE_READ)
		return -EAGAIN;
	/* A short count may mean that the rest isn't cached, and callers take it for the end of the file. */
	ssize_t got = preadv2(call->fd, &whole, 1, (off_t)call->offset, RWF_NOWAIT);

	return got == (ssize_t)call->size ? (int)got : -EAGAIN;
}

/* Returns -EAGAIN if the call has to wait. */
static int try_call(struct poller *p, struct call *call)
{
	bool remote = call_op(call)->remote;

	switch (call->kind) {
	case CALL_OPEN:
		return remote ? -EAGAIN : open_if_cached(p, call);
	case CALL_READ:
		return remote ? -EAGAIN : read_if_cached(call);
	case CALL_CLOSE:
		return remote ? -EAGAIN : result_of(close(call->fd));
	case CALL_RECV:
		return result_of(recv(call->fd, call->data, call->size, MSG_DONTWAIT));
	case CALL_SEND:
		return result_of(send(call->fd, call->data, call->size, MSG_DONTWAIT | MSG_NOSIGNAL));
	default:
		return -EAGAIN;
	}
}

static void run_blocking_call(struct loop_job *job)
{
	struct call *call = container_of(job, struct call, job);

	if (call->kind == CALL_OPEN)
		call->result = result_of(openat(call->fd, call->path, call->flags, 0600));
	else if (call->kind == CALL_STATX)
		call->result =
		    result_of(statx(call->fd, call->path, call->flags, STATX_BASIC_STATS, call->data));
	else if (call->kind == CALL_READ)
		call->result = result_of(pread(call->fd, call->data, call->size, (off_t)call->offset));
	else
		call->result = result_of(close(call->fd));
}

static void report_call(struct call *call)
{
	call_op(call)->done(call_op(call), call->result);
}

static void blocking_call_done(struct loop_job *job)
{
	report_call(container_of(job, struct call, job));
}

static void start_call(struct poller *p, struct call *call)
{
	list_remove(&call->link);
	call->result = try_call(p, call);
	if (call->result == -EAGAIN && call->kind != CALL_RECV && call->kind != CALL_SEND) {
		call->job = (struct loop_job){.run = run_blocking_call, .done = blocking_call_done};
		pool_add(p->pool, &call->job);
		return;
	}
	if (call->result == -EAGAIN) {
		list_append(&waiters_on(p, call->fd)->calls, &call->link);
		call->result = register_waiters(p, call->fd);
		if (call->result == 0)
			return;
		list_remove(&call->link);
	}
	list_append(&p->finished, &call->link);
}

static void poller_wait(struct driver *driver, uint64_t timeout)
{
	struct poller *p = poller_of(driver);

	list_for_each (link, &driver->calls)
		start_call(p, container_of(link, struct call, link));
	pool_submit(p->pool);
	if (!list_empty(&p->finished) || !list_empty(&p->always_ready))
		timeout = 0;
	int milliseconds =
	    timeout == WAIT_FOREVER ? -1 : (int)min_u64(divide_up(timeout, MILLISECOND), INT_MAX);

	p->event_count = epoll_wait(p->epoll, p->events, ARRAY_SIZE(p->events), milliseconds);
}

static void mark_due(struct poller *p, struct list *watches, unsigned events)
{
	list_for_each (link, watches) {
		struct loop_watch *watch = container_of(link, struct loop_watch, link);

		watch->polled_events = events;
		list_append(&p->due, &watch->change);
	}
}

static void note_event(struct poller *p, int fd, unsigned events)
{
	struct waiters *waiters = waiters_on(p, fd);

	if (waiters->registered & EPOLLONESHOT)
		waiters->registered = 0;
	list_for_each (link, &waiters->calls) {
		struct call *call = container_of(link, struct call, link);

		call->result = try_call(p, call);
		if (call->result != -EAGAIN) {
			list_remove(link);
			list_append(&p->finished, link);
		}
	}
	register_waiters(p, fd);
	mark_due(p, &waiters->watches, events);
}

static void poller_dispatch(struct driver *driver)
{
	struct poller *p = poller_of(driver);

	/* All events are sorted out before any callback can close a descriptor and reuse its number. */
	for (int i = 0; i < p->event_count; i++)
		if (p->events[i].data.fd != p->event_fd)
			note_event(p, p->events[i].data.fd, p->events[i].events);
	mark_due(p, &p->always_ready, POLLIN | POLLOUT);

	while (!list_empty(&p->due)) {
		struct loop_watch *watch = list_first(&p->due, struct loop_watch, change);
		unsigned events = watch->polled_events & (watch->events | POLLERR | POLLHUP);

		list_remove(&watch->change);
		if (events)
			watch->ready(watch->context, events);
	}
	list_for_each (link, &p->finished) {
		list_remove(link);
		report_call(container_of(link, struct call, link));
	}
}

const struct driver_type epoll_driver = {
    .name = "threads",
    .open = poller_open,
    .close = poller_close,
    .wait = poller_wait,
    .dispatch = poller_dispatch,
    .watch = poller_watch,
};
