/* Which segment, and which slot of it, holds each key, as far as this mount knows. No I/O and no lock.
 *
 * It goes by half of a key, to take about 30 bytes an object; the slot itself has the whole key.
 */
#pragma once

#include <stdbool.h>

#include "abi/index.h"
#include "base/buffer.h"

struct known_segment {
	uint64_t name;
	uint32_t slots, end; /* those that have been read, and where the last one's object ends */
	bool ours;           /* this mount has added to it */
	bool growing;        /* another mount may be adding to it */
	bool wasteful;       /* it holds bytes that nothing points at */
	bool gone;
};

/* Zeroed is empty. Segments are numbered from 1, and keep their numbers. */
struct cache_catalog {
	struct buffer segments;
	struct cache_catalog_item {
		uint64_t hash;
		uint32_t segment, slot;
	} * items;
	uint64_t size, used;
};

void cache_catalog_free(struct cache_catalog *c);

/* The segment's number. One that is new is added, as growing. */
uint32_t cache_catalog_number(struct cache_catalog *c, uint64_t name);
/* Good until the next is added. NULL past the last. */
struct known_segment *cache_catalog_segment(const struct cache_catalog *c, uint32_t number);

/* The segment that had the key before becomes wasteful. */
void cache_catalog_add(struct cache_catalog *c, struct index_key key, uint32_t segment, uint32_t slot);
void cache_catalog_remove(struct cache_catalog *c, struct index_key key);
/* Its segment is 0 if there is none. */
struct cache_catalog_item cache_catalog_find(const struct cache_catalog *c, struct index_key key);
