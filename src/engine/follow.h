/* Where the readers are in their schedules, and so what to fetch next. No I/O.
 *
 * Each loader worker opens a batch in order, then jumps to another. So an open confirms a place when it
 * follows the same reader's last one, or lies close to the position; only confirmed opens move the position.
 * Three opens in a row that fit nowhere near are looked up in the whole schedule, which finds a resumed or
 * restarted job. A schedule's memory is its writer's, and may hold anything.
 */
#pragma once

#include "abi/index.h"
#include "abi/schedule.h"

#define FOLLOW_MAX_TRACKS 128
/* How far from the position, either way, a reader is looked for. */
#define FOLLOW_WINDOW 16384

/* One schedule, and our place in it. Places count entries. */
struct track {
	struct schedule *schedule; /* NULL: a free slot */
	uint64_t capacity;
	uint64_t serial; /* new with each schedule */
	uint64_t era;    /* new whenever earlier places lose their meaning */
	uint32_t folder;

	uint64_t published;
	uint64_t position;     /* just past the furthest confirmed open */
	uint64_t cursor;       /* the next entry to fetch */
	uint64_t lead_bytes;   /* of the entries from the position to the cursor */
	uint64_t earned_bytes; /* how long that may be, beyond a small start. The prefetcher adds to it too */
	uint64_t gap_end;      /* the cursor skipped entries before this */
	uint64_t epoch_start,
	    epoch_end; /* around the position; the end is `published` until a marker shows */
	uint32_t epoch;
	bool started, refilling, has_companions;
	uint64_t predicted, strayed, strays_in_a_row;
	uint64_t run;     /* grows with confirmed opens, and shrinks faster with strays */
	uint64_t *opened; /* a bit for each published entry */
	uint64_t opened_words;
};

struct reader_place {
	uint32_t id;
	uint32_t last[2]; /* the nodes it opened, latest first */
	int slot;
	uint64_t era, entry, caught_up;
	unsigned unconfirmed;
};

/* Zeroed is empty. */
struct follower {
	struct track tracks[FOLLOW_MAX_TRACKS];
	int slots; /* none at or above this is in use */
	uint64_t eras;
	uint64_t changes; /* grows when follow_each_use would give something new */
	uint64_t search_after;
	struct reader_place readers[1024];
};

/* Starts at the position that the schedule holds. The memory stays the caller's. */
void follow_add(struct follower *f, int slot, struct schedule *schedule, uint64_t capacity, uint32_t folder);
void follow_remove(struct follower *f, int slot);
/* Takes in what has been appended. */
void follow_update(struct follower *f, struct track *t);

struct follow_match {
	int slot;       /* -1 if the open fits no schedule */
	bool confirmed; /* else it is the first of a batch, or chance */
	/* Entries that this reader is about to open, and that the cursor skipped. */
	uint64_t catch_up_from, catch_up_to;
};

struct follow_match follow_open(struct follower *f, const struct index *index, uint32_t node, uint32_t reader,
                                uint64_t now);

struct follow_lead {
	uint64_t entries, bytes;
};

/* Where the cursor has to stop for now, bytes aside. */
uint64_t follow_limit(const struct track *t, struct follow_lead lead);
bool follow_wants_more(const struct track *t, struct follow_lead lead);
/* Moves the cursor past the next file to fetch, and returns that; INDEX_NONE if the lead is long enough. The
 * lead is topped up in bursts, since a request costs every process on its way less in company than alone. */
uint32_t follow_next(struct track *t, const struct index *index, struct follow_lead lead);
/* The file at a published place, or INDEX_NONE if there is none or it has been opened. */
uint32_t follow_file_at(const struct track *t, const struct index *index, uint64_t place);
/* Each file still to be opened in this epoch and the next. */
void follow_each_use(const struct track *t, const struct index *index,
                     void (*use)(void *context, uint32_t node), void *context);
