/* Durations, in eight buckets to each doubling: a percentile is within 7% of the truth. Zeroed is empty. */
#pragma once

#include "base/macros.h"

#define HISTOGRAM_STEPS 8
#define HISTOGRAM_BUCKETS (40 * HISTOGRAM_STEPS) /* the last also takes whatever is over 73 minutes */

struct histogram {
	uint64_t sum, longest;
	uint64_t buckets[HISTOGRAM_BUCKETS];
};

static inline unsigned histogram_bucket(uint64_t duration)
{
	if (duration < HISTOGRAM_STEPS)
		return (unsigned)duration;
	uint64_t shift = 60 - (uint64_t)__builtin_clzll(duration);

	return (unsigned)min_u64(shift * HISTOGRAM_STEPS + (duration >> shift), HISTOGRAM_BUCKETS - 1);
}

static inline void histogram_add(struct histogram *h, uint64_t duration)
{
	h->buckets[histogram_bucket(duration)]++;
	h->sum += duration;
	h->longest = max_u64(h->longest, duration);
}

/* The shortest duration that falls in `bucket`. */
uint64_t histogram_floor(unsigned bucket);
/* How many durations are in the buckets before `bucket`. */
uint64_t histogram_below(const struct histogram *h, unsigned bucket);
uint64_t histogram_count(const struct histogram *h);
/* `share` is from 0 to 1. An empty histogram gives 0. */
uint64_t histogram_percentile(const struct histogram *h, double share);
