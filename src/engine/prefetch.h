/* What to fetch before anyone asks. A read that someone waits for is never queued here; after it come
 * schedules, ranks in turn, then `mdsfs warm`, then the fill. For the loop's thread. */
#pragma once

#include "engine/follow.h"
#include "io/loop.h"

struct engine;

/* A large file that is being read in sequence. */
struct stream {
	uint32_t node;
	uint64_t next, ahead, window;
	uint64_t used_at;
};

struct prefetch {
	struct loop_timer timer;
	int turn;
	struct follow_lead lead; /* for each schedule, as last worked out */
	uint64_t followed_at;    /* when an open last came in a schedule's order */
	uint64_t wanted_since;   /* when the schedules last began to want more */
	uint64_t listing_window;
	struct stream streams[64];
	/* For the metrics of the queues, since they were last reported. */
	uint64_t asked, opened, waiting, ready;
	bool starved;
};

void prefetch_init(struct engine *e);
/* Something changed: look for more to fetch on the loop's next turn. */
void prefetch_soon(struct engine *e);
/* Follows an open. Returns the slot of the schedule that predicted it, or -1. */
int prefetch_note_open(struct engine *e, uint32_t node, uint32_t reader, bool cached, uint64_t now);
/* Follows a read of a large file. */
void prefetch_note_read(struct engine *e, uint32_t node, uint64_t offset, uint64_t size);
bool prefetch_is_held_up_by_disk(const struct engine *e);
