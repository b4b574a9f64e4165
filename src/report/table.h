/* The tables that people read, apart from how a terminal or a page draws them. */
#pragma once

#include "base/units.h"
#include "stats/record.h"

#define TABLE_MAX_COLUMNS 10

enum table_column {
	COLUMN_NAME,   /* aligned left */
	COLUMN_NUMBER, /* aligned right */
	COLUMN_GAIN,   /* a share, drawn with a bar where there is room; more is better */
	COLUMN_LOSS,   /* the same, but less is better */
};

struct table_heading {
	const char *text;
	enum table_column kind;
};

struct table_cell {
	char text[256]; /* not escaped yet */
	double share;
};

/* The columns that matter least come last, so that a narrow window can leave them out. */
struct table {
	const struct table_heading *headings;
	size_t columns;
	struct buffer cells;
};

static inline size_t table_rows(const struct table *table)
{
	return table->cells.size / sizeof(struct table_cell) / table->columns;
}

static inline const struct table_cell *table_cell(const struct table *table, size_t row, size_t column)
{
	return (const struct table_cell *)table->cells.data + row * table->columns + column;
}

void table_free(struct table *table);
#define AUTO_TABLE __attribute__((cleanup(table_free)))

struct table table_of_schedules(const struct record *r);
struct table table_of_ranks(const struct record *r);
struct table table_of_epochs(const struct record *r, size_t limit); /* the last `limit` */
struct table table_of_stages(const struct record *r);
struct table table_of_queues(const struct record *r);
/* The `limit` latest of those active `within` of now. Given `earlier`, rates and shares cover the time since.
 */
struct table table_of_readers(const struct record *r, const struct record *earlier, uint64_t within,
                              size_t limit);

enum unit {
	UNIT_COUNT,
	UNIT_BYTES,
	UNIT_SHARE,
};

struct units_text table_value(enum unit unit, double value);
/* "98.5%": never 0% or 100% unless it is exactly that. */
struct units_text table_percent(double share);
/* "12.0 MiB used, 30.0 MiB fetched (2.50x)" */
void table_add_use(struct buffer *out, const struct totals *totals);
/* "10.2 ms round trip, 95.1 MiB/s, 4 connections" */
void table_add_link(struct buffer *out, const struct record *r, const struct totals *totals);
/* The bytes and waits of the shared tier, beside those of the source. */
void table_add_tier(struct buffer *out, const struct record *r);
