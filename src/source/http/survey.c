#include "source/http/survey.h"

#include <errno.h>

#include "base/clock.h"
#include "base/mem.h"
#include "source/http/measure.h"

#define MOST_WORKERS 256
/* A larger file may be read in pieces, which only a version can hold together. */
#define LARGEST_UNVERSIONED MIB

struct worker {
	struct measure measure;
	struct survey *survey;
	const struct autoindex_item *item;
	char *path;
};

struct survey {
	struct http_reader *reader;
	struct source_list *list;
	struct autoindex listing;
	uint64_t patience;
	bool from_manifest;
	size_t first_file, next, worker_count, busy;
	struct worker workers[];
};

void survey_fail(const struct http_reader *reader, struct source_list *list, const char *path, int status,
                 const char *why)
{
	struct error sentence;

	error_set(&sentence, status, "%s%s%s: %s", reader->name, *path ? "/" : "", path, why);
	list->done(list, status, sentence.text);
}

static void finish(struct survey *survey, const char *path, int status, const char *why)
{
	for (size_t i = 0; i < survey->worker_count; i++)
		measure_clear(&survey->workers[i].measure);
	if (status < 0)
		survey_fail(survey->reader, survey->list, path, status, why);
	else
		survey->list->done(survey->list, 0, NULL);
	for (size_t i = 0; i < survey->worker_count; i++)
		free(survey->workers[i].path);
	autoindex_free(&survey->listing);
	free(survey);
}

/* A manifest's sizes are checked on each folder's first file, in case they are labels or kilobytes; and where
 * they are 0, since no read would ever check those. */
static bool needs_asking(const struct survey *survey, size_t index)
{
	const struct autoindex_item *item = &survey->listing.items[index];

	if (item->folder || item->size == HTTP_UNKNOWN)
		return !item->folder;
	return survey->from_manifest &&
	       (index == survey->first_file || !item->size || item->size > LARGEST_UNVERSIONED);
}

/* Reports entries up to the next that needs asking about, and asks. False if there is none. */
static bool employ(struct worker *worker)
{
	struct survey *survey = worker->survey;
	struct source_list *list = survey->list;

	while (survey->next < survey->listing.count) {
		const struct autoindex_item *item = &survey->listing.items[survey->next];

		if (needs_asking(survey, survey->next++)) {
			free(worker->path);
			worker->item = item;
			worker->path = mem_printf("%s%s%s", list->path, *list->path ? "/" : "", item->name);
			measure_start(&worker->measure, survey->reader, worker->path, survey->patience);
			return true;
		}
		list->entry(list, &(struct source_entry){
		                      .name = item->name,
		                      .kind = item->folder ? SOURCE_FOLDER : SOURCE_FILE,
		                      .size = item->folder ? 0 : item->size,
		                      .mtime = item->modified * (int64_t)SECOND,
		                      .version = http_version_of_time(item->modified),
		                  });
	}
	return false;
}

static int check_row(const struct autoindex_item *item, int status, const struct source_entry *entry,
                     struct error *error)
{
	if (status == -ENOENT)
		return error_set(
		    error, status,
		    "in the manifest, but not on the server (HTTP 404); its paths are relative to SOURCE");
	if (!status && entry->kind == SOURCE_FILE && item->size != HTTP_UNKNOWN && item->size != entry->size)
		return error_set(
		    error, -EINVAL,
		    "the manifest says %ju bytes, and the server %ju; correct the sizes or leave them out, "
		    "and if the numbers are labels, add a header line such as 'path,label'",
		    (uintmax_t)item->size, (uintmax_t)entry->size);
	return 0;
}

static void on_measured(struct measure *measure, int status, const char *why, struct source_entry *entry)
{
	struct worker *worker = container_of(measure, struct worker, measure);
	struct survey *survey = worker->survey;
	struct error error;
	int mistake = survey->from_manifest ? check_row(worker->item, status, entry, &error) : 0;

	if (mistake || (status < 0 && status != -ENOENT)) {
		finish(survey, worker->path, mistake ? mistake : status, mistake ? error.text : why);
		return;
	}
	if (status == -ENOENT)
		*entry = (struct source_entry){.kind = SOURCE_BROKEN};
	entry->name = worker->item->name;
	survey->list->entry(survey->list, entry);
	if (!employ(worker) && --survey->busy == 0)
		finish(survey, NULL, 0, NULL);
}

void survey_run(struct http_reader *reader, struct source_list *list, struct autoindex *listing,
                bool from_manifest, uint64_t patience)
{
	size_t workers = clamp_u64(listing->count, 1, MOST_WORKERS);
	struct survey *survey = mem_zero(1, sizeof(*survey) + workers * sizeof(struct worker));

	survey->reader = reader;
	survey->list = list;
	survey->listing = *listing;
	survey->patience = patience;
	survey->from_manifest = from_manifest;
	survey->worker_count = workers;
	*listing = (struct autoindex){0};
	while (survey->first_file < survey->listing.count && survey->listing.items[survey->first_file].folder)
		survey->first_file++;
	for (size_t i = 0; i < workers; i++) {
		survey->workers[i].survey = survey;
		survey->workers[i].measure.done = on_measured;
		survey->busy += employ(&survey->workers[i]);
	}
	if (!survey->busy)
		finish(survey, NULL, 0, NULL);
}
