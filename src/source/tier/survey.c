#include "source/tier/survey.h"

#include <string.h>

#include "base/mem.h"

void survey_clear(struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++)
		buffer_free(&survey->datasets[i].objects);
	free(survey->datasets);
	buffer_free(&survey->root);
	survey->datasets = NULL;
	survey->count = survey->listed = 0;
}

static int compare_use(const void *dataset, const void *other)
{
	const struct survey_dataset *a = dataset, *b = other;

	return a->last_used == b->last_used ? strcmp(a->name, b->name) : a->last_used < b->last_used ? -1 : 1;
}

static void dataset_listed(void *context, int status, struct buffer *names);

static void go_on(struct survey *survey, int status)
{
	if (status == 0 && survey->listed < survey->count) {
		storage_list(survey->storage, survey->datasets[survey->listed].name, dataset_listed, survey);
		return;
	}
	if (survey->count)
		qsort(survey->datasets, survey->count, sizeof(*survey->datasets), compare_use);
	survey->done(survey, status);
}

static void dataset_listed(void *context, int status, struct buffer *names)
{
	struct survey *survey = context;
	struct survey_dataset *dataset = &survey->datasets[survey->listed++];

	layout_parse(names, &dataset->objects);
	layout_for_each (object, &dataset->objects) {
		dataset->size += object->size;
		dataset->segments += object->kind == TIER_SEGMENT;
		dataset->last_used = max_u64(dataset->last_used, object->time);
	}
	go_on(survey, status);
}

static void root_listed(void *context, int status, struct buffer *names)
{
	struct survey *survey = context;

	layout_parse(names, &survey->root);
	survey->limit = TIER_DEFAULT_LIMIT;
	layout_for_each (object, &survey->root)
		if (object->kind == TIER_LIMIT)
			survey->limit = object->tag;
	for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1) {
		const char *name = names->data + at;

		if (!layout_is_dataset(name) || (survey->skip && strcmp(name, survey->skip) == 0))
			continue;
		survey->datasets = mem_resize(survey->datasets, survey->count + 1, sizeof(*survey->datasets));
		survey->datasets[survey->count] = (struct survey_dataset){0};
		memcpy(survey->datasets[survey->count++].name, name, TIER_DATASET_SIZE);
	}
	go_on(survey, status);
}

void survey_take(struct survey *survey)
{
	survey_clear(survey);
	storage_list(survey->storage, "", root_listed, survey);
}
