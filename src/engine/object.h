/* How the index's nodes map to what the cache holds, and which parts of each object are here.
 *
 * An object is a file at the source, a page or a stream. A whole object is one block as long as itself, whose
 * state is in struct shared. A sparse one has a state for each CACHE_BLOCK, and in struct shared is
 * OBJECT_UNCHECKED while any of it is on disk. For the loop's thread.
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

/* A range of an object. */
struct extent {
	uint32_t node;
	uint64_t offset, length;
};

/* A member is served from its container, and isn't cached on its own. */
static inline bool object_is_member(const struct index_node *record)
{
	return record->container && !(record->flags & (INDEX_PAGE | INDEX_STREAMED));
}

static inline bool object_is_sparse(const struct index_node *record)
{
	return record->flags & INDEX_STREAMED || (!record->container && record->size > CACHE_WHOLE_MAX);
}

static inline uint64_t object_block_size(const struct index_node *record)
{
	return object_is_sparse(record) ? CACHE_BLOCK : max_u64(record->size, 1);
}

/* What must be cached for a file to be read without the source. */
static inline struct extent object_extent(const struct index *index, uint32_t file)
{
	const struct index_node *record = &index->nodes[file];

	if (object_is_member(record))
		return (struct extent){record->container, record->offset, record->length};
	return (struct extent){file, 0, record->size};
}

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
