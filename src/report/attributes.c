#include "report/attributes.h"

#include <errno.h>
#include <string.h>

#include "report/figures.h"
#include "report/json.h"

int attributes_add_value(struct buffer *out, const struct record *record, const char *key)
{
	struct figures figures;

	if (strcmp(key, "stats") == 0) {
		json_add_stats(out, record, true);
		return 0;
	}
	figures_init(&figures, record);
	for (size_t i = 0; i < figures.top.count; i++) {
		const struct figure *figure = &figures.top.figures[i];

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

	figures_init(&figures, record);
	buffer_printf(out, "user.mdsfs.stats%c", '\0');
	for (size_t i = 0; i < figures.top.count; i++)
		buffer_printf(out, "user.mdsfs.%s%c", figures.top.figures[i].key, '\0');
}
