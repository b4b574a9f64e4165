/* How bytes get here, once: from the cache disk, from memory, from a fetch that is under way, or by a new
 * one. What the cache can't keep is held in memory for its readers. */
#pragma once

#include "base/buffer.h"
#include "engine/residency/residency.h"

/* A fetch of a sparse object stays within one of these. */
#define LOADER_SEGMENT MIB

struct loader;

/* What a load means for bytes that are held in memory. */
enum load_intent {
	LOAD_PASSING,
	LOAD_EXPECT,     /* one more reader will come for them */
	LOAD_EXPECT_NEW, /* the same, unless one is expected already */
	LOAD_USE,        /* one of those readers has come */
	LOAD_HOLD,       /* they stay until loader_release */
};

/* Getting one range of a file. */
struct load {
	/* The caller sets these, and zeroes the rest. */
	struct extent extent; /* of any file or object, within its size */
	uint8_t *data;        /* receives the bytes; NULL to have them ready only */
	enum load_intent intent;
	struct position position; /* the schedule's entry that it is for */
	bool urgent;
	bool exact;      /* the bytes around it may never be read, so it isn't rounded out to blocks */
	bool durable;    /* done only once it is in the cache; -ENOSPC if it can't be */
	bool background; /* as in struct source_read; -EAGAIN if it was refused */
	bool next_epoch;
	bool borrows;  /* if one fetch holds all of it, that lends its bytes, and `data` gets none */
	uint32_t mark; /* for residency_make_space */
	void (*done)(struct load *load); /* may run inside loader_start */

	/* Results. */
	int status;
	char *why; /* the cause of a failure, for the caller to free */
	enum open_outcome outcome;
	const uint8_t *lent; /* or NULL */
	uint8_t *lender;     /* what `lent` lies in, for the caller to give to bytes_release */

	struct loader *loader;
	uint64_t deadline;
	unsigned parts;
	struct buffer held;
};

/* A read from the source that succeeded. */
struct transfer {
	uint64_t bytes, start, end;
	bool alone;  /* nothing else was in flight when it started */
	bool urgent; /* it may have overtaken a queue */
};

struct loader *loader_new(const struct context *c, struct residency *residency,
                          const struct schedules *schedules,
                          void (*transferred)(void *context, const struct transfer *transfer), void *context);
/* Once the source is closed, nothing is running or storing, and every LOAD_HOLD is released. */
void loader_free(struct loader *l);

void loader_start(struct loader *l, struct load *load);
/* Starts a copy of `load`, which nobody waits for. */
void loader_prefetch(struct loader *l, struct load load);
/* Ends a LOAD_HOLD that is done. */
void loader_release(struct load *load);

enum presence {
	PRESENCE_NONE,
	PRESENCE_COMING,
	PRESENCE_STORING,
	PRESENCE_HELD,
};

/* Whether this byte is in memory, or on its way there. */
enum presence loader_presence(struct loader *l, uint32_t node, uint64_t offset);
/* How many bytes of an object, from the extent's start on, are cached, in memory or on their way. */
uint64_t loader_at_hand(struct loader *l, struct extent extent);

struct loader_usage {
	uint64_t fetches;                /* in memory, at any stage */
	uint64_t running, running_bytes; /* not arrived yet */
	uint64_t waiting;                /* urgent loads */
	uint64_t at_source, finished_at_source;
	uint64_t storing, storing_bytes;
	uint64_t uncached_bytes; /* running or held, with no place in the cache */
	uint64_t consumed_bytes; /* of those, held only in case a reader wants more */
	uint64_t disk_reads, decompressions;
};

const struct loader_usage *loader_usage(const struct loader *l);

/* Call when an eviction may have ended: whatever was waiting for its space goes on. */
void loader_resume(struct loader *l);
/* Frees what is held of this file, unless another reader is expected. A small one stays until some more have
 * been closed, since one library often checks a file just before another decodes it. */
void loader_note_close(struct loader *l, uint32_t node);
/* Frees what is held for readers who won't come. What was read ahead stays while it is `awaited`. */
void loader_expire(struct loader *l, uint64_t now, bool (*awaited)(void *context, struct extent held),
                   void *context);
