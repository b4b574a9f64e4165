/* The end of an epoch, when what the next one lacks is mostly what other nodes have only just fetched.
 *
 * Misses for the next epoch are held back, until no node has been seen to fetch for a few seconds. If that
 * epoch begins first, every miss is held for one last moment. While the storage is still taking segments
 * after that, only what a reader waits for goes to the source: reads ahead would fill a slow link with what
 * is about to arrive. A fresh listing ends the hold, and there is no other for a while, in case nobody else
 * is fetching.
 */
#pragma once

#include "source/tier/publisher.h"

struct boundary {
	struct publisher *publisher;
	struct loop_timer timer; /* armed during a hold */
	uint64_t ended_at;
	unsigned moments; /* that have begun since the epoch did */
};

void boundary_init(struct boundary *boundary, struct publisher *publisher);
/* Whether this miss is to wait for the view to change, and then be judged again. */
bool boundary_holds(struct boundary *boundary, bool next_epoch, bool urgent);
void boundary_stop(struct boundary *boundary);
