/* The I/O loop: one io_uring, or epoll and a pool of threads where io_uring is refused, behind one interface.
 *
 * A loop belongs to the thread that runs it. Only loop_post may be called from another. Every callback runs
 * on the loop's thread, from loop_run_once, never from inside the call that started the operation. Operations
 * are submitted in batches, once a turn. The caller owns each struct below, zeroes it before its first use,
 * and keeps it, its buffers and its paths alive until its callback has run.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/list.h"

struct loop;

/* `engine` is "auto" (or NULL), "io_uring" or "threads". */
int loop_new(const char *engine, struct loop **loop, struct error *error);
/* Waits for running jobs. Operations that are still pending are dropped without their callbacks. */
void loop_free(struct loop *loop);
/* "io_uring" or "threads". */
const char *loop_engine(const struct loop *loop);
/* Submits what is queued, sleeps until something happens, and runs the callbacks that are due. */
void loop_run_once(struct loop *loop);

/* One system call. `result` is what the call returns, or -errno. */
struct loop_op {
	void (*done)(struct loop_op *op, int result);
	/* Set this if the file may be on a network file system, where even an open that finds its name cached
	 * waits for the server. Otherwise a call is first tried on the loop's thread, without blocking. */
	bool remote;
	uint64_t private[12];
};

/* These may block on a disk or on NFS without holding up the loop, hundreds at a time. */
void loop_openat(struct loop *loop, struct loop_op *op, int folder, const char *path, int flags);
void loop_statx(struct loop *loop, struct loop_op *op, int folder, const char *path, int flags,
                struct statx *out);
void loop_read(struct loop *loop, struct loop_op *op, int fd, void *data, size_t size, uint64_t offset);
void loop_close(struct loop *loop, struct loop_op *op, int fd);
/* On a stream socket. Either may move fewer bytes than asked; shutdown(2) makes both complete. */
void loop_recv(struct loop *loop, struct loop_op *op, int fd, void *data, size_t size);
void loop_send(struct loop *loop, struct loop_op *op, int fd, const void *data, size_t size);

/* Calls `ready` on every turn in which `fd` has one of `events` (POLLIN, POLLOUT), an error or a hang-up.
 * A watch may be changed or removed from any callback; remove it before closing its descriptor. */
struct loop_watch;
struct loop_watch *loop_watch_add(struct loop *loop, int fd, unsigned events,
                                  void (*ready)(void *context, unsigned events), void *context);
void loop_watch_change(struct loop_watch *watch, unsigned events);
void loop_watch_remove(struct loop_watch *watch); /* takes NULL */

struct loop_timer {
	void (*fire)(struct loop_timer *timer);
	bool armed; /* read-only; false again when `fire` runs */
	uint64_t private[4];
};

/* Fires once, `delay` nanoseconds from now. With 0 it fires on the next turn, which then doesn't sleep.
 * Starting an armed timer moves it. */
void loop_timer_start(struct loop *loop, struct loop_timer *timer, uint64_t delay);
void loop_timer_stop(struct loop *loop, struct loop_timer *timer);

struct loop_job {
	void (*run)(
	    struct loop_job *job); /* on a pool thread, with all signals blocked; may block on a disk */
	void (*done)(struct loop_job *job); /* then on the loop's thread */
	uint64_t private[4];
};

/* Runs a job on the pool, in rough order of arrival. Short jobs share one thread and one wake-up; more
 * threads (32 at most) join when jobs turn out to block or to pile up, so a long job doesn't hold up the
 * rest. */
void loop_work(struct loop *loop, struct loop_job *job);
/* Has short jobs go to this many threads in turn, and side by side as soon as there are a few. */
void loop_spread(struct loop *loop, unsigned threads);
/* From any thread: runs only `done`, on the loop's thread. */
void loop_post(struct loop *loop, struct loop_job *job);
