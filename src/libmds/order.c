#include <errno.h>
#include <stdlib.h>

#include "libmds/internal.h"

#define WORDS 624
#define SHIFT 397

/* MT19937, which is PyTorch's CPU generator. */
struct twister {
	uint32_t words[WORDS];
	unsigned used;
};

static void twister_seed(struct twister *twister, uint32_t seed)
{
	for (uint32_t i = 0; i < WORDS; i++) {
		twister->words[i] = seed;
		seed = 1812433253 * (seed ^ seed >> 30) + i + 1;
	}
	twister->used = WORDS;
}

static uint32_t twister_next(struct twister *twister)
{
	uint32_t *words = twister->words;

	if (twister->used == WORDS) {
		for (unsigned i = 0; i < WORDS; i++) {
			uint32_t joined = (words[i] & 0x80000000) | (words[(i + 1) % WORDS] & 0x7fffffff);

			words[i] = words[(i + SHIFT) % WORDS] ^ joined >> 1 ^ (joined & 1 ? 0x9908b0df : 0);
		}
		twister->used = 0;
	}
	uint32_t value = words[twister->used++];
	value ^= value >> 11;
	value ^= value << 7 & 0x9d2c5680;
	value ^= value << 15 & 0xefc60000;
	return value ^ value >> 18;
}

static int too_many(uint64_t count, uint64_t limit)
{
	return error_set(mds_last_error(), -ERANGE,
	                 "can't compute PyTorch's order of %llu samples: the limit is %llu; use mdsfs run",
	                 (unsigned long long)count, (unsigned long long)limit);
}

int mds_randperm(uint32_t *order, size_t count, uint64_t seed)
{
	struct twister twister;

	if (count > MDS_MAX_SHUFFLE)
		return too_many(count, MDS_MAX_SHUFFLE);
	twister_seed(&twister, (uint32_t)seed);
	for (uint32_t i = 0; i < count; i++)
		order[i] = i;
	for (uint32_t i = 0; i + 1 < count; i++) {
		uint32_t other = i + twister_next(&twister) % ((uint32_t)count - i), kept = order[i];

		order[i] = order[other];
		order[other] = kept;
	}
	return 0;
}

size_t mds_sampler_length(const struct mds_sampler *sampler)
{
	if (sampler->world_size == 0)
		return 0;
	return sampler->flags & MDS_DROP_LAST ? sampler->count / sampler->world_size
	                                      : divide_up(sampler->count, sampler->world_size);
}

int mds_sampler_order(const struct mds_sampler *sampler, uint64_t epoch, uint32_t *order)
{
	bool shuffle = !(sampler->flags & MDS_NO_SHUFFLE);
	uint64_t limit = shuffle ? MDS_MAX_SHUFFLE : UINT32_MAX;
	size_t length = mds_sampler_length(sampler);
	uint32_t *all = NULL;
	int status = mds_check_rank(sampler->rank, sampler->world_size);

	if (status < 0 || sampler->count == 0)
		return status;
	if (sampler->count > limit)
		return too_many(sampler->count, limit);
	if (shuffle) {
		all = calloc(sampler->count, sizeof(*all));
		if (!all)
			return mds_out_of_memory();
		mds_randperm(all, sampler->count, sampler->seed + epoch);
	}
	/* Wrapping around is DistributedSampler's padding. */
	for (size_t i = 0; i < length; i++) {
		uint64_t at = (sampler->rank + (uint64_t)i * sampler->world_size) % sampler->count;

		order[i] = all ? all[at] : (uint32_t)at;
	}
	free(all);
	return 0;
}
