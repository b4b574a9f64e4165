#include "stats/histogram.h"

uint64_t histogram_floor(unsigned bucket)
{
	if (bucket < HISTOGRAM_STEPS)
		return bucket;
	return (uint64_t)(HISTOGRAM_STEPS + bucket % HISTOGRAM_STEPS) << (bucket / HISTOGRAM_STEPS - 1);
}

uint64_t histogram_below(const struct histogram *h, unsigned bucket)
{
	uint64_t count = 0;

	for (unsigned i = 0; i < bucket; i++)
		count += h->buckets[i];
	return count;
}

uint64_t histogram_count(const struct histogram *h)
{
	return histogram_below(h, HISTOGRAM_BUCKETS);
}

uint64_t histogram_percentile(const struct histogram *h, double share)
{
	double wanted = share * (double)histogram_count(h);
	uint64_t passed = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		passed += h->buckets[i];
		if (passed > 0 && (double)passed >= wanted)
			return min_u64((histogram_floor(i) + histogram_floor(i + 1)) / 2, h->longest);
	}
	return 0;
}
