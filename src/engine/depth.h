/* How much to keep in flight: a few times the measured bandwidth times the unloaded delay. No I/O. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct depth {
	uint64_t reads, bytes; /* the limits */

	uint64_t delay; /* the shortest that a read takes */
	uint64_t period_start, period_reads, period_bytes;
	bool period_limited;
};

void depth_init(struct depth *d);
/* The limits held something back. Only then does the rate say what the link can do. */
void depth_note_limited(struct depth *d);
/* `alone`: nothing else was in flight when it started. */
void depth_note_read(struct depth *d, uint64_t bytes, uint64_t start, uint64_t end, bool alone);
