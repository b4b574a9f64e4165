/* Parquet's two ways of packing a page's integers. Each is read a value at a time; damage, or reading past
 * the last value, fails `data`. */
#pragma once

#include "base/cursor.h"

/* Values of one width, packed from the lowest bit. */
struct parquet_bits {
	struct cursor bytes;
	unsigned held, count; /* the bits that are left of the last byte */
};

/* Runs of one value and of packed values: for levels and dictionary indices. Set the first two. */
struct parquet_runs {
	struct cursor data;
	unsigned width;

	uint64_t left, value;
	bool packed;
	struct parquet_bits bits;
};

uint64_t parquet_runs_next(struct parquet_runs *r);

/* Differences between neighbours, packed in blocks. */
struct parquet_deltas {
	struct cursor data;
	uint64_t left;

	uint64_t value, least, per_block, per_group, group_left;
	bool started;
	struct cursor widths;
	unsigned width;
	struct parquet_bits bits;
};

void parquet_deltas_open(struct parquet_deltas *d, struct cursor data);
uint64_t parquet_deltas_next(struct parquet_deltas *d);
/* What follows the last value. Failed if there are more than `max`. */
struct cursor parquet_deltas_end(struct parquet_deltas d, uint64_t max);
