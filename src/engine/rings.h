/* Takes in the opens and reads that the preload library and the front ends' threads have noted in shared
 * memory. Part of the request module.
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
	struct loop_job wake;
	atomic_bool posted; /* `wake` is on its way to the loop */
};

void rings_drain(struct rings *r);
/* The same, and goes on looking until they have been quiet for a while. */
void rings_wake(struct rings *r);
/* From any thread. */
void rings_wake_soon(struct rings *r);
void rings_stop(struct rings *r);
