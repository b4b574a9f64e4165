/* Which row groups of a Parquet file come next, by its footer, whatever their sizes. No I/O.
 *
 * A rank takes every nth group, and the same columns of each. So what it read of the last group is expected
 * of those at the same steps beyond it.
 */
#pragma once

#include "engine/prefetch/landmarks.h"

/* Of one file. Zeroed, nothing was read. */
struct groups {
	uint64_t visits;
	size_t current, stride;
	unsigned lead;               /* how many are expected after the current one */
	struct spans latest, before; /* the runs of reads that began in it, and in the one before */
};

/* In all of these, the file's `chunks` must have columns. A run of neighbouring reads has come this far. */
void groups_note_run(struct groups *g, const struct landmarks *chunks, struct span run);
/* How much further that run will go. `window` is the guess that knows of no groups. */
uint64_t groups_window(const struct landmarks *chunks, struct span run, uint64_t window);
/* The parts that are expected, from the current group on, counted from 0. Empty after the last. */
struct span groups_part(const struct groups *g, const struct landmarks *chunks, unsigned number);
