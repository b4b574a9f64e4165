/* Finding the image and label columns in a Parquet file's schema. */
#pragma once

#include "archive/parquet/column.h"
#include "archive/parquet/thrift.h"

struct parquet_schema {
	struct parquet_column image, label;
	bool has_label;
};

/* `elements` is the footer's list. Fails, naming the columns that there are, if the two aren't usable. */
int parquet_read_schema(struct archive_scan *scan, const struct thrift_value *elements,
                        struct parquet_schema *schema);
