/* Threads that leave signals to the main one. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* Returns 0 or -errno. */
static inline int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int status = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -status;
}

#define THREAD_TEAM_MAX 32

/* Runs `run` on this thread and on up to `count - 1` more, as many as can be had, and waits for all. */
static inline void thread_team(unsigned count, void *(*run)(void *), void *argument)
{
	pthread_t threads[THREAD_TEAM_MAX];
	unsigned started = 0;

	while (started + 1 < count && started < THREAD_TEAM_MAX &&
	       thread_start(&threads[started], run, argument) == 0)
		started++;
	run(argument);
	while (started > 0)
		pthread_join(threads[--started], NULL);
}
