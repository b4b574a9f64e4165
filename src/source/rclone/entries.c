#include "source/rclone/entries.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "base/clock.h"
#include "source/http/response.h"

#define SPACE " \t\r\n"

static bool report(json_t *row, struct source_list *list)
{
	const char *time = json_string_value(json_object_get(row, "ModTime"));
	int64_t seconds = time ? http_parse_time(time) : 0;
	struct source_entry entry = {.mtime = seconds * (int64_t)SECOND,
	                             .version = http_version_of_time(seconds)};
	json_int_t size;
	int is_folder;

	if (json_unpack(row, "{s:s, s:I, s:b}", "Name", &entry.name, "Size", &size, "IsDir", &is_folder) < 0)
		return false;
	/* A file with no size, such as a Google document, exists only as an export. */
	entry.kind = is_folder ? SOURCE_FOLDER : size < 0 ? SOURCE_BROKEN : SOURCE_FILE;
	entry.size = entry.kind == SOURCE_FILE ? (uint64_t)size : 0;
	list->entry(list, &entry);
	return true;
}

/* A row at a time, because a million of them parsed at once would take a gigabyte. */
int64_t rclone_entries_report(const struct buffer *answer, struct source_list *list)
{
	const char *at = answer->size ? strchr(answer->data, ':') : NULL;
	int64_t count = 0;

	if (!at)
		return -EPROTO;
	for (at += 1 + strspn(at + 1, SPACE "["); *at == '{'; count++) {
		json_error_t end;
		json_auto_t *row = json_loads(at, JSON_DISABLE_EOF_CHECK, &end);

		if (!row || !report(row, list))
			return -EPROTO;
		at += end.position;
		at += strspn(at, SPACE ",");
	}
	return *at == ']' || *at == '}' || !strncmp(at, "null", 4) ? count : -EPROTO;
}
