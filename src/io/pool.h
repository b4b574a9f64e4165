/* Threads that run jobs for a loop, and the mailbox through which jobs come back.
 *
 * A wake-up costs about as much as a short job, so jobs travel in batches both ways: the loop hands over a
 * turn's jobs at once, and a thread rings when it runs out of work rather than after each job.
 */
#pragma once

#include <pthread.h>

#include "io/loop.h"

/* Jobs, oldest first. Zeroed is empty. */
struct job_queue {
	struct loop_job *first, *last;
	size_t count;
};

struct mailbox {
	pthread_mutex_t lock; /* guards `jobs` and `asleep` */
	struct job_queue jobs;
	bool asleep; /* the loop may be sleeping, and nobody has rung yet */
	int event_fd;
};

/* From any thread. */
void mailbox_post(struct mailbox *box, struct loop_job *job);
/* The same in two steps, for a caller that knows that the loop will outlive both. */
void mailbox_put(struct mailbox *box, struct loop_job *job);
void mailbox_notify(struct mailbox *box);
/* Says whether the loop may sleep, and if so has the next ring wake it. */
bool mailbox_allow_sleep(struct mailbox *box);
/* The loop is awake: takes what has arrived. */
struct job_queue mailbox_take(struct mailbox *box);
/* Runs each job's `done`. */
void job_queue_finish(struct job_queue *jobs);

struct pool;

/* If jobs are known to block, each gets a thread at once, up to `max_threads`. */
struct pool *pool_new(struct mailbox *box, unsigned max_threads, bool jobs_block);
/* Waits for running jobs, and drops the rest. */
void pool_free(struct pool *pool);
void pool_spread(struct pool *pool, unsigned threads);
void pool_add(struct pool *pool, struct loop_job *job);
/* Hands over what was added, and sets more threads to work if need be. Returns the nanoseconds within which
 * it wants to be called again, or UINT64_MAX. */
uint64_t pool_submit(struct pool *pool);

/* For a driver with a pool of its own. */
struct mailbox *loop_mailbox(struct loop *loop);
