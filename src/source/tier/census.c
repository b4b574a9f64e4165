#include "source/tier/census.h"

#include <string.h>

#include "base/mem.h"

void census_clear(struct census *census)
{
	for (size_t i = 0; i < census->count; i++)
		buffer_free(&census->datasets[i].objects);
	free(census->datasets);
	buffer_free(&census->root);
	census->datasets = NULL;
	census->count = census->listed = 0;
}

static int compare_use(const void *dataset, const void *other)
{
	const struct census_dataset *a = dataset, *b = other;

	return a->last_used == b->last_used ? strcmp(a->name, b->name) : a->last_used < b->last_used ? -1 : 1;
}

static void dataset_listed(void *context, int status, struct buffer *names);

static void go_on(struct census *census, int status)
{
	if (status == 0 && census->listed < census->count) {
		storage_list(census->storage, census->datasets[census->listed].name, dataset_listed, census);
		return;
	}
	if (census->count)
		qsort(census->datasets, census->count, sizeof(*census->datasets), compare_use);
	census->done(census, status);
}

static void dataset_listed(void *context, int status, struct buffer *names)
{
	struct census *census = context;
	struct census_dataset *dataset = &census->datasets[census->listed++];

	layout_parse(names, &dataset->objects);
	layout_for_each (object, &dataset->objects) {
		dataset->size += object->size;
		dataset->segments += object->kind == TIER_SEGMENT;
		dataset->last_used = max_u64(dataset->last_used, object->time);
	}
	go_on(census, status);
}

static void root_listed(void *context, int status, struct buffer *names)
{
	struct census *census = context;

	layout_parse(names, &census->root);
	census->limit = TIER_DEFAULT_LIMIT;
	layout_for_each (object, &census->root)
		if (object->kind == TIER_LIMIT)
			census->limit = object->tag;
	for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1) {
		const char *name = names->data + at;

		if (!layout_is_dataset(name) || (census->skip && strcmp(name, census->skip) == 0))
			continue;
		census->datasets = mem_resize(census->datasets, census->count + 1, sizeof(*census->datasets));
		census->datasets[census->count] = (struct census_dataset){0};
		memcpy(census->datasets[census->count++].name, name, TIER_DATASET_SIZE);
	}
	go_on(census, status);
}

void census_take(struct census *census)
{
	census_clear(census);
	storage_list(census->storage, "", root_listed, census);
}
