#include "changes/survey.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"
#include "client/overlay.h"

const char *const change_kind_names[CHANGE_KINDS] = {"added", "changed", "removed", "moved"};

struct survey {
	const struct index *index;
	size_t root_length;
	int (*visit)(void *context, const struct change *change);
	void *context;
};

struct adding {
	struct changes_totals *totals;
	struct timespec since;
};

static int is_name(const struct dirent *entry)
{
	const char *name = entry->d_name;

	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, CHANGES_HIDDEN) != 0 &&
	       strcmp(name, CHANGES_ORIGIN) != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

/* NULL if there is no such link. */
static char *read_link(const char *folder, const char *name)
{
	AUTO_FREE char *path = mem_printf("%s/%s", folder, name);
	char text[PATH_MAX + 1];
	ssize_t length = readlink(path, text, sizeof(text));

	return length < 0 ? NULL : mem_printf("%.*s", (int)length, text);
}

static bool is_outdated(const struct survey *survey, const char *marker, uint32_t covered, bool own)
{
	char version[OVERLAY_VERSION_SIZE];

	if (!survey->index || covered == INDEX_NONE)
		return survey->index && marker && own;
	overlay_version(survey->index, covered, version);
	return !marker || strcspn(marker, ";") != strlen(version) ||
	       memcmp(marker, version, strlen(version)) != 0;
}

static int survey_folder(const struct survey *survey, const char *folder, uint32_t origin);

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than a path can be long */
static int survey_own_folder(const struct survey *survey, struct change *change, const char *marker,
                             uint32_t covered)
{
	AUTO_FREE char *moved = read_link(change->real, CHANGES_ORIGIN);
	AUTO_FREE char *hidden = mem_printf("%s/" CHANGES_HIDDEN, change->real);
	uint32_t origin = marker ? INDEX_NONE : covered;
	bool differs = marker || access(hidden, F_OK) < 0;

	if (moved) {
		origin = survey->index ? index_find(survey->index, INDEX_ROOT, moved) : INDEX_NONE;
		differs = strcmp(moved, change->path) != 0;
		change->kind = CHANGE_MOVED;
		change->origin = moved;
	}
	change->outdated = moved && survey->index && origin == INDEX_NONE;
	int status = differs ? survey->visit(survey->context, change) : 0;
	return status < 0 ? status : survey_folder(survey, change->real, origin);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int survey_name(const struct survey *survey, const char *folder, uint32_t origin, const char *name)
{
	AUTO_FREE char *real = mem_printf("%s/%s", folder, name);
	AUTO_FREE char *hidden = mem_printf("%s/" CHANGES_HIDDEN "/%s", folder, name);
	AUTO_FREE char *marker = read_link("", hidden + 1);
	uint32_t covered =
	    origin == INDEX_NONE ? INDEX_NONE : index_child(survey->index, origin, name, strlen(name));
	struct change change = {.kind = marker ? CHANGE_CHANGED : CHANGE_ADDED,
	                        .path = real + survey->root_length + 1,
	                        .real = real};
	bool own = lstat(real, &change.info) == 0;

	if (!own && (!marker || lstat(hidden, &change.info) < 0))
		return 0;
	change.folder = own ? S_ISDIR(change.info.st_mode) : strcmp(marker, "folder") == 0;
	if (own && change.folder)
		return survey_own_folder(survey, &change, marker, covered);
	change.kind = own ? change.kind : CHANGE_REMOVED;
	change.outdated = is_outdated(survey, marker, covered, own);
	return survey->visit(survey->context, &change);
}

/* Merges the folder's names with its markers'. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int survey_folder(const struct survey *survey, const char *folder, uint32_t origin)
{
	AUTO_FREE char *hidden = mem_printf("%s/" CHANGES_HIDDEN, folder);
	AUTO_FREE struct dirent **names = NULL, **markers = NULL;
	int count = scandir(folder, &names, is_name, by_bytes);
	int status = count < 0 && errno != ENOENT && errno != EACCES ? -errno : 0;
	int marked = scandir(hidden, &markers, is_name, by_bytes);

	for (int i = 0, j = 0; i < count || j < marked;) {
		int order = i >= count ? 1 : j >= marked ? -1 : strcmp(names[i]->d_name, markers[j]->d_name);

		if (status == 0)
			status =
			    survey_name(survey, folder, origin, (order <= 0 ? names[i] : markers[j])->d_name);
		if (order <= 0)
			free(names[i++]);
		if (order >= 0)
			free(markers[j++]);
	}
	return status;
}

int changes_survey(const char *folder, const struct index *index,
                   int (*visit)(void *context, const struct change *change), void *context)
{
	AUTO_FREE char *root = mem_printf("%s/" CHANGES_FILES, folder);

	return survey_folder(&(struct survey){index, strlen(root), visit, context}, root,
	                     index ? INDEX_ROOT : INDEX_NONE);
}

static int add(void *context, const struct change *change)
{
	const struct adding *adding = context;
	struct changes_totals *totals = adding->totals;
	struct timespec made = change->info.st_ctim;

	if (made.tv_sec < adding->since.tv_sec ||
	    (made.tv_sec == adding->since.tv_sec && made.tv_nsec < adding->since.tv_nsec))
		return 0;
	totals->counts[change->kind]++;
	totals->all++;
	if (S_ISREG(change->info.st_mode))
		totals->bytes += (uint64_t)change->info.st_size;
	if (change->outdated && !totals->outdated++)
		snprintf(totals->first_outdated, sizeof(totals->first_outdated), "%s", change->path);
	return 0;
}

int changes_add_up(const char *folder, const struct index *index, struct timespec since,
                   struct changes_totals *totals)
{
	*totals = (struct changes_totals){0};
	return changes_survey(folder, index, add, &(struct adding){totals, since});
}

struct changes_text changes_describe(const struct changes_totals *totals)
{
	struct changes_text result;
	size_t used = 0;

	for (int kind = 0; kind < CHANGE_KINDS; kind++)
		if (totals->counts[kind])
			used +=
			    (size_t)snprintf(result.text + used, sizeof(result.text) - used, "%s %s, ",
			                     units_count(totals->counts[kind]).text, change_kind_names[kind]);
	snprintf(result.text + used, sizeof(result.text) - used, "%s", units_size(totals->bytes).text);
	return result;
}
