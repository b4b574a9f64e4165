/* A second loop, on a thread of its own, that works for the loop that made it: its owner.
 *
 * Jobs go both ways in order, and only their `done` is run. A wake-up costs more than a short job, so sending
 * is apart from waking.
 */
#pragma once

#include "io/loop.h"

struct loop_thread;

/* The thread is called `name`-`number`. Returns NULL if a thread or a descriptor can't be had. */
struct loop_thread *loop_thread_new(struct loop *owner, const char *name, unsigned number);
/* Jobs that were sent run first. Takes NULL. */
void loop_thread_free(struct loop_thread *thread);
/* Only for use on that thread. */
struct loop *loop_thread_loop(const struct loop_thread *thread);

/* From the owner. The job may wait until loop_thread_wake. */
void loop_thread_send(struct loop_thread *thread, struct loop_job *job);
void loop_thread_wake(struct loop_thread *thread);
/* From the owner. Runs `call` on the thread, after the jobs that were sent, and waits for it. */
void loop_thread_call(struct loop_thread *thread, void (*call)(void *context), void *context);

/* From the thread. The owner is woken at the end of this turn; or, unless the job is `urgent`, up to a
 * millisecond later, in case more follow. */
void loop_thread_reply(struct loop_thread *thread, struct loop_job *job, bool urgent);
