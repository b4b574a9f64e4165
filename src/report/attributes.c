#include "report/attributes.h"

#include <errno.h>
#include <string.h>

#include "report/figures.h"
#include "report/json.h"

int attributes_add_value(struct buffer *out, const struct record *record, const char *key)
{
	struct figures figures;
	struct figure_row row;

	if (strcmp(key, "stats") == 0) {
		json_add_stats(out, record, true);
		return 0;
	}
	figures_init(&figures, record);
	figures_row(&figures, figure_groups, 0, &row);
	for (const struct figure *figure = row.figures; figure < row.figures + row.count; figure++) {
		if (strcmp(figure->key, key) != 0)
			continue;
		if (figure->word)
			buffer_add_text(out, figure->word);
		else
			figures_add_number(out, figure->number);
		return 0;
	}
	return -ENODATA;
}

void attributes_add_names(struct buffer *out, const struct record *record)
{
	struct figures figures;
	struct figure_row row;

	figures_init(&figures, record);
	figures_row(&figures, figure_groups, 0, &row);
	buffer_printf(out, "user.mdsfs.stats%c", '\0');
	for (size_t i = 0; i < row.count; i++)
		buffer_printf(out, "user.mdsfs.%s%c", row.figures[i].key, '\0');
}
