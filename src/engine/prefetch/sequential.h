/* Reading ahead in large files. No I/O.
 *
 * The kernel splits one large read into what looks like a stream, and a job may want only the head of each
 * file. So a run of neighbouring reads is expected to be as long as the runs that have ended lately, and is
 * taken for a stream only once it is twice as long.
 */
#pragma once

#include "abi/object.h"

/* The most that is fetched of a scheduled file before it is opened. */
#define SEQUENTIAL_MAX_HEAD (32 * MIB)

struct run {
	uint32_t node, reader;
	uint64_t size;              /* of the file */
	uint64_t start, end, ahead; /* what has been read, and how far it is fetched */
	uint64_t used_at;
	bool ended;       /* its reader has begun another */
	unsigned resumed; /* how often it has come back, as when it reads several side by side */
};

/* Zeroed is empty. */
struct sequential {
	struct run runs[64];
	uint64_t clock;
	uint64_t head; /* 0: SEQUENTIAL_MAX_HEAD */
};

/* Returns what to fetch ahead, which may be nothing. `*began`: the read follows no earlier one. */
struct extent sequential_note_read(struct sequential *s, struct extent read, uint64_t file_size,
                                   uint32_t reader, uint64_t max_window, bool *began);
/* How much of a large file its readers use, from its start. */
uint64_t sequential_head(const struct sequential *s);
