/* How long to wait before trying again. */
#pragma once

#include <sys/random.h>

#include "base/macros.h"

/* Doubles from `first` with each attempt (counted from 0) up to `longest`, then takes a random 50 to 100% of
 * that, so that nodes which failed together don't return together. */
static inline uint64_t backoff_delay(unsigned attempt, uint64_t first, uint64_t longest)
{
	uint64_t delay = min_u64(first << min_u64(attempt, 20), longest);
	uint64_t noise = 0;

	if (getrandom(&noise, sizeof(noise), GRND_NONBLOCK) < 0)
		return delay;
	return delay - noise % (delay / 2 + 1);
}
