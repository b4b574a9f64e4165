/* Lines of text that fit a window, in colour and with block characters where the terminal has them. */
#pragma once

#include "report/table.h"

enum ink {
	INK_PLAIN,
	INK_STRONG,
	INK_FAINT,
	INK_GOOD,
	INK_BAD,
	INK_BLUE,
	INK_VIOLET,
};

/* Set the first five; the rest starts zeroed. */
struct terminal {
	struct buffer *out;
	size_t width, height; /* what doesn't fit is left out; SIZE_MAX for no limit */
	bool colour, unicode;
	bool live; /* each line erases what was there, and the last one has no newline */
	size_t row, column;
};

/* Whether NO_COLOR and TERM allow colour on a terminal. */
bool terminal_wants_colour(void);

/* Escapes the result, so names may be arguments. */
void terminal_print(struct terminal *t, enum ink ink, const char *format, ...) PRINTF_LIKE(3, 4);
/* Breaks lines between words, and starts each new one at column `indent`. */
void terminal_wrap(struct terminal *t, enum ink ink, size_t indent, const char *text);
void terminal_pad_to(struct terminal *t, size_t column);
void terminal_end_line(struct terminal *t);

void terminal_bar(struct terminal *t, enum ink ink, double share, size_t width);
/* One column for each value, from 0 to `top`. */
void terminal_spark(struct terminal *t, enum ink ink, const double *values, size_t count, double top);
/* A blank line, then as much of the table as fits in `lines` more. Nothing for an empty one. */
void terminal_table(struct terminal *t, const struct table *table, size_t lines);
