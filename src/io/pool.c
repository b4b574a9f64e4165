#include "io/pool.h"

#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/thread.h"

/* How often a backlog is looked at, and so the longest that a finished job waits behind a slow one. */
#define REVIEW_PERIOD (2 * MILLISECOND)
/* Jobs that average longer than this are taken to be blocking. */
#define SLOW_JOB (250 * MICROSECOND)
#define JOBS_PER_WAKE_UP 4

struct worker {
	struct pool *pool;
	struct list link; /* while idle */
	pthread_t thread;
	sem_t wake;
};

struct pool {
	struct mailbox *box;
	unsigned max_threads, cpus;
	unsigned spread; /* how many threads take turns */
	bool jobs_block;

	/* Only the loop's thread uses these. */
	struct job_queue added;
	struct worker *workers;
	unsigned started;
	uint64_t reviewed_at; /* 0: there is no backlog */

	pthread_mutex_t lock; /* guards the rest */
	struct job_queue waiting;
	struct list idle; /* the first is woken next */
	unsigned active;
	uint64_t taken; /* since the last review */
	bool stopping;
};

typedef struct loop_job *__attribute__((may_alias)) job_link;

static job_link *next_of(struct loop_job *job)
{
	return (job_link *)job->private;
}

static void queue_join(struct job_queue *queue, struct job_queue *more)
{
	if (!more->first)
		return;
	if (queue->first)
		*next_of(queue->last) = more->first;
	else
		queue->first = more->first;
	queue->last = more->last;
	queue->count += more->count;
	*more = (struct job_queue){0};
}

static void queue_push(struct job_queue *queue, struct loop_job *job)
{
	*next_of(job) = NULL;
	queue_join(queue, &(struct job_queue){.first = job, .last = job, .count = 1});
}

static struct loop_job *queue_pop(struct job_queue *queue)
{
	struct loop_job *job = queue->first;

	if (job) {
		queue->first = *next_of(job);
		queue->count--;
	}
	return job;
}

void job_queue_finish(struct job_queue *jobs)
{
	for (struct loop_job *job; (job = queue_pop(jobs));)
		job->done(job);
}

void mailbox_put(struct mailbox *box, struct loop_job *job)
{
	pthread_mutex_lock(&box->lock);
	queue_push(&box->jobs, job);
	pthread_mutex_unlock(&box->lock);
}

void mailbox_notify(struct mailbox *box)
{
	pthread_mutex_lock(&box->lock);
	bool needed = box->asleep && box->jobs.first;

	if (needed)
		box->asleep = false;
	pthread_mutex_unlock(&box->lock);
	if (needed)
		eventfd_write(box->event_fd, 1);
}

void mailbox_post(struct mailbox *box, struct loop_job *job)
{
	/* The eventfd is written under the lock, because the loop may be freed as soon as it has seen the
	 * job. */
	pthread_mutex_lock(&box->lock);
	queue_push(&box->jobs, job);
	if (box->asleep)
		eventfd_write(box->event_fd, 1);
	box->asleep = false;
	pthread_mutex_unlock(&box->lock);
}

bool mailbox_allow_sleep(struct mailbox *box)
{
	pthread_mutex_lock(&box->lock);
	bool empty = !box->jobs.first;

	box->asleep = empty;
	pthread_mutex_unlock(&box->lock);
	return empty;
}

struct job_queue mailbox_take(struct mailbox *box)
{
	pthread_mutex_lock(&box->lock);
	struct job_queue jobs = box->jobs;

	box->jobs = (struct job_queue){0};
	box->asleep = false;
	pthread_mutex_unlock(&box->lock);
	return jobs;
}

/* Returns NULL when the pool stops. */
static struct loop_job *worker_next_job(struct worker *worker)
{
	struct pool *pool = worker->pool;
	struct loop_job *job = NULL;

	pthread_mutex_lock(&pool->lock);
	while (!pool->stopping && !(job = queue_pop(&pool->waiting))) {
		pool->active--;
		/* Where threads don't take turns, the warmest is the cheapest to wake. */
		(pool->spread > 1 ? list_append : list_prepend)(&pool->idle, &worker->link);
		pthread_mutex_unlock(&pool->lock);
		mailbox_notify(pool->box);
		while (sem_wait(&worker->wake) < 0)
			continue;
		pthread_mutex_lock(&pool->lock);
	}
	pool->taken++;
	pthread_mutex_unlock(&pool->lock);
	/* No review would fetch earlier results from behind this job. */
	if (pool->jobs_block)
		mailbox_notify(pool->box);
	return job;
}

