/* Reading the cells of one column in one row group. */
#pragma once

#include "archive/records.h"

struct parquet_column {
	char name[256]; /* with dots, if it is inside a struct */
	size_t number;  /* among the schema's leaves */
	int64_t type, fixed_size;
	unsigned max_definition, max_repetition;
	unsigned item_definition; /* below this level, a list is empty or null */
	bool is_text;             /* or of any other declared type, such as JSON or a decimal */
	bool is_unsigned;
	bool is_served; /* its cells become files, so its compressed pages are declared to the scan */
};

struct parquet_chunk {
	const struct parquet_column *column;
	uint64_t offset, length, values;
	int64_t compression;
};

struct parquet_cell {
	bool starts_row;
	bool is_no_item; /* it stands for a list that has none */
	bool is_null;
	int64_t number;      /* of an integer */
	struct cursor bytes; /* of a byte array; valid during the callback */
	uint32_t unit;       /* where those bytes are, as in archive_extent */
	uint64_t offset;
};

/* A result other than 0 ends the reading. */
typedef int parquet_visitor(void *context, const struct parquet_cell *cell);

/* Calls `visit` for each of the chunk's values in order, or fails. */
int parquet_read_chunk(struct archive_scan *scan, const struct parquet_chunk *chunk, parquet_visitor *visit,
                       void *context);

/* A few bytes can claim any number of equal rows. More than this, in a file or a dictionary, is a size bomb.
 */
static inline uint64_t parquet_max_rows(const struct archive_scan *scan)
{
	return scan->reader->size + (1U << 20);
}
