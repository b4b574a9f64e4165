/* Finding the image and label columns in a Parquet file's schema. */
#pragma once

#include "archive/parquet/column.h"
#include "archive/parquet/thrift.h"

struct parquet_schema {
	struct parquet_column image, label;
	bool has_label;
	bool is_guess; /* the image column has another name, but is the only one of bytes */
};

/* `elements` is the footer's list. Fails, naming the columns that there are, if the two aren't usable; with
 * ARCHIVE_DECLINED if it is a table with no column of bytes at all. */
int parquet_read_schema(struct archive_scan *scan, const struct thrift_value *elements,
                        struct parquet_schema *schema);
