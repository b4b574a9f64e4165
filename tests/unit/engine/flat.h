/* An index of one folder of equal files, and seeded shuffles and schedules of it. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "abi/schedule.h"
#include "base/file.h"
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

/* Returns the memfd of an empty schedule with `bytes` for its entries, and maps it. */
static inline int flat_schedule(uint32_t version, size_t bytes, struct schedule **schedule)
{
	int fd = memfd_create("schedule", MFD_ALLOW_SEALING);

	bytes += sizeof(struct schedule);
	if (ftruncate(fd, (off_t)bytes) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
		abort();
	*schedule = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	**schedule = (struct schedule){.magic = SCHEDULE_MAGIC, .version = version};
	return fd;
}

static inline void flat_ignore_drop(void *context UNUSED, int slot UNUSED)
{
}
