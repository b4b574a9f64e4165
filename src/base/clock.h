/* Monotonic time in nanoseconds, comparable between processes on one machine. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* A signal may end the sleep early. */
static inline void clock_sleep(uint64_t duration)
{
	struct timespec span = {.tv_sec = (time_t)(duration / SECOND), .tv_nsec = (long)(duration % SECOND)};

	nanosleep(&span, NULL);
}
