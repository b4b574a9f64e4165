/* The shared tier's storage, in memory. It answers in about a millisecond, however much is asked. */
#pragma once

#include "source/tier/storage.h"

/* Every size is divided by this, so that the dataset fits in memory. */
#define SCALE 1000

struct storage_counts {
	uint64_t listings, names, reads, table_reads, table_bytes, writes, removals;
	uint64_t objects; /* now */
};

extern struct storage_counts storage_counts;

/* One node's way to it. */
struct storage *fake_storage_new(struct tier_stats *stats);
void fake_storage_clear(void);
