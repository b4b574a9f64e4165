/* Reads that the preload library or a FUSE thread served from the cache, for the loop to count and follow.
 *
 * Any process writes, and never waits: a full ring overwrites. So an entry is only a hint, and may be lost or
 * torn. Every access is sequentially consistent, so that no wake-up is lost.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "abi/object.h"

#define READS_RING_SIZE 16384

struct reads_entry {
	_Atomic uint64_t position; /* its place in the ring plus one, stored last */
	_Atomic uint32_t node, reader;
	_Atomic uint64_t offset, length; /* with no length, the file was closed */
};

/* Zeroed is empty. */
struct reads_ring {
	_Alignas(64) _Atomic uint64_t head;
	_Alignas(64) atomic_bool asleep;
	_Alignas(64) uint64_t tail; /* the server's own */
	struct reads_entry entries[READS_RING_SIZE];
};

/* Returns true if the server has stopped looking at the ring, and the caller must send CONTROL_WAKE. */
static inline bool reads_note(struct reads_ring *ring, struct extent read, uint32_t reader)
{
	uint64_t position = ring->head++;
	struct reads_entry *entry = &ring->entries[position % READS_RING_SIZE];

	entry->node = read.node;
	entry->reader = reader;
	entry->offset = read.offset;
	entry->length = read.length;
	entry->position = position + 1;
	return ring->asleep && atomic_exchange(&ring->asleep, false);
}
