/* How much to keep in flight: a few times the measured rate times what a read takes with no queue. No I/O. */
#pragma once

#include "engine/loader/loader.h"

struct depth {
	uint64_t reads, bytes; /* the limits */

	uint64_t shortest; /* that any read took */
	struct {
		uint64_t start, reads, bytes;
		uint64_t timed, total, shortest; /* of the reads that waited their turn */
		bool limited;
	} period;
};

void depth_init(struct depth *d);
/* The limits held something back. Only then does the rate say what the link can do. */
void depth_note_limited(struct depth *d);
void depth_note_transfer(struct depth *d, const struct transfer *transfer);
