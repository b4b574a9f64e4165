/* Private to this folder. A fetch is a run of an object's bytes in memory, for all the loads that want it.
 *
 *   load.c        cuts a load into parts, and gives each to the cache disk or to a fetch
 *   fetch.c       finds fetches, answers their loads, and holds those that the cache can't keep
 *   obtain.c      gets a fetch's bytes: from the cache disk, another mount, the source or a container
 *   transfer.c    reads them from the source, and asks again for a straggler
 *   decompress.c  gets them out of a stream
 *   store.c       puts them into the cache
 */
#pragma once

#include "engine/loader/loader.h"
#include "source/source.h"

struct loader {
	const struct context *c;
	struct residency *residency;
	struct objects *objects;
	const struct schedules *schedules;
	void (*transferred)(void *context, const struct transfer *transfer);
	void *context;
	struct loader_usage usage;

	/* load.c */
	struct list disk_queue;
	uint64_t rounding_credit;

	/* fetch.c */
	struct fetch *buckets[65536];
	struct list expected; /* held for a reader who is yet to come; oldest first */
	struct list consumed; /* held in case a reader wants more; least recently used first */
	uint32_t closed[32];  /* the small files that were closed last, in a ring */
	unsigned closings;

	/* transfer.c */
	uint64_t silent_since; /* the source has owed us an answer since then */
	uint64_t timed_out_at; /* 0 once it has answered again */
	struct list unhedged;  /* reads that could be asked for again; oldest first */
	struct loop_timer straggler_poll;
	uint64_t usual_time, usual_bytes, hedge_credit;
	uint64_t answered_up_to; /* the latest start of a read that has been answered */

	/* decompress.c */
	struct list decompressions;
	uint64_t collecting; /* fetches that are reading what has just been decompressed for them */

	/* store.c */
	struct list crowded_out; /* to be stored once an eviction has made their space */
	struct batch *batch;     /* that is being gathered, or NULL */
	struct loop_timer batch_due;
};

struct fetch {
	struct loader *loader;
	struct extent extent;
	struct index_node record;
	struct index_key key;
	uint8_t *data;          /* from bytes_new, or NULL so far; readers borrow it once it has arrived */
	enum presence presence; /* PRESENCE_NONE once it has ended, until its last holder lets go */

	/* What its loads ask, taken together. */
	bool urgent, durable, background, next_epoch;
	uint32_t mark;
	uint64_t deadline;

	bool produced; /* it took more than the cache disk */
	bool uncached;
	uint64_t reservation; /* of space in the cache */

	/* fetch.c */
	struct fetch *next; /* in its bucket */
	struct list link;   /* in one of the loader's lists, or a decompression's */
	struct list waiters;
	bool consumed;
	unsigned holders; /* LOAD_HOLD, and callers up the stack */
	unsigned expected;
	struct position position;
	uint64_t served;

	/* For the step under way. */
	struct loop_job job;
	struct loop_timer retry;
	struct attempt *attempt; /* at the source */
	struct load inner;
	bool was_read, asked_in_background, claimed, decompressed, ahead_of_eviction;
	unsigned attempts;
	char *why;
	uint8_t *encoded;
	struct object_place place;
	uint64_t since, took, waited;
	int status;
};

/* load.c. One of a load's parts is finished. */
void load_part_done(struct load *load, int status, const char *why);

/* With `in_blocks`, only one that begins and ends with a block. */
struct fetch *fetch_find(struct loader *l, uint32_t node, uint64_t offset, bool in_blocks);
/* The stretch of its segment around `offset`, which no such fetch holds, up to those on either side. */
struct extent fetch_gap(struct loader *l, uint32_t node, uint64_t offset, bool in_blocks);
/* Makes `part`, which lies within the fetch, a part of `load`. Its bytes go to `into`, unless that is NULL.
 */
void fetch_join(struct fetch *fetch, struct load *load, struct extent part, uint8_t *into);
/* Starts a fetch of `extent`, and joins it. */
void fetch_start(struct load *load, struct extent extent, struct extent part, uint8_t *into);
void fetch_set_presence(struct fetch *fetch, enum presence presence);
void fetch_set_uncached(struct fetch *fetch);
/* Answers the loads whose deadlines are at or before `due`; those that want it durable only if `settled`. */
void fetch_answer(struct fetch *fetch, int status, const char *why, bool settled, uint64_t due);
/* The deadline of the first load that still waits, or 0. */
uint64_t fetch_next_deadline(const struct fetch *fetch);
/* These answer every load. The first keeps the bytes in memory, and the second frees them. */
void fetch_hold(struct fetch *fetch);
void fetch_end(struct fetch *fetch, int status, const char *why);

void obtain(struct fetch *fetch);
void obtain_from_disk(struct fetch *fetch);
/* Runs a step on the pool, for the copy of the object that there is now. */
void obtain_work(struct fetch *fetch, void (*run)(struct loop_job *), void (*done)(struct loop_job *));
void obtain_unclaim(struct fetch *fetch);
/* Its bytes have come as they are stored, or have failed to. */
void obtain_arrived(struct fetch *fetch, int status, const char *why);
/* Whether this part of a file at the source is neither here nor coming, and would find no space in the cache.
 */
bool obtain_should_bypass(struct loader *l, struct extent extent);

/* The buffer that the source fills takes the place of `encoded`, if there is one, or else of `data`. */
void transfer_start(struct fetch *fetch, struct extent extent);
/* Someone now waits for it. */
void transfer_promote(struct fetch *fetch);
/* When a load that starts now gives up. */
uint64_t transfer_deadline(struct loader *l);

/* A stream can't be read by range: all of it is decoded into the cache, and then we look there again. */
void decompress(struct fetch *fetch);
void decompress_advance(struct loader *l);

/* The whole blocks within an extent, which are all that the cache can keep; and the blocks around it. */
struct extent blocks_within(const struct index_node *record, struct extent extent);
struct extent blocks_around(const struct index_node *record, struct extent extent);
/* Returns whether it has space in the cache now. */
bool store_reserve(struct fetch *fetch);
/* Its bytes have arrived. */
void store(struct fetch *fetch);
