/* Reads scheduled samples from the cache disk into the kernel's memory, ahead of their readers. While they
 * turn out to be there already, it only takes samples. For the loop's thread. */
#pragma once

#include "engine/object.h"

struct engine;

struct pagecache {
	struct pagecache_batch *gathering;
	uint64_t jobs;
	uint64_t warm_streak; /* samples in a row that were in memory */
	uint64_t asked;
};

/* `extent` is OBJECT_READY. */
void pagecache_add(struct engine *e, struct extent extent);
/* Sends off what has been gathered. */
void pagecache_flush(struct engine *e);
