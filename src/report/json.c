#include "report/json.h"

#include <math.h>

#include "base/json.h"
#include "report/figures.h"

#define MAX_WORD (2 * KIB)
/* For "omitted" and the lists' keys. */
#define ENDING_SIZE 256

static json_t *value_of(const struct figure *figure)
{
	double number = figure->number;

	if (figure->word)
		return json_from_name(figure->word, MAX_WORD);
	if (number == floor(number) && number < 0x1p63)
		return json_integer((json_int_t)number);
	return json_real(round(number * 1e6) / 1e6);
}

static json_t *object_of(const struct figure_row *row, size_t first)
{
	json_t *object = json_object();

	for (size_t i = first; i < row->count; i++)
		json_object_set_new(object, row->figures[i].key, value_of(&row->figures[i]));
	return object;
}

static size_t size_of(const json_t *value)
{
	AUTO_BUFFER struct buffer text = {0};

	json_add(&text, value);
	return text.size;
}

/* Rows that don't fit in `budget` bytes are only counted. */
static json_t *list_of(const struct figures *figures, const struct figure_group *group, size_t budget,
                       json_t *omitted)
{
	json_t *list = json_array();
	struct figure_row row;
	size_t count = 0;

	for (size_t size = 0; figures_row(figures, group, count, &row); count++) {
		json_auto_t *object = size <= budget ? object_of(&row, 0) : NULL;

		if (object && (size += size_of(object) + 1) <= budget)
			json_array_append(list, object);
	}
	json_object_set_new(omitted, group->key, json_integer((json_int_t)(count - json_array_size(list))));
	return list;
}

static json_t *group_of(const struct figures *figures, const struct figure_group *group)
{
	struct figure_row row;

	if (group->shape == SHAPE_OBJECT && figures_row(figures, group, 0, &row))
		return object_of(&row, 0);
	json_t *map = json_object();

	for (size_t i = 0; figures_row(figures, group, i, &row); i++)
		json_object_set_new(map, row.figures[0].word, object_of(&row, 1));
	return map;
}

void json_add_stats(struct buffer *out, const struct record *record, bool bounded)
{
	struct figures figures;

	figures_init(&figures, record);
	json_auto_t *stats = group_of(&figures, figure_groups);
	json_t *omitted = json_object();

	for (const struct figure_group *group = figure_groups + 1; group->key; group++) {
		size_t left = minus_u64(JSON_XATTR_LIMIT - ENDING_SIZE, size_of(stats));
		size_t budget = bounded ? min_u64(group->budget, left) : SIZE_MAX;

		json_object_set_new(stats, group->key,
		                    group->shape == SHAPE_LIST ? list_of(&figures, group, budget, omitted)
		                                               : group_of(&figures, group));
	}
	json_object_set_new(stats, "omitted", omitted);
	json_add(out, stats);
}
