/* An index of one folder of equal files, and seeded shuffles of it, with no I/O. */
#pragma once

#include "abi/index.h"
#include "base/mem.h"

#define FLAT_FILE_SIZE 1000

/* The files are nodes 1 to `files`. */
static inline struct index flat_index(uint32_t files)
{
	struct index_node *nodes = mem_zero(files + 1, sizeof(*nodes));

	nodes[INDEX_ROOT].kind = INDEX_FOLDER;
	for (uint32_t node = 1; node <= files; node++)
		nodes[node].size = FLAT_FILE_SIZE;
	return (struct index){.nodes = nodes, .count = files + 1};
}

static inline void flat_shuffle(uint32_t *order, uint32_t files, unsigned seed)
{
	for (uint32_t i = 0; i < files; i++) {
		uint32_t other = (uint32_t)rand_r(&seed) % (i + 1);

		order[i] = other < i ? order[other] : 0;
		order[other] = i + 1;
	}
}
