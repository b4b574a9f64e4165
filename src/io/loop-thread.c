#include "io/loop-thread.h"

#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/thread.h"
#include "io/pool.h"

#define MAX_REPLY_DELAY MILLISECOND

struct loop_thread {
	struct loop *owner, *loop;
	pthread_t id;
	bool sent; /* the owner's: since the last wake-up */

	/* The thread's. */
	struct loop_timer reply_timer;
	bool reply_due, stopping;
};

struct call {
	struct loop_job job;
	void (*function)(void *context);
	void *context;
	sem_t returned;
};

static void *run(void *argument)
{
	struct loop_thread *thread = argument;

	while (!thread->stopping) {
		loop_run_once(thread->loop);
		if (thread->reply_due) {
			thread->reply_due = false;
			loop_timer_stop(thread->loop, &thread->reply_timer);
			mailbox_notify(loop_mailbox(thread->owner));
		}
	}
	loop_free(thread->loop); /* a ring answers only to the thread that ran it */
	return NULL;
}

static void on_reply_due(struct loop_timer *timer)
{
	container_of(timer, struct loop_thread, reply_timer)->reply_due = true;
}

struct loop_thread *loop_thread_new(struct loop *owner, const char *name, unsigned number)
{
	struct loop_thread *thread = mem_new(struct loop_thread);

	thread->owner = owner;
	thread->reply_timer.fire = on_reply_due;
	if (loop_new(loop_engine(owner), &thread->loop, NULL) == 0 &&
	    thread_start_small(&thread->id, name, number, run, thread) == 0)
		return thread;
	loop_free(thread->loop);
	free(thread);
	return NULL;
}

static void stop(void *context)
{
	((struct loop_thread *)context)->stopping = true;
}

void loop_thread_free(struct loop_thread *thread)
{
	if (!thread)
		return;
	loop_thread_call(thread, stop, thread);
	pthread_join(thread->id, NULL);
	free(thread);
}

struct loop *loop_thread_loop(const struct loop_thread *thread)
{
	return thread->loop;
}

void loop_thread_send(struct loop_thread *thread, struct loop_job *job)
{
	mailbox_put(loop_mailbox(thread->loop), job);
	thread->sent = true;
}

void loop_thread_wake(struct loop_thread *thread)
{
	if (thread->sent)
		mailbox_notify(loop_mailbox(thread->loop));
	thread->sent = false;
}

static void run_call(struct loop_job *job)
{
	struct call *call = container_of(job, struct call, job);

	call->function(call->context);
	sem_post(&call->returned);
}

void loop_thread_call(struct loop_thread *thread, void (*function)(void *context), void *context)
{
	struct call call = {.job.done = run_call, .function = function, .context = context};

	sem_init(&call.returned, 0, 0);
	loop_post(thread->loop, &call.job);
	while (sem_wait(&call.returned) < 0)
		continue;
	sem_destroy(&call.returned);
}

void loop_thread_reply(struct loop_thread *thread, struct loop_job *job, bool urgent)
{
	mailbox_put(loop_mailbox(thread->owner), job);
	thread->reply_due |= urgent;
	if (!thread->reply_due && !thread->reply_timer.armed)
		loop_timer_start(thread->loop, &thread->reply_timer, MAX_REPLY_DELAY);
}
