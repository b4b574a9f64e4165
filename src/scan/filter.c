#include "scan/filter.h"

#include <fnmatch.h>
#include <string.h>

#include "base/mem.h"

#define MAX_NAMES (INDEX_MAX_DEPTH + 2)

struct glob {
	char *text;          /* cut up into the parts */
	struct buffer parts; /* of const char *, one for each name */
	bool anchored, folders_only, includes;
};

struct filter {
	struct glob *globs;
	size_t count;
	bool has_includes;
};

struct names {
	char text[INDEX_PATH_SIZE];
	const char *name[MAX_NAMES];
	size_t count;
};

static const char any_depth[] = "**", any_name[] = "*";

static void add_part(struct glob *glob, const char *part)
{
	buffer_add(&glob->parts, &part, sizeof(part));
}

static struct glob parse_glob(const char *text, bool includes)
{
	struct glob glob = {.text = mem_string(text), .includes = includes};
	char *rest = NULL;

	glob.anchored = text[0] == '/' || strncmp(text, "./", 2) == 0;
	glob.folders_only = text[0] && text[strlen(text) - 1] == '/';
	if (!glob.anchored && text[0])
		add_part(&glob, any_depth);
	for (char *part = strtok_r(glob.text, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
		bool stars = strcmp(part, "**") == 0;

		/* A final two stars mean what is inside a folder; three take in the folder too. */
		if (stars && rest[strspn(rest, "/")] == '\0')
			add_part(&glob, any_name);
		else if (strcmp(part, ".") != 0)
			add_part(&glob, stars || strcmp(part, "***") == 0 ? any_depth : part);
	}
	return glob;
}

static void add_globs(struct filter *filter, const struct buffer *texts, bool includes)
{
	for (size_t i = 0; i < texts->size / sizeof(char *); i++)
		filter->globs[filter->count++] = parse_glob(((const char **)texts->data)[i], includes);
}

struct filter *filter_new(const struct snapshot_options *options)
{
	struct filter *filter = mem_new(struct filter);
	size_t count = (options->include.size + options->exclude.size) / sizeof(char *);

	filter->globs = mem_zero(count + 1, sizeof(struct glob));
	filter->has_includes = options->include.size > 0;
	add_globs(filter, &options->exclude, false);
	add_globs(filter, &options->include, true);
	return filter;
}

void filter_free(struct filter *filter)
{
	if (!filter)
		return;
	for (size_t i = 0; i < filter->count; i++) {
		free(filter->globs[i].text);
		buffer_free(&filter->globs[i].parts);
	}
	free(filter->globs);
	free(filter);
}

bool filter_is_empty(const struct filter *filter)
{
	return filter->count == 0;
}

enum filter_verdict filter_root(const struct filter *filter)
{
	return filter->has_includes ? FILTER_SEARCH : FILTER_KEEP;
}

static void split_path(const char *path, struct names *names)
{
	char *rest = names->text;

	*(char *)mempcpy(names->text, path, strnlen(path, sizeof(names->text) - 1)) = '\0';
	for (names->count = 0; rest && names->count < MAX_NAMES;)
		names->name[names->count++] = strsep(&rest, "/");
}

/* Matches from the last name backwards, where most paths differ at once. On a mismatch only the latest "**"
 * needs to take another name. */
static bool matches(const struct glob *glob, const struct names *names)
{
	const char *const *parts = (const char *const *)glob->parts.data;
	size_t part = glob->parts.size / sizeof(*parts), name = names->count;
	size_t retry_part = SIZE_MAX, retry_name = 0;

	while (part > 0 || name > 0) {
		if (part > 0 && parts[part - 1] == any_depth) {
			retry_part = --part;
			retry_name = name;
		} else if (part > 0 && name > 0 && fnmatch(parts[part - 1], names->name[name - 1], 0) == 0) {
			part--;
			name--;
		} else if (retry_part != SIZE_MAX && retry_name > 0) {
			part = retry_part;
			name = --retry_name;
		} else {
			return false;
		}
	}
	return true;
}

static bool may_match_inside(const struct glob *glob, const struct names *folder)
{
	const char *const *parts = (const char *const *)glob->parts.data;
	size_t count = glob->parts.size / sizeof(*parts);

	for (size_t i = 0; i < count; i++) {
		if (i == folder->count || parts[i] == any_depth)
			return true;
		if (fnmatch(parts[i], folder->name[i], 0) != 0)
			return false;
	}
	return false;
}

enum filter_verdict filter_judge(const struct filter *filter, const char *path, bool is_folder,
                                 enum filter_verdict above)
{
	bool search = !is_folder;
	struct names names;

	split_path(path, &names);
	for (size_t i = 0; i < filter->count; i++) {
		const struct glob *glob = &filter->globs[i];

		if (glob->includes && above == FILTER_KEEP)
			break;
		if ((is_folder || !glob->folders_only) && matches(glob, &names))
			return glob->includes ? FILTER_KEEP : FILTER_DROP;
		search = search || (glob->includes && may_match_inside(glob, &names));
	}
	if (above == FILTER_KEEP)
		return FILTER_KEEP;
	return search ? FILTER_SEARCH : FILTER_DROP;
}
