/* A rank's upcoming samples, in a memfd sealed against shrinking.
 *
 * One writer appends and the server follows; neither ever waits for the other. Entries below `published`
 * never change, so a writer that dies leaves a valid, shorter schedule. The server trusts none of it.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define SCHEDULE_MAGIC "mdssched"
#define SCHEDULE_VERSION 1

/* An entry is a 30-bit value under one of these tags. */
#define SCHEDULE_SAMPLE UINT32_C(0)            /* the node that a sample opens first */
#define SCHEDULE_COMPANION (UINT32_C(1) << 30) /* another node of the same sample */
#define SCHEDULE_EPOCH (UINT32_C(2) << 30)     /* the epoch with this number starts here */
#define SCHEDULE_VALUE (SCHEDULE_COMPANION - 1)

/* Folder, rank and publisher are its name: publishing replaces a schedule of the same name. */
struct schedule {
	char magic[8];
	uint32_t version;
	uint32_t folder; /* a node */
	uint32_t rank, world_size;
	int32_t owner; /* dropped when this process ends; with 0 it stays until it is replaced */
	uint32_t reserved;
	char publisher[64]; /* NUL-terminated: "mds-schedule", "hook:0" */
	char origin[160];   /* NUL-terminated, for people: "DistributedSampler, seed 0" */

	_Alignas(64) _Atomic uint64_t
	    published;             /* the writer's; its release store pairs with the server's acquire */
	_Atomic uint32_t finished; /* the writer's: no more entries will come */
	_Alignas(
	    64) _Atomic uint64_t position; /* the server's: entries that readers have got past; relaxed */

	_Alignas(64) uint32_t entries[]; /* as many as the memfd holds; untouched pages cost nothing */
};
