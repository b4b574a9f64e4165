#include "engine/prefetch/ranges.h"

#include "base/mem.h"

struct range {
	struct list link;
	struct load load;
	bool done;
};

/* One schedule's, in its order. */
struct queue {
	struct list coming;  /* the first of these isn't done */
	struct list arrived; /* before those */
};

struct ranges {
	struct schedules *schedules;
	struct residency *residency;
	struct loader *loader;
	struct queue queues[SCHEDULE_MAX_SLOTS];
	int used;
};

struct ranges *ranges_new(struct schedules *schedules, struct residency *residency, struct loader *loader)
{
	struct ranges *r = mem_new(struct ranges);

	*r = (struct ranges){schedules, residency, loader, .used = 0};
	for (int slot = 0; slot < SCHEDULE_MAX_SLOTS; slot++) {
		list_init(&r->queues[slot].coming);
		list_init(&r->queues[slot].arrived);
	}
	return r;
}

static void range_done(struct load *load)
{
	container_of(load, struct range, load)->done = true;
}

void ranges_add(struct ranges *r, const struct upcoming *upcoming)
{
	struct range *range = mem_new(struct range);
	int slot = upcoming->position.slot;

	range->load = (struct load){.extent = upcoming->extent,
	                            .intent = LOAD_HOLD,
	                            .position = upcoming->position,
	                            .exact = true,
	                            .done = range_done};
	list_append(&r->queues[slot].coming, &range->link);
	r->used = slot < r->used ? r->used : slot + 1;
	loader_start(r->loader, &range->load);
}

static void let_go(struct range *range)
{
	list_remove(&range->link);
	loader_release(&range->load);
	free(range->load.why);
	free(range);
}

static void update_queue(struct ranges *r, int slot)
{
	struct queue *queue = &r->queues[slot];
	const struct position *first_missing = NULL;

	list_for_each (link, &queue->coming) {
		struct range *range = container_of(link, struct range, link);
		bool ahead = schedules_state(r->schedules, range->load.position) == POSITION_AHEAD;

		if (range->done) {
			list_remove(link);
			list_append(&queue->arrived, link);
		} else if (ahead) {
			first_missing = &range->load.position;
			break;
		}
	}
	schedules_note_arrived(r->schedules, slot, first_missing);
	list_for_each (link, &queue->arrived) {
		struct range *range = container_of(link, struct range, link);
		enum position_state state = schedules_state(r->schedules, range->load.position);

		if (state == POSITION_AHEAD)
			break;
		if (state == POSITION_REACHED)
			residency_note_read(r->residency, range->load.extent);
		let_go(range);
	}
}

void ranges_update(struct ranges *r)
{
	for (int slot = 0; slot < r->used; slot++)
		update_queue(r, slot);
}

void ranges_free(struct ranges *r)
{
	for (int slot = 0; slot < r->used; slot++) {
		list_for_each (link, &r->queues[slot].arrived)
			let_go(container_of(link, struct range, link));
		list_for_each (link, &r->queues[slot].coming)
			let_go(container_of(link, struct range, link));
	}
	free(r);
}
