/* Many nodes in one process, on a simulated clock. Each runs the shared tier's own code; the node above that,
 * the source below it and the tier's storage are models. */
#pragma once

#include "source/tier/storage.h"

/* Every size is divided by this, so that the dataset fits in memory. */
#define SCALE 1000

struct storage_counts {
	uint64_t listings, names, reads, table_reads, table_bytes, writes, removals;
	uint64_t objects; /* now */
};

extern struct storage_counts storage_counts;

/* A node's way to the one storage, which answers in about a millisecond however much is asked. */
struct storage *simulated_storage(struct tier_stats *stats);
void simulated_storage_clear(void);

extern uint64_t random_state;

static inline uint64_t random_below(uint64_t bound)
{
	random_state = random_state * 6364136223846793005U + 1442695040888963407U;
	return (random_state >> 32) % bound;
}
