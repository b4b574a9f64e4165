/* Fetching many files into the cache: for `mdsfs warm`, and to fill it in the background once reads look like
 * a pass over the data. Neighbours in an archive are fetched together. For the loop's thread. */
#pragma once

#include "abi/walk.h"
#include "base/list.h"
#include "engine/object.h"

struct engine;

/* Turns a sequence of files into pieces to fetch. */
struct sweep {
	struct extent rest; /* taken from the sequence, and not asked for yet */
	uint64_t files;     /* that end in `rest` */
	uint32_t peeked;    /* 0: none */
};

enum fill_phase {
	FILL_WAITING,
	FILL_MEASURING, /* whether the folder fits */
	FILL_FETCHING,
	FILL_DONE,
};

struct fill {
	enum fill_phase phase;
	uint32_t folder;
	bool in_use; /* rather than reached by going up from a folder that is */
	struct walk walk;
	struct sweep sweep;
	uint64_t missing;
	/* The folder that holds all of the latest opens. */
	uint32_t recent_folder, recent_opens, recent_misses;
};

void fill_note_open(struct engine *e, uint32_t node, bool cached);
/* After a refresh. */
void fill_restart(struct engine *e);

/* Each does a bounded amount of work, and returns false if there is none to do for now. */
bool fill_step(struct engine *e);
bool warm_step(struct engine *e);
/* Tells each warm's client how far it is, and ends those that are done. */
void warm_report(struct engine *e, bool progress_too);
