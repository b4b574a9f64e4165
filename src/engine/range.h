/* Getting a range of a file, from wherever each part of it is: the cache disk, memory, a fetch that is under
 * way, or a new one. For the loop's thread. */
#pragma once

#include "engine/object.h"
#include "source/source.h"
#include "stats/metrics.h"

struct engine;

/* What a range means for bytes that are held in memory because the cache can't keep them. */
enum range_claim {
	CLAIM_NONE,
	CLAIM_EXPECT,     /* one more reader will come for them */
	CLAIM_EXPECT_NEW, /* the same, unless one is expected already */
	CLAIM_USE,        /* one of those readers has come */
};

/* The schedule entry that something was fetched for. */
struct origin {
	uint64_t era; /* 0: none */
	uint64_t place;
	int slot;
};

struct range {
	/* The caller sets these, and zeroes the rest. */
	struct engine *engine;
	struct extent extent; /* of any file or object, within its size */
	uint8_t *data;        /* receives the bytes; NULL to have them ready only */
	bool urgent;
	bool durable;  /* done only once they are in the cache; -ENOSPC if they can't be */
	uint32_t mark; /* if not 0, make room for them as keep_any_victim allows */
	enum range_claim claim;
	struct origin origin;
	uint64_t deadline;
	void (*done)(struct range *range); /* may run inside range_start */

	/* Results. */
	int status;
	char *why; /* the cause of a failure, for the caller to free */
	enum open_outcome outcome;
	enum metrics_cause cause;

	unsigned parts;
};

void range_start(struct range *range);
/* Starts a range that nobody waits for. */
void range_prefetch(struct engine *e, struct extent extent, enum range_claim claim, struct origin origin);

/* For whoever was given a part of a range: that part is finished. */
void range_part_done(struct range *range, int status, const char *why);
