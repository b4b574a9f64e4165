/* Everything that a mount has measured: the memory that its servers share, and what commands get a copy of.
 *
 * A server may be killed at any instruction, so there is no pointer here, every position is reduced to its
 * table's size where it is used, and the last byte of every string is never anything but NUL. A half-done
 * update leaves a count that is slightly off, and nothing worse.
 */
#pragma once

#include "base/clock.h"
#include "stats/histogram.h"
#include "stats/totals.h"

/* Of struct record, between a server and a command. */
#define RECORD_VERSION 3

#define RECORD_READERS 512
#define RECORD_RANKS 128
#define RECORD_EPOCHS 512
#define RECORD_POINTS 720

/* A longer pause between a reader's requests is a break in its work, not a part of it. */
#define RECORD_PAUSE (30 * SECOND)

/* A shorter wait for the cache disk is just reading. */
#define RECORD_SLOW_DISK MILLISECOND

/* What metrics_request takes. */
enum record_request {
	RECORD_GET = 1, /* a struct record */
	RECORD_RESET,   /* the same, and then the counts start again */
	RECORD_LAUNCH,  /* nothing: mdsfs run is about to start a job */
};

/* A RECORD_LAUNCH carries the job's enum metrics_launch this far up. */
#define RECORD_LAUNCH_SHIFT 8

/* What requests add to an epoch. */
struct record_work {
	uint64_t start;
	uint64_t outcomes[OPEN_MISS + 1], bytes_served, waited, elsewhere;
};

/* One process. Unused while `seen` is 0. */
struct record_reader {
	uint32_t pid, parent, thread; /* the thread that came last */
	char name[16];
	uint64_t samples, bytes, blocked, elsewhere, watched, busy;
	uint64_t seen;               /* when its last request was answered */
	struct record_work unplaced; /* its opens since the last one that a schedule predicted */
	uint64_t slice, in_slice;    /* see struct record_stalls */
	bool has_fetched;
	/* The last look at its use of the CPU. */
	uint64_t sampled, cpu_time, runnable_time;
	uint32_t sampled_thread;
};

struct record_schedule {
	struct metrics_schedule last;
	bool used, ended; /* an ended one stays until its slot is taken, for the summary of a finished job */
	uint64_t strays;  /* since the last tick */
	uint64_t epoch_row; /* 1 more than the row that its last open went to; 0 for none */
};

struct record_epoch {
	char folder[256];
	uint32_t number;
	struct record_work work;
	uint64_t end, ranges, bytes_fetched;
};

/* One training loop. Unused while `batches` is 0. */
struct record_rank {
	uint32_t rank;
	uint64_t batches, waited, computed;
	uint64_t reported, held_up; /* when it last did, and record_stalls.held_up then */
};

/* For stats/stalls.h. */
struct record_stalls {
	uint64_t slice, worst; /* when the slice began, and the longest that one reader has waited in it */
	uint64_t held_up;      /* the sum of those */
	uint64_t last;         /* when the last wait ended */
	uint64_t fetched_at, fetching; /* the same of those for the source, and totals.fetching then */
	uint64_t rested;               /* the link's idle time that no wait has been set against yet */
	struct {
		uint64_t waited, fetching, bytes_fetched;
	} ticked; /* the totals at the last tick */
};

struct record_queue {
	uint64_t depth, deepest, puts, gets;
	uint64_t times_empty, times_full, empty_time, full_time;
	uint64_t since; /* the times are counted up to here */
	bool empty, full;
};

struct record_point {
	struct totals total;
	uint64_t lead; /* the shortest of any schedule that had further to go */
	uint64_t cache_bytes;
};

/* All that a reset clears. */
struct record_counts {
	uint64_t began;    /* clock_now() at the mount or the last reset */
	int64_t began_utc; /* the same, in seconds since 1970 */
	struct totals total;
	struct record_stalls stalls;
	uint64_t most_hits; /* before any was taken back, because its reads waited */
	struct histogram stages[STAGE_COUNT];
	struct record_queue queues[QUEUE_COUNT];

	uint64_t readers_seen; /* when the table is full, the one that has been quiet longest makes way */
	struct record_reader readers[RECORD_READERS];
	struct record_rank ranks[RECORD_RANKS];

	uint64_t epoch_count;   /* row N is at N % RECORD_EPOCHS */
	uint64_t current_epoch; /* 1 more than the row of the last scheduled open; 0 for none */
	struct record_epoch epochs[RECORD_EPOCHS];

	/* When `points` is full, the interval doubles, and points that are closer than that go. */
	uint64_t point_count, point_interval;
	struct record_point points[RECORD_POINTS];
	struct record_point latest; /* at the last tick that found anything changed */
};

struct record {
	uint32_t version;
	uint64_t now; /* of the last tick */
	struct metrics_values values;
	struct totals taken; /* how much of the counts in `values` has been added to the totals */
	uint64_t trace_size; /* the bytes of the trace that are whole events */
	struct record_schedule schedules[METRICS_MAX_SCHEDULES];
	struct record_counts counts;
};

/* The rows from here up to epoch_count are still held. */
static inline uint64_t record_first_epoch(const struct record *r)
{
	return minus_u64(r->counts.epoch_count, RECORD_EPOCHS);
}

static inline uint64_t record_opens(const struct record_work *work)
{
	return work->outcomes[OPEN_HIT] + work->outcomes[OPEN_LATE] + work->outcomes[OPEN_MISS];
}

/* The share of the opens in its folder that came in its order, or in another schedule's. */
static inline double record_accuracy(const struct metrics_schedule *schedule)
{
	return totals_share(schedule->predicted, schedule->predicted + schedule->strayed);
}

/* These fill `out` and return how many there are. Readers that were active within `within` of the last tick,
 * the latest first; schedules by folder and rank, running ones first; training loops by rank. */
size_t record_readers(const struct record *r, uint64_t within,
                      const struct record_reader *out[RECORD_READERS]);
size_t record_schedules(const struct record *r, const struct record_schedule *out[METRICS_MAX_SCHEDULES]);
size_t record_ranks(const struct record *r, const struct record_rank *out[RECORD_RANKS]);

/* Adds the present to the history, if a point is due. Idle time takes no room there. */
void record_remember(struct record *r);
/* The totals at `time` since the counts began, or rather at the last point that is no later. */
struct record_point record_point_at(const struct record *r, uint64_t time);
