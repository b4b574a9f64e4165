#include "source/tier/space.h"

#include <errno.h>

#include "base/clock.h"
#include "base/units.h"

#define CENSUS_LIFE (60 * SECOND)
/* Ages of objects, in milliseconds. */
#define UNUSED_DATASET (2 * TIER_LABEL_PERIOD)
#define OLD_SEGMENT (3600 * UINT64_C(1000))
/* A segment that is unread, although by its size this many reads should have fallen on it, is of no use. */
#define EXPECTED_READS 16

static void record_limit(struct space *space)
{
	struct storage *storage = space->view->storage;
	/* The time is rounded so that the nodes of a job come up with the same name. */
	struct tier_object limit = {.kind = TIER_LIMIT,
	                            .time = layout_now() / TIER_LABEL_PERIOD * TIER_LABEL_PERIOD,
	                            .tag = space->given_limit};
	bool recorded = false;

	layout_for_each (object, &space->census.root) {
		if (object->kind == TIER_LIMIT && object->tag == limit.tag)
			recorded = true;
		else if (object->kind == TIER_LIMIT || layout_is_leftover(object))
			storage_remove(storage, layout_path("", object), NULL, NULL);
	}
	if (!recorded)
		storage_put(storage, layout_path("", &limit), &(struct buffer){0}, NULL, NULL);
}

static void census_done(struct census *census, int status)
{
	struct space *space = container_of(census, struct space, census);
	struct storage *storage = census->storage;

	space->counting = false;
	if (status == 0) {
		if (space->given_limit && !space->counted_at && storage_is_writable(storage))
			record_limit(space);
		space->counted_at = clock_now();
		space->others_size = space->next_dataset = space->next_object = 0;
		for (size_t i = 0; i < census->count; i++)
			space->others_size += census->datasets[i].size;
		storage->stats->limit = space->given_limit ? space->given_limit : census->limit;
		storage->stats->full = false;
		space_report(space);
	}
	space->counted(space);
}

static void start_census(struct space *space)
{
	space->counting = true;
	census_take(&space->census);
}

void space_init(struct space *space)
{
	struct view *view = space->view;

	space->census = (struct census){.storage = view->storage, .skip = view->dataset, .done = census_done};
	view->storage->stats->limit = space->given_limit ? space->given_limit : TIER_DEFAULT_LIMIT;
	start_census(space);
}

void space_free(struct space *space)
{
	census_clear(&space->census);
}

/* Every node goes in the same order, so two that evict the same object both see the other's segment take its
 * place. */
static bool evict_from_another_dataset(struct space *space)
{
	for (; space->next_dataset < space->census.count; space->next_dataset++, space->next_object = 0) {
		const struct census_dataset *dataset = &space->census.datasets[space->next_dataset];

		if (layout_age(&(struct tier_object){.time = dataset->last_used}) < UNUSED_DATASET ||
		    space->next_object == dataset->objects.size / sizeof(struct tier_object))
			continue;
		const struct tier_object *object =
		    (const struct tier_object *)dataset->objects.data + space->next_object++;

		storage_remove(space->view->storage, layout_path(dataset->name, object), NULL, NULL);
		space->others_size -= object->size;
		return true;
	}
	return false;
}

static bool evict_unread(struct space *space)
{
	struct view *view = space->view;

	for (size_t i = 0; i < view_count(view); i++) {
		struct view_segment *segment = view_at(view, i);
		double expected =
		    (double)space->reads * (double)segment->object.size / (double)(view->size + 1);

		if (!segment->used && !segment->dropped && segment->object.node != view->node &&
		    expected >= EXPECTED_READS && layout_age(&segment->object) > OLD_SEGMENT) {
			view_remove(view, segment);
			return true;
		}
	}
	return false;
}

static bool is_counted(const struct space *space)
{
	return space->counted_at && clock_now() - space->counted_at < CENSUS_LIFE;
}

int space_reserve(struct space *space, uint64_t size)
{
	struct storage *storage = space->view->storage;
	struct tier_stats *stats = storage->stats;

	if (!space->counting && !is_counted(space))
		start_census(space);
	if (space->counting)
		return -EINPROGRESS;
	while (space->others_size + space->view->size + size > stats->limit) {
		if (size <= stats->limit && (evict_from_another_dataset(space) || evict_unread(space)))
			continue;
		stats->full = true;
		storage_warn(storage, "is full at its limit of %s, which --shared-cache-size raises",
		             units_size(stats->limit).text);
		return -ENOSPC;
	}
	return 0;
}

bool space_is_full(const struct space *space)
{
	return space->view->storage->stats->full && is_counted(space);
}

void space_report(const struct space *space)
{
	space->view->storage->stats->size = space->others_size + space->view->size;
}
