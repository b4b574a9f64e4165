/* Choosing the node that lists the source for a job, and handing its index to the others.
 *
 * A job is the mounts of one source, with the same options and the same SLURM_JOB_ID if any, that start while
 * the listing runs or within a minute after it. The index leaves the tier when its maker unmounts, so the
 * next job lists afresh.
 */
#pragma once

#include "source/tier/marker.h"

struct election {
	struct marker marker;
	void (*done)(void *context, int fd); /* NULL unless it is under way */
	void *context;
	struct tier_object ours; /* the index that this node shared */
	uint64_t began;
	bool reading, writing, stopped, said_waiting;
};

/* As tier_find_index and tier_share_index. The election is zeroed at first. */
void election_start(struct election *election, struct view *view, uint64_t settings,
                    void (*done)(void *context, int fd), void *context);
void election_share(struct election *election, const void *index, size_t size);
/* Call it whenever the view changes. */
void election_advance(struct election *election);
/* Takes what is ours out of the tier. */
void election_stop(struct election *election);
