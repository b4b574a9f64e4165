/* Reads scheduled samples from the cache disk into the kernel's memory, ahead of their readers. While they
 * turn out to be there already, it only takes samples. */
#pragma once

#include "engine/residency/objects.h"

/* Zeroed, but for the first two, is empty. */
struct pagecache {
	const struct context *c;
	struct objects *objects;
	struct pagecache_batch *gathering;
	uint64_t jobs;
	uint64_t warm_streak; /* samples in a row that were in memory */
	uint64_t asked;
};

/* `extent` is OBJECT_READY. */
void pagecache_add(struct pagecache *p, struct extent extent);
/* Sends off what has been gathered. */
void pagecache_flush(struct pagecache *p);
