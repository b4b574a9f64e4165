/* DELTA_BYTE_ARRAY, in which a value starts with some of the one before it, and so lies nowhere whole. The
 * page's members are ranges of its values joined end to end, which is what parquet_decode_prefixed gives. */
#pragma once

#include "archive/parquet/integers.h"
#include "archive/records.h"

struct parquet_prefixed {
	struct parquet_deltas prefixes, suffixes; /* their lengths */
	struct cursor bytes;                      /* fails on any damage */
	uint64_t length;                          /* of the latest value */
};

void parquet_prefixed_open(struct parquet_prefixed *p, struct cursor data, uint64_t max_values);
/* Moves on to the next value, and returns its suffix. */
struct cursor parquet_prefixed_next(struct parquet_prefixed *p);
/* The size of all the values, or UINT64_MAX if they are damaged or over `max`. `out`, if not NULL, gets them.
 */
uint64_t parquet_prefixed_join(struct parquet_prefixed p, uint8_t *out, uint64_t max);

/* Turns a page's extent into that of its joined values, which start `skipped` bytes into it. False if that is
 * too far to record. */
bool parquet_prefixed_describe(struct archive_extent *page, uint64_t skipped, uint64_t joined_size);
