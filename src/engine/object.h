/* Which parts of each object are here.
 *
 * A whole object's state is in struct shared. A sparse one has a state for each CACHE_BLOCK, and in struct
 * shared is OBJECT_UNCHECKED while any of it is on disk. For the loop's thread.
 */
#pragma once

#include "abi/shared.h"
#include "cache/cache.h"

struct sparse {
	struct sparse *next;
	uint32_t node;
	uint64_t copy; /* see cache_put_blocks */
	uint64_t count, held;
	struct blocks_slot *shown; /* where the preload library sees which are ready, or NULL */
	uint8_t states[];
};

struct objects {
	const struct index *index;
	struct cache *cache;
	_Atomic uint8_t *states;
	struct blocks *blocks;
	struct sparse *buckets[4096];
};

void objects_init(struct objects *o, const struct index *index, struct cache *cache, struct shared *shared);
void objects_free(struct objects *o);

/* Reads the block map from the disk the first time. */
struct sparse *object_sparse(struct objects *o, uint32_t node);
/* The state of the block that holds `offset`. */
enum object_state object_state(struct objects *o, uint32_t node, uint64_t offset);
/* The lowest state among the extent's blocks. */
enum object_state object_least_state(struct objects *o, struct extent extent);
void object_set_state(struct objects *o, struct extent extent, enum object_state state);
/* Nothing of it is on disk any more. */
void object_forget(struct objects *o, uint32_t node);
/* Forgets what is known of its blocks, so that the map is read and they are verified again. */
void object_reload(struct objects *o, uint32_t node);
/* From now on the preload library is told which blocks of this object are ready, if it is sparse. */
void object_show(struct objects *o, uint32_t node);
/* About how much of the cache it takes. */
uint64_t object_disk_use(struct objects *o, uint32_t node);
void object_data_path(struct objects *o, uint32_t node, char path[CACHE_PATH_SIZE]);
