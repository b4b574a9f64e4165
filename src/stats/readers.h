/* From the thread that made a request to its process's row, and how busy those processes keep the CPU. */
#pragma once

#include "stats/record.h"

#define READERS_SETS 1024
#define READERS_WAYS 4
#define READERS_TRUST (5 * SECOND) /* ids are reused, so /proc is asked again after this long */

struct reader_thread {
	uint32_t thread, pid, row;
	uint64_t expires;
};

/* A server's own memory of what /proc said. Zeroed is empty. */
struct readers {
	struct reader_thread threads[READERS_SETS][READERS_WAYS];
};

/* The slow half of readers_find. */
struct record_reader *readers_look_up(struct readers *readers, struct record_counts *counts, uint32_t thread,
                                      uint64_t now);

/* Never NULL. A thread that /proc doesn't know is taken for a process. */
static inline struct record_reader *readers_find(struct readers *readers, struct record_counts *counts,
                                                 uint32_t thread, uint64_t now)
{
	const struct reader_thread *set = readers->threads[thread % READERS_SETS];

	for (const struct reader_thread *known = set; known < set + READERS_WAYS; known++) {
		struct record_reader *reader = &counts->readers[known->row];

		if (known->thread == thread && now < known->expires && reader->seen &&
		    reader->pid == known->pid)
			return reader;
	}
	return readers_look_up(readers, counts, thread, now);
}

/* Brings `watched` and `busy` up to date for the readers that have made requests lately. */
void readers_sample(struct record_counts *counts, uint64_t now);