static void *worker_main(void *argument)
{
	struct worker *worker = argument;

	for (struct loop_job *job; (job = worker_next_job(worker));) {
		job->run(job);
		mailbox_put(worker->pool->box, job);
	}
	return NULL;
}

/* The lock is held. */
static struct worker *take_idle(struct pool *pool)
{
	if (list_empty(&pool->idle))
		return NULL;
	struct worker *worker = list_first(&pool->idle, struct worker, link);

	list_remove(&worker->link);
	return worker;
}

static void start_worker(struct pool *pool)
{
	struct worker *worker = &pool->workers[pool->started];

	worker->pool = pool;
	sem_init(&worker->wake, 0, 0);
	int status = thread_start_small(&worker->thread, pool->jobs_block ? "file" : "pool",
	                                pool->started + 1, worker_main, worker);

	if (status == 0) {
		pool->started++;
		return;
	}
	if (pool->started == 0) {
		log_line("cannot start a thread: %s; raise `ulimit -u`", strerror(-status));
		_Exit(1);
	}
	/* Make do with the threads there are. */
	pool->max_threads = pool->started;
	pthread_mutex_lock(&pool->lock);
	worker = take_idle(pool);
	if (!worker)
		pool->active--;
	pthread_mutex_unlock(&pool->lock);
	if (worker)
		sem_post(&worker->wake);
}

/* Sets one more thread to work, if there is one to be had. */
static void add_worker(struct pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	bool too_few = pool->started < min_u64(pool->spread, pool->max_threads);
	struct worker *worker = pool->waiting.first && !too_few ? take_idle(pool) : NULL;
	bool possible = pool->waiting.first && (worker || pool->started < pool->max_threads);

	pool->active += possible;
	pthread_mutex_unlock(&pool->lock);
	if (possible && worker)
		sem_post(&worker->wake);
	else if (possible)
		start_worker(pool);
}

/* How many more threads the waiting jobs call for. The lock is held. */
static size_t workers_wanted(struct pool *pool)
{
	uint64_t now = clock_now();
	uint64_t elapsed = now - pool->reviewed_at, taken = pool->taken;
	bool fresh = !pool->reviewed_at || !pool->active;

	if (!fresh && elapsed < REVIEW_PERIOD)
		return 0;
	pool->reviewed_at = now;
	pool->taken = 0;
	if (fresh)
		return !pool->active;
	if (taken * SLOW_JOB < elapsed * pool->active)
		return pool->active;
	return pool->waiting.count > 2 * taken && pool->active < pool->cpus;
}

uint64_t pool_submit(struct pool *pool)
{
	size_t wanted = pool->added.count;

	if (!wanted && !pool->reviewed_at)
		return UINT64_MAX;
	pthread_mutex_lock(&pool->lock);
	queue_join(&pool->waiting, &pool->added);
	size_t backlog = pool->waiting.count;

	if (!backlog)
		pool->reviewed_at = 0;
	else if (!pool->jobs_block)
		wanted = max_u64(workers_wanted(pool),
		                 minus_u64(min_u64(backlog / JOBS_PER_WAKE_UP, pool->spread), pool->active));
	wanted = min_u64(min_u64(wanted, backlog), pool->max_threads - pool->active);
	pthread_mutex_unlock(&pool->lock);

	for (size_t i = 0; i < wanted; i++)
		add_worker(pool);
	return pool->reviewed_at ? REVIEW_PERIOD : UINT64_MAX;
}

void pool_spread(struct pool *pool, unsigned threads)
{
	pthread_mutex_lock(&pool->lock);
	pool->spread = threads;
	pthread_mutex_unlock(&pool->lock);
}

void pool_add(struct pool *pool, struct loop_job *job)
{
	queue_push(&pool->added, job);
}

struct pool *pool_new(struct mailbox *box, unsigned max_threads, bool jobs_block)
{
	struct pool *pool = mem_new(struct pool);
	cpu_set_t cpus;

	pool->box = box;
	pool->max_threads = max_threads;
	pool->jobs_block = jobs_block;
	pool->cpus = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : max_threads;
	pool->workers = mem_zero(max_threads, sizeof(*pool->workers));
	list_init(&pool->idle);
	pthread_mutex_init(&pool->lock, NULL);
	return pool;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->stopping = true;
	pthread_mutex_unlock(&pool->lock);
	for (unsigned i = 0; i < pool->started; i++)
		sem_post(&pool->workers[i].wake);
	for (unsigned i = 0; i < pool->started; i++) {
		pthread_join(pool->workers[i].thread, NULL);
		sem_destroy(&pool->workers[i].wake);
	}
	pthread_mutex_destroy(&pool->lock);
	free(pool->workers);
	free(pool);
}
