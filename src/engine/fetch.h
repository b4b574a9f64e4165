/* A run of an object's blocks in memory: on its way from the cache disk or the source, on its way into the
 * cache, or held for its readers because the cache can't keep it. There is at most one for any byte, however
 * many ask. For the loop's thread. */
#pragma once

#include "engine/range.h"

/* A fetch of a sparse object stays within one of these. */
#define FETCH_SEGMENT MIB

struct fetch;

struct fetches {
	struct fetch *buckets[65536];
	uint64_t count;
	uint64_t running, running_bytes; /* not arrived yet */
	uint64_t at_source, source_puts, source_gets;
	uint64_t storing, storing_bytes;
	uint64_t unkept_bytes; /* running or held, with no place in the cache */
	struct list expected;  /* held for a reader who is yet to come; oldest first */
	struct list spent;     /* held in case a reader wants more; least recently used first */
	uint64_t spent_bytes;
	struct list crowded_out; /* to be stored once a removal has made their room */
	struct list expansions;
	uint64_t collecting; /* reading what an expansion has just stored for them */
};

void fetches_init(struct fetches *fetches);

struct fetch *fetch_find(struct engine *e, uint32_t node, uint64_t offset);
struct extent fetch_extent(const struct fetch *fetch);
bool fetch_has_arrived(const struct fetch *fetch);
bool fetch_is_being_stored(const struct fetch *fetch);
/* Makes `part`, which lies within the fetch, a part of `range`. Its bytes go to `into`, unless that is NULL.
 */
void fetch_join(struct fetch *fetch, struct range *range, struct extent part, uint8_t *into);
/* Starts a fetch of `run`, and joins it. */
void fetch_start(struct range *range, struct extent run, struct extent part, uint8_t *into);

/* Whether this part of a file at the source is neither here nor coming, and would find no room in the cache.
 */
bool fetch_should_bypass(struct engine *e, struct extent extent);

/* A removal has finished: whatever was waiting for its room goes on. */
void fetch_room_freed(struct engine *e);

/* Frees what is held of this file, unless another reader is expected. */
void fetch_release(struct engine *e, uint32_t node);
/* Frees what is held for readers who won't come; with `all`, everything that is held. */
void fetch_expire(struct engine *e, uint64_t now, bool all);
