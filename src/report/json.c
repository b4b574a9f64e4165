#include "report/json.h"

#include "report/escape.h"
#include "report/figures.h"

#define LONGEST_WORD (2 * KIB)

static void add_members(struct buffer *out, const struct figure *figures, size_t count)
{
	for (const struct figure *figure = figures; figure < figures + count; figure++) {
		buffer_printf(out, "%s\"%s\":", figure == figures ? "" : ",", figure->key);
		if (figure->word) {
			buffer_add_text(out, "\"");
			escape_add(out, ESCAPE_JSON, figure->word, LONGEST_WORD);
			buffer_add_text(out, "\"");
		} else {
			figures_add_number(out, figure->number);
		}
	}
}

static void add_object(struct buffer *out, const struct figure *figures, size_t count)
{
	buffer_add_text(out, "{");
	add_members(out, figures, count);
	buffer_add_text(out, "}");
}

static void add_map(struct buffer *out, const struct figures *figures, const struct figure_table *table)
{
	struct figure_row row;

	buffer_add_text(out, "{");
	for (size_t i = 0; figures_row(figures, table, i, &row); i++) {
		buffer_printf(out, "%s\"%s\":", i ? "," : "", row.figures[0].word);
		add_object(out, row.figures + 1, row.count - 1);
	}
	buffer_add_text(out, "}");
}

/* Returns how many rows didn't fit. */
static size_t add_list(struct buffer *out, const struct figures *figures, const struct figure_table *table,
                       size_t budget)
{
	struct figure_row row;
	size_t start = out->size, omitted = 0;

	buffer_add_text(out, "[");
	for (size_t i = 0; figures_row(figures, table, i, &row); i++) {
		size_t before = out->size;

		if (!omitted) {
			buffer_add_text(out, i ? "," : "");
			add_object(out, row.figures, row.count);
		}
		if (omitted || out->size - start > budget) {
			buffer_cut(out, before);
			omitted++;
		}
	}
	buffer_add_text(out, "]");
	return omitted;
}

void json_add_stats(struct buffer *out, const struct record *record, bool bounded)
{
	struct figures figures;
	struct figure_row row, omitted = {0};

	figures_init(&figures, record);
	figures_row(&figures, figure_tables, 0, &row);
	buffer_add_text(out, "{");
	add_members(out, row.figures, row.count);
	for (const struct figure_table *table = figure_tables + 1; table->key; table++) {
		buffer_printf(out, ",\"%s\":", table->key);
		if (table->shape == SHAPE_LIST)
			omitted.figures[omitted.count++] = (struct figure){
			    .key = table->key,
			    .number =
			        (double)add_list(out, &figures, table, bounded ? table->budget : SIZE_MAX),
			};
		else if (table->shape == SHAPE_MAP)
			add_map(out, &figures, table);
		else if (figures_row(&figures, table, 0, &row))
			add_object(out, row.figures, row.count);
	}
	buffer_add_text(out, ",\"omitted\":");
	add_object(out, omitted.figures, omitted.count);
	buffer_add_text(out, "}");
}
