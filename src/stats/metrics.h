/* Where the time goes. The supervisor maps this before it starts a server, so counts survive a restart.
 *
 * Only the server's loop thread writes, with no lock; the preload library's opens reach it through the ring
 * in struct shared. Times are nanoseconds, and `now` is clock_now().
 */
#pragma once

#include "abi/object.h"
#include "base/buffer.h"
#include "base/error.h"
#include "stats/source.h"
#include "stats/tier.h"

#define METRICS_MAX_SCHEDULES 128

enum open_outcome {
	OPEN_HIT,  /* was ready */
	OPEN_LATE, /* was on its way */
	OPEN_MISS, /* nobody had asked */
};

enum metrics_stage {
	STAGE_QUEUE,       /* from entering a schedule's lead to being asked for */
	STAGE_SOURCE,      /* one read from the source */
	STAGE_CHECKSUM,    /* reading an entry back from the cache disk and verifying it */
	STAGE_CACHE_WRITE, /* from arrival to being on the cache disk, the wait for a thread included */
	STAGE_SERVE,       /* one open or read, from request to answer */
	STAGE_COUNT,
};

enum metrics_queue {
	QUEUE_WAITING,   /* scheduled, within the lead, not asked for yet */
	QUEUE_IN_FLIGHT, /* at the source */
	QUEUE_READY,     /* scheduled, here, not opened yet */
	QUEUE_COUNT,
};

/* What a blocked reader was waiting for. */
enum metrics_cause {
	CAUSE_SOURCE,
	CAUSE_DISK,     /* the cache disk: reading, verifying, or writes that held up fetching */
	CAUSE_FORESEEN, /* of a read: the source, for bytes that were scheduled or on their way */
};

/* How mdsfs run started the last job, so that no cure advises what is in use already. */
enum metrics_launch {
	LAUNCH_RUN = 1,
	LAUNCH_NO_HOOK = 2,
	LAUNCH_SEED_SAMPLES = 4,
};

/* The server keeps these up to date itself. */
struct metrics_values {
	char source_name[1024], mount_point[4096], io_engine[16], log_path[4096];
	uint64_t pid, restarts;
	uint64_t files, dataset_bytes;
	uint64_t listing_time;                  /* of the first; 0 if there was none, or after a refresh */
	uint32_t lowest_opened, highest_opened; /* nodes, which metrics_open keeps; 0 before the first */
	uint64_t cache_bytes, cache_limit, staged_bytes, depth, bandwidth_limit;
	/* About so many were fetched for schedules, and not read yet; the metrics set it. */
	uint64_t bytes_ahead;
	bool cache_full, offline;
	unsigned launch; /* enum metrics_launch; 0 if there has been none */
	/* Counts, which only grow. */
	uint64_t fetches, evictions, errors, damaged;
	uint64_t bytes_not_kept;  /* fetched when the cache had no space */
	uint64_t bytes_refetched; /* fetched again, after they had been used */
	uint64_t bytes_filled;    /* fetched by the background fill */
	struct source_stats source;
	struct tier_stats tier;
};

struct metrics_schedule {
	uint64_t serial; /* tells it from an earlier schedule in the same slot */
	char folder[256], publisher[64], origin[160];
	uint32_t rank, world_size, epoch;
	uint64_t position, length; /* in entries, over all its epochs */
	uint64_t epoch_position, epoch_length;
	uint64_t lead;      /* entries beyond the position that are here or on their way */
	uint64_t predicted; /* opens that came in its order */
	uint64_t strayed;   /* opens in its folder that came in no schedule's order */
};

struct metrics;

/* Shared with processes forked later. NULL if there is no memory. */
struct metrics *metrics_new(void);
void metrics_free(struct metrics *m);
struct metrics_values *metrics_values(struct metrics *m);

/* Each server calls these as it starts and ends. `trace_path` is --trace, or NULL. */
int metrics_start(struct metrics *m, const char *trace_path, struct error *error);
void metrics_stop(struct metrics *m);
/* Also logs the opens in this file, as stats/opens.h describes. Takes the descriptor over. */
void metrics_log_opens(struct metrics *m, int fd, const char *mount_point);

struct metrics_open {
	uint32_t reader; /* a process id, or a thread id from FUSE; 0 if unknown */
	uint32_t node;
	bool large;      /* it is fetched as it is read */
	bool incomplete; /* it is large, not all cached, and no schedule of ranges sees to that */
	enum open_outcome outcome;
	enum metrics_cause cause;
	int schedule;   /* the slot of the schedule that predicted it, or -1 */
	uint32_t epoch; /* that schedule's */
	uint64_t bytes; /* a small file's size, as the kernel may serve its reads; 0 if they are counted */
	uint64_t start, end;
};

void metrics_open(struct metrics *m, const struct metrics_open *open);
/* A read that reached the server. Its length is 0 if the bytes are counted otherwise: at a small file's open,
 * or as a scheduled range. If it waited for the source, the open of its file was no hit after all. */
void metrics_read(struct metrics *m, uint32_t reader, struct extent read, enum metrics_cause cause,
                  uint64_t start, uint64_t end);
/* Readers have consumed `count` ranges, of `bytes` in all, from the schedule in `slot`. */
void metrics_ranges(struct metrics *m, int slot, uint32_t epoch, uint64_t count, uint64_t bytes,
                    uint64_t now);
/* metrics_open and metrics_read record STAGE_SERVE themselves. */
void metrics_stage(struct metrics *m, enum metrics_stage stage, uint64_t duration);
/* Items entered and left a queue, which now holds `depth`. `full`: its producer has more, and must wait.
 * `empty`: its consumer wants more, and must wait. Either holds until the next call. */
void metrics_queue(struct metrics *m, enum metrics_queue queue, uint64_t puts, uint64_t gets, uint64_t depth,
                   bool empty, bool full, uint64_t now);
/* Call it when a schedule is published, and before each tick. NULL frees the slot. */
void metrics_schedule(struct metrics *m, int slot, const struct metrics_schedule *schedule);
void metrics_batches(struct metrics *m, uint32_t rank, uint64_t batches, uint64_t waited, uint64_t computed);
/* Called four times a second while anything happens, and before each request or xattr below. */
void metrics_tick(struct metrics *m, uint64_t now);

/* Whether metrics_trace would record anything, so that callers needn't build a path for nothing. */
bool metrics_tracing(const struct metrics *m);
/* `what` is "fetch" (with reader 0), "open" or "read". */
void metrics_trace(struct metrics *m, const char *what, const char *path, uint32_t reader, uint64_t bytes,
                   uint64_t start, uint64_t end);

/* All that has been recorded, for the server's own xattrs. */
const struct record *metrics_record(const struct metrics *m);
/* Answers CONTROL_METRICS, for the commands that show metrics. */
int metrics_request(struct metrics *m, uint64_t what, struct buffer *out);
