/* The tables that people read, apart from how a terminal or a page draws them. */
#pragma once

#include "base/units.h"
#include "stats/record.h"

#define SHEET_MAX_COLUMNS 10

enum sheet_column {
	COLUMN_NAME,   /* aligned left */
	COLUMN_NUMBER, /* aligned right */
	COLUMN_GAIN,   /* a share, drawn with a bar where there is room; more is better */
	COLUMN_LOSS,   /* the same, but less is better */
};

struct sheet_heading {
	const char *text;
	enum sheet_column kind;
};

struct sheet_cell {
	char text[256]; /* not escaped yet */
	double share;
};

/* The columns that matter least come last, so that a narrow window can leave them out. */
struct sheet {
	const struct sheet_heading *headings;
	size_t columns;
	struct buffer cells;
};

static inline size_t sheet_rows(const struct sheet *sheet)
{
	return sheet->cells.size / sizeof(struct sheet_cell) / sheet->columns;
}

static inline const struct sheet_cell *sheet_cell(const struct sheet *sheet, size_t row, size_t column)
{
	return (const struct sheet_cell *)sheet->cells.data + row * sheet->columns + column;
}

void sheet_free(struct sheet *sheet);
#define AUTO_SHEET __attribute__((cleanup(sheet_free)))

struct sheet sheet_of_schedules(const struct record *r);
struct sheet sheet_of_ranks(const struct record *r);
struct sheet sheet_of_epochs(const struct record *r, size_t most); /* the last `most` */
struct sheet sheet_of_stages(const struct record *r);
struct sheet sheet_of_queues(const struct record *r);
/* The `most` latest of those active `within` of now. Given `earlier`, rates and shares cover the time since.
 */
struct sheet sheet_of_readers(const struct record *r, const struct record *earlier, uint64_t within,
                              size_t most);

/* "98.5%": never 0% or 100% unless it is exactly that. */
struct units_text sheet_percent(double share);
/* "10.2 ms round trip, 95.1 MiB/s, 4 connections" */
void sheet_add_link(struct buffer *out, const struct record *r, const struct tally *tally);
