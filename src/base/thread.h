/* Threads that leave signals to the main one. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdio.h>

static inline int thread_start_with(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                                    void *argument)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int status = pthread_create(thread, attributes, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -status;
}

/* Returns 0 or -errno. */
static inline int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
	return thread_start_with(thread, NULL, run, argument);
}

/* The same, for one of many: its stack is 1 MiB, to suit ulimit -v, and top shows it as KIND-NUMBER. */
static inline int thread_start_small(pthread_t *thread, const char *kind, unsigned number,
                                     void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	char name[16];

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 1 << 20);
	int status = thread_start_with(thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	if (status == 0 && snprintf(name, sizeof(name), "%s-%u", kind, number) > 0)
		pthread_setname_np(*thread, name);
	return status;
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
