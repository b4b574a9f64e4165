/* Which segment holds which piece, in under 20 bytes of memory a piece. No operation takes long, however
 * many pieces there are. */
#pragma once

#include "source/tier/segment.h"

/* Segments are numbered from 0, and a number is used once. */
#define CATALOG_MAX_SEGMENTS (UINT32_C(1) << 22)

struct catalog;

struct catalog *catalog_new(void);
void catalog_free(struct catalog *catalog); /* takes NULL */
void catalog_add(struct catalog *catalog, uint32_t segment, const struct segment_piece *piece);
/* Forgets a segment's pieces. */
void catalog_drop(struct catalog *catalog, uint32_t segment);

struct catalog_match {
	bool found;
	uint64_t length; /* of the start of the range that is all in `piece`, or else in no piece */
	uint32_t segment;
	struct segment_piece piece;
};

/* Looks for the start of a range of a file. `length` is above 0, and stays within one window. */
struct catalog_match catalog_find(const struct catalog *catalog, struct segment_key key,
                                  struct segment_span range);
