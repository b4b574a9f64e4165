/* Which blocks of the cached archives are verified, so that the preload library can copy a member out by
 * itself.
 *
 * Only the server writes. A verified block of one copy of an archive never changes, so an answer stays true
 * for as long as that copy's file can be opened. Every access is sequentially consistent.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/macros.h"

#define BLOCKS_SLOTS 32768
#define BLOCKS_PROBES 8
#define BLOCKS_WORDS (1 << 21) /* for 8 TiB. Untouched pages cost nothing */

struct blocks_slot {
	_Atomic uint32_t node; /* 0: free */
	_Atomic uint32_t first_word;
	_Atomic uint64_t copy; /* see cache_put_blocks */
};

/* Zeroed is empty. An archive that finds no room here is served by the server. */
struct blocks {
	_Atomic uint32_t serial; /* odd while a slot changes */
	uint32_t words_used;
	struct blocks_slot slots[BLOCKS_SLOTS];
	_Atomic uint64_t words[BLOCKS_WORDS];
};

/* The node's slot, else the one that it would take, else NULL. */
static inline struct blocks_slot *blocks_find(struct blocks *b, uint32_t node)
{
	uint32_t start = (uint32_t)(node * UINT64_C(0x9e3779b97f4a7c15) >> 32);

	for (uint32_t probe = 0; probe < BLOCKS_PROBES; probe++) {
		struct blocks_slot *slot = &b->slots[(start + probe) % BLOCKS_SLOTS];
		uint32_t owner = slot->node;

		if (owner == node || !owner)
			return slot;
	}
	return NULL;
}

/* The copy in which blocks `first` to `last` are verified, or 0. */
static inline uint64_t blocks_verified_copy(struct blocks *b, uint32_t node, uint64_t first, uint64_t last)
{
	uint32_t serial = b->serial;
	const struct blocks_slot *slot = blocks_find(b, node);

	if (serial % 2 || !slot || slot->node != node)
		return 0;
	uint64_t copy = slot->copy, start = slot->first_word;
	for (uint64_t block = first; block <= last; block++)
		if (!(b->words[(start + block / 64) % BLOCKS_WORDS] >> block % 64 & 1))
			return 0;
	return b->serial == serial ? copy : 0;
}
