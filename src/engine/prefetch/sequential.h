/* Runs of neighbouring reads in large files, and how they will go on. No I/O.
 *
 * The kernel splits one large read into what looks like a stream, and a job may want only the head of each
 * file. So a run is expected to be as long as the runs that have ended lately, and is taken for a stream only
 * once it is twice as long. Three runs at even steps, as of every fourth row group, foretell the next.
 */
#pragma once

#include "abi/object.h"

struct run {
	uint32_t node, reader;
	uint64_t size;       /* of the file */
	uint64_t start, end; /* what has been read */
	uint64_t window;     /* how much more is expected */
	uint64_t asked;      /* up to here */
	uint64_t began_at, used_at;
	bool ended;       /* its reader has gone elsewhere */
	unsigned resumed; /* how often it has come back, as when it reads several side by side */

	/* Of the runs that are expected to follow it. */
	struct {
		uint64_t step, length, error, asked;
		unsigned count;
	} next;
};

/* Zeroed is empty. */
struct sequential {
	struct run runs[128];
	uint64_t clock;
	bool wants; /* false: sequential_next has nothing */
};

/* Returns the read's run. `*began`: it follows no earlier read. `at_hand`: it is here, or on its way. */
struct run *sequential_note_read(struct sequential *s, struct extent read, uint64_t file_size,
                                 uint32_t reader, bool at_hand, bool *began);
/* The file's own table says better how much more to expect of it; and if `is_foretold`, what follows it. */
void sequential_correct(struct sequential *s, struct run *run, uint64_t window, bool is_foretold);
/* Whether a run that goes on has asked for this, and is yet to get there. */
bool sequential_awaits(const struct sequential *s, uint32_t node, uint64_t offset);
/* The file's readers have left it. */
void sequential_end(struct sequential *s, uint32_t node);
/* Gives a segment at most, for the run that has the least in hand. False if each has enough, or `max_window`.
 */
bool sequential_next(struct sequential *s, uint64_t max_window, struct extent *piece);
