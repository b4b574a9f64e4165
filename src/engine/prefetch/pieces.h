/* Turns a sequence of files into pieces to fetch. Neighbours in an archive are fetched together. No I/O. */
#pragma once

#include "abi/object.h"

/* Zeroed is empty. */
struct pieces {
	struct extent rest; /* taken from the sequence, and not given out yet */
	uint64_t files;     /* that end in `rest` */
	uint32_t peeked;    /* 0: none */
};

/* Gives the next piece, of a segment at most, and the number of files that end in it. `next` gives the files,
 * and then INDEX_NONE. False at the end. */
bool pieces_next(struct pieces *p, const struct index *index, uint32_t (*next)(void *context), void *context,
                 struct extent *piece, uint64_t *files);
