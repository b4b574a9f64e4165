#include "source/tier/quota.h"

#include <errno.h>

#include "base/clock.h"
#include "base/units.h"

#define SURVEY_LIFE (60 * SECOND)
/* Ages of objects, in milliseconds. */
#define UNUSED_DATASET (2 * TIER_LABEL_PERIOD)
#define OLD_SEGMENT (3600 * UINT64_C(1000))
/* A segment that is unread, although by its size this many reads should have fallen on it, is of no use. */
#define EXPECTED_READS 16

static void record_limit(struct quota *quota)
{
	struct storage *storage = quota->view->storage;
	/* The time is rounded so that the nodes of a job come up with the same name. */
	struct tier_object limit = {.kind = TIER_LIMIT,
	                            .time = layout_now() / TIER_LABEL_PERIOD * TIER_LABEL_PERIOD,
	                            .tag = quota->given_limit};
	bool recorded = false;

	layout_for_each (object, &quota->survey.root) {
		if (object->kind == TIER_LIMIT && object->tag == limit.tag)
			recorded = true;
		else if (object->kind == TIER_LIMIT || layout_is_leftover(object))
			storage_remove(storage, layout_path("", object), NULL, NULL);
	}
	if (!recorded)
		storage_put(storage, layout_path("", &limit), &(struct buffer){0}, NULL, NULL);
}

static void survey_done(struct survey *survey, int status)
{
	struct quota *quota = container_of(survey, struct quota, survey);
	struct storage *storage = survey->storage;

	quota->surveying = false;
	if (status == 0) {
		if (quota->given_limit && !quota->surveyed_at && storage_is_writable(storage))
			record_limit(quota);
		quota->surveyed_at = clock_now();
		quota->others_size = quota->next_dataset = quota->next_object = 0;
		for (size_t i = 0; i < survey->count; i++)
			quota->others_size += survey->datasets[i].size;
		storage->stats->limit = quota->given_limit ? quota->given_limit : survey->limit;
		storage->stats->full = false;
		quota_report(quota);
	}
	quota->surveyed(quota);
}

static void start_survey(struct quota *quota)
{
	quota->surveying = true;
	survey_take(&quota->survey);
}

void quota_init(struct quota *quota)
{
	struct view *view = quota->view;

	quota->survey = (struct survey){.storage = view->storage, .skip = view->dataset, .done = survey_done};
	view->storage->stats->limit = quota->given_limit ? quota->given_limit : TIER_DEFAULT_LIMIT;
	start_survey(quota);
}

void quota_free(struct quota *quota)
{
	survey_clear(&quota->survey);
}

/* Every node goes in the same order, so two that evict the same object both see the other's segment take its
 * place. */
static bool evict_from_another_dataset(struct quota *quota)
{
	for (; quota->next_dataset < quota->survey.count; quota->next_dataset++, quota->next_object = 0) {
		const struct survey_dataset *dataset = &quota->survey.datasets[quota->next_dataset];

		if (layout_age(&(struct tier_object){.time = dataset->last_used}) < UNUSED_DATASET ||
		    quota->next_object == dataset->objects.size / sizeof(struct tier_object))
			continue;
		const struct tier_object *object =
		    (const struct tier_object *)dataset->objects.data + quota->next_object++;

		storage_remove(quota->view->storage, layout_path(dataset->name, object), NULL, NULL);
		quota->others_size -= object->size;
		return true;
	}
	return false;
}

static bool evict_unread(struct quota *quota)
{
	struct view *view = quota->view;

	for (size_t i = 0; i < view_count(view); i++) {
		struct view_segment *segment = view_at(view, i);
		double expected =
		    (double)quota->reads * (double)segment->object.size / (double)(view->size + 1);

		if (!segment->used && !segment->dropped && segment->object.node != view->node &&
		    expected >= EXPECTED_READS && layout_age(&segment->object) > OLD_SEGMENT) {
			view_remove(view, segment);
			return true;
		}
	}
	return false;
}

static bool is_surveyed(const struct quota *quota)
{
	return quota->surveyed_at && clock_now() - quota->surveyed_at < SURVEY_LIFE;
}

int quota_reserve(struct quota *quota, uint64_t size)
{
	struct storage *storage = quota->view->storage;
	struct tier_stats *stats = storage->stats;

	if (!quota->surveying && !is_surveyed(quota))
		start_survey(quota);
	if (quota->surveying)
		return -EINPROGRESS;
	while (quota->others_size + quota->view->size + size > stats->limit) {
		if (size <= stats->limit && (evict_from_another_dataset(quota) || evict_unread(quota)))
			continue;
		stats->full = true;
		storage_warn(storage, "is full at its limit of %s, which --shared-cache-size raises",
		             units_size(stats->limit).text);
		return -ENOSPC;
	}
	return 0;
}

bool quota_is_full(const struct quota *quota)
{
	return quota->view->storage->stats->full && is_surveyed(quota);
}

void quota_report(const struct quota *quota)
{
	quota->view->storage->stats->size = quota->others_size + quota->view->size;
}
