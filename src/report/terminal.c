#include "report/terminal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "report/escape.h"

#define GAP 2
#define MAX_NAME 40
#define BAR_WIDTH 12
#define BARS_FROM_WIDTH 76

bool terminal_wants_colour(void)
{
	const char *no_colour = getenv("NO_COLOR"), *term = getenv("TERM");

	return !(no_colour && *no_colour) && !(term && strcmp(term, "dumb") == 0);
}

/* How many bytes of `text` fit in `*width` columns, which becomes the number that they take. */
static size_t fit(const char *text, size_t *width)
{
	size_t used = 0, columns = 0, size = strlen(text);

	while (used < size) {
		size_t length = 1;
		wchar_t wide;

		while ((text[used + length] & 0xc0) == 0x80)
			length++;
		int cells =
		    mbrtowc(&wide, text + used, length, &(mbstate_t){0}) == length ? wcwidth(wide) : 1;

		if (columns + (size_t)abs(cells) > *width)
			break;
		columns += (size_t)abs(cells);
		used += length;
	}
	*width = columns;
	return used;
}

/* `text` is safe already. */
static void put(struct terminal *t, enum ink ink, const char *text)
{
	static const char *const codes[] = {
	    [INK_STRONG] = "1", [INK_FAINT] = "2", [INK_GOOD] = "32",
	    [INK_BAD] = "33",   [INK_BLUE] = "36", [INK_VIOLET] = "35",
	};
	size_t width = t->width - t->column, length = fit(text, &width);

	if (t->row >= t->height || length == 0)
		return;
	if (t->colour && ink != INK_PLAIN)
		buffer_printf(t->out, "\033[%sm%.*s\033[m", codes[ink], (int)length, text);
	else
		buffer_add(t->out, text, length);
	t->column += width;
}

void terminal_print(struct terminal *t, enum ink ink, const char *format, ...)
{
	AUTO_BUFFER struct buffer safe = {0};
	char text[8192];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	escape_add(&safe, ESCAPE_TERMINAL, text, SIZE_MAX);
	put(t, ink, safe.data);
}

void terminal_pad_to(struct terminal *t, size_t column)
{
	if (column > t->column)
		terminal_print(t, INK_PLAIN, "%*s", (int)(column - t->column), "");
}

void terminal_end_line(struct terminal *t)
{
	/* In the last column, erasing would take the last character with it. */
	if (t->live && t->row < t->height && t->column < t->width)
		buffer_add_text(t->out, "\033[K");
	if (t->row + t->live < t->height)
		buffer_add_text(t->out, "\n");
	t->row++;
	t->column = 0;
}

void terminal_wrap(struct terminal *t, enum ink ink, size_t indent, const char *text)
{
	while (*text) {
		size_t length = strlen(text), room = t->width - t->column;

		if (length > room) {
			const char *space = memrchr(text, ' ', room + 1);

			length = space ? (size_t)(space - text) : t->column > indent ? 0 : strcspn(text, " ");
		}
		terminal_print(t, ink, "%.*s", (int)length, text);
		text += length + strspn(text + length, " ");
		if (*text) {
			terminal_end_line(t);
			if (t->row >= t->height)
				return;
			terminal_pad_to(t, indent);
		}
	}
}

static void repeat(struct terminal *t, enum ink ink, const char *symbol, size_t count)
{
	AUTO_BUFFER struct buffer run = {0};

	for (size_t i = 0; i < count; i++)
		buffer_add_text(&run, symbol);
	if (count)
		put(t, ink, run.data);
}

void terminal_bar(struct terminal *t, enum ink ink, double share, size_t width)
{
	size_t filled = min_u64((size_t)(share * (double)width + 0.5), width);

	repeat(t, ink, t->unicode ? "━" : "#", filled);
	repeat(t, INK_FAINT, t->unicode ? "─" : ".", width - filled);
}

void terminal_spark(struct terminal *t, enum ink ink, const double *values, size_t count, double top)
{
	/* No full block: it would touch the line above. */
	static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇"};
	static const char *const marks[] = {" ", "_", ".", "-", "=", "+", "*", "#"};
	AUTO_BUFFER struct buffer line = {0};

	for (size_t i = 0; i < count; i++) {
		size_t level = values[i] > 0 ? clamp_u64((size_t)(values[i] / top * 7 + 0.5), 1, 7) : 0;

		buffer_add_text(&line, t->unicode ? blocks[level] : marks[level]);
	}
	if (count)
		put(t, ink, line.data);
}

/* Leaves the safe form of `text` in `out`, and returns its width. */
static size_t measure(struct buffer *out, const char *text)
{
	size_t width = SIZE_MAX;

	buffer_cut(out, 0);
	escape_add(out, ESCAPE_TERMINAL, text, MAX_NAME);
	fit(out->data, &width);
	return width;
}

struct layout {
	size_t columns;
	size_t starts[TABLE_MAX_COLUMNS], widths[TABLE_MAX_COLUMNS], bars[TABLE_MAX_COLUMNS];
};

static struct layout lay_out(const struct terminal *t, const struct table *table, size_t rows)
{
	AUTO_BUFFER struct buffer safe = {0};
	struct layout layout = {0};

	for (size_t column = 0, start = 0; column < table->columns; column++) {
		const struct table_heading *heading = &table->headings[column];
		size_t width = strlen(heading->text);
		bool bar = heading->kind >= COLUMN_GAIN && t->live && t->width >= BARS_FROM_WIDTH;

		for (size_t row = 0; row < rows; row++)
			width = max_u64(width, measure(&safe, table_cell(table, row, column)->text));
		if (bar)
			width = max_u64(width, strlen("99.9%"));
		/* Half a name says something; half a number misleads. */
		if (start + (heading->kind == COLUMN_NAME ? strlen(heading->text) : width) > t->width)
			break;
		layout.starts[column] = start;
		layout.widths[column] = width;
		layout.bars[column] = bar && start + width + 1 + BAR_WIDTH <= t->width ? BAR_WIDTH : 0;
		layout.columns++;
		start += width + (layout.bars[column] ? 1 + BAR_WIDTH : 0) + GAP;
	}
	return layout;
}

/* The headings if `cells` is NULL. */
static void draw_row(struct terminal *t, const struct table *table, const struct layout *layout,
                     const struct table_cell *cells)
{
	AUTO_BUFFER struct buffer safe = {0};

	for (size_t column = 0; column < layout->columns; column++) {
		enum table_column kind = table->headings[column].kind;
		size_t width = measure(&safe, cells ? cells[column].text : table->headings[column].text);

		terminal_pad_to(t, layout->starts[column] +
		                       (kind == COLUMN_NAME ? 0 : layout->widths[column] - width));
		put(t, cells ? INK_PLAIN : INK_STRONG, safe.data);
		if (cells && layout->bars[column]) {
			put(t, INK_PLAIN, " ");
			terminal_bar(t, kind == COLUMN_LOSS ? INK_BAD : INK_BLUE, cells[column].share,
			             layout->bars[column]);
		}
	}
	terminal_end_line(t);
}

void terminal_table(struct terminal *t, const struct table *table, size_t lines)
{
	size_t all = table_rows(table), rows = all < lines ? all : minus_u64(lines, 2);

	if (rows == 0)
		return;
	struct layout layout = lay_out(t, table, rows);

	terminal_end_line(t);
	draw_row(t, table, &layout, NULL);
	for (size_t row = 0; row < rows; row++)
		draw_row(t, table, &layout, table_cell(table, row, 0));
	if (rows < all) {
		terminal_print(t, INK_FAINT, "and %zu more", all - rows);
		terminal_end_line(t);
	}
}
