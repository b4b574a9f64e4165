/* How many connections should share the load. Only decisions: no I/O, and no clock of its own.
 *
 * A slow server disk and a full window get better with more connections; a full link and a busy CPU don't,
 * and from here all four look alike. So when work queues up, the width is doubled on trial, and kept if the
 * rate rose.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum growth_phase {
	GROWTH_STEADY,
	GROWTH_JOINING, /* waiting for the connections of a trial */
	GROWTH_TRIAL,
};

struct growth {
	unsigned width; /* the answer */
	unsigned limit;
	enum growth_phase phase;
	unsigned proven_width, failed_trials;
	double proven_rate;
	uint64_t next_trial, calm_time;

	/* The period being measured. */
	uint64_t began; /* 0 while there is no work */
	uint64_t work, samples, delay;
};

void growth_init(struct growth *g, unsigned limit);
/* Something finished: `work` in bytes or their equal, after `delay` nanoseconds more than the link explains.
 */
void growth_note(struct growth *g, uint64_t work, uint64_t delay);
/* Call often while there is work. `ready` connections are logged in. */
void growth_update(struct growth *g, uint64_t now, unsigned ready, uint64_t round_trip);
/* The work has run out, so this period says nothing about what the connections can do. */
void growth_idle(struct growth *g);
/* The server allows no more than `ready` connections just now. */
void growth_refused(struct growth *g, unsigned ready);
