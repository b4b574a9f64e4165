/* Takes in the opens and reads that the preload library has noted in shared memory. Part of the request
 * module.
 */
#pragma once

#include "engine/request.h"

/* Zeroed, but for the first two, is asleep. */
struct rings {
	const struct context *c;
	struct requests *requests;
	struct loop_timer timer;
	uint64_t active_at;
	uint64_t opens_stuck_since, reads_stuck_since;
};

void rings_drain(struct rings *r);
/* The same, and goes on looking until they have been quiet for a while. */
void rings_wake(struct rings *r);
void rings_stop(struct rings *r);
