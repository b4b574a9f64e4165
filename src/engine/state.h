/* The engine's state, for its own files. Each member belongs to the module whose header declares its type. */
#pragma once

#include "base/clock.h"
#include "engine/depth.h"
#include "engine/engine.h"
#include "engine/fetch.h"
#include "engine/keep.h"
#include "engine/pagecache.h"
#include "engine/prefetch.h"
#include "engine/room.h"
#include "engine/serve.h"
#include "engine/sweep.h"

struct engine {
	struct engine_config config;
	struct metrics_values *values;
	struct index index;
	int index_fd;
	bool closing;

	struct objects objects;
	struct fetches fetches;
	struct room room;
	struct keep keep;
	struct depth depth;
	struct follower follower;
	struct prefetch prefetch;
	struct pagecache pagecache;
	struct fill fill;
	struct list warms;
	struct descriptors descriptors;

	/* range.c */
	struct list disk_queue;
	unsigned disk_reads;

	/* schedules.c */
	int32_t owners[FOLLOW_MAX_TRACKS];

	/* engine.c */
	struct loop_timer tick, ring_timer;
	uint64_t active_at, ring_active_at, ring_stuck_since;
	uint64_t log_period_end, log_lines;
	bool active, ticking;
};

/* Keeps the housekeeping timer running for a while. */
void engine_note_activity(struct engine *e);
/* Logs a line about a file, unless there have been too many lately. */
void engine_log(struct engine *e, uint32_t node, const char *what);
void engine_trace(struct engine *e, const char *what, uint32_t node, uint32_t reader, uint64_t bytes,
                  uint64_t start, uint64_t end);
/* Takes in the opens that the preload library noted. */
void engine_drain_ring(struct engine *e);

/* Drops schedules whose owners have ended, and reports the rest to the metrics. */
void schedules_check(struct engine *e);
void schedules_free(struct engine *e);
