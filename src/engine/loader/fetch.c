#include "engine/loader/fetch.h"

#include <errno.h>
#include <string.h>

#include "base/bytes.h"

#define MAX_CONSUMED_BYTES (96 * MIB)
/* The prefetcher stops at --memory, but doesn't foresee writes that fail. */
#define MAX_EXCESS_BYTES (128 * MIB)
#define UNCLAIMED_LIFE (30 * SECOND)

struct waiter {
	struct list link;
	struct load *load;
	struct extent part;
	uint8_t *into;
	bool started_it;
};

struct loader *loader_new(const struct context *c, struct residency *residency,
                          const struct schedules *schedules,
                          void (*transferred)(void *context, const struct transfer *transfer), void *context)
{
	struct loader *l = mem_new(struct loader);

	l->c = c;
	l->residency = residency;
	l->objects = residency_objects(residency);
	l->schedules = schedules;
	l->transferred = transferred;
	l->context = context;
	list_init(&l->disk_queue);
	list_init(&l->expected);
	list_init(&l->consumed);
	list_init(&l->unhedged);
	list_init(&l->decompressions);
	list_init(&l->crowded_out);
	return l;
}

const struct loader_usage *loader_usage(const struct loader *l)
{
	return &l->usage;
}

static struct fetch **bucket_of(struct loader *l, uint32_t node, uint64_t offset)
{
	uint64_t segment = object_is_sparse(context_node(l->c, node)) ? offset / LOADER_SEGMENT : 0;

	return &l->buckets[(node + segment * 40503) % ARRAY_SIZE(l->buckets)];
}

static bool is_of(const struct fetch *fetch, uint32_t node, bool in_blocks)
{
	return fetch->extent.node == node &&
	       (!in_blocks || blocks_within(&fetch->record, fetch->extent).length == fetch->extent.length);
}

struct fetch *fetch_find(struct loader *l, uint32_t node, uint64_t offset, bool in_blocks)
{
	struct fetch *fetch = l->usage.fetches ? *bucket_of(l, node, offset) : NULL;

	while (fetch &&
	       (offset - fetch->extent.offset >= fetch->extent.length || !is_of(fetch, node, in_blocks)))
		fetch = fetch->next;
	return fetch;
}

struct extent fetch_gap(struct loader *l, uint32_t node, uint64_t offset, bool in_blocks)
{
	const struct index_node *record = context_node(l->c, node);

	if (!object_is_sparse(record))
		return (struct extent){node, 0, record->size};
	uint64_t start = offset / LOADER_SEGMENT * LOADER_SEGMENT, end = start + LOADER_SEGMENT;
	for (const struct fetch *fetch = *bucket_of(l, node, offset); fetch; fetch = fetch->next) {
		if (!is_of(fetch, node, in_blocks))
			continue;
		if (fetch->extent.offset > offset)
			end = min_u64(end, fetch->extent.offset);
		else
			start = max_u64(start, fetch->extent.offset + fetch->extent.length);
	}
	return (struct extent){node, start, end - start};
}

enum presence loader_presence(struct loader *l, uint32_t node, uint64_t offset)
{
	const struct fetch *fetch = fetch_find(l, node, offset, false);

	return fetch ? fetch->presence : PRESENCE_NONE;
}

static void unlist(struct fetch *fetch)
{
	list_remove(&fetch->link);
	if (fetch->consumed)
		fetch->loader->usage.consumed_bytes -= fetch->extent.length;
	fetch->consumed = false;
}

void fetch_set_presence(struct fetch *fetch, enum presence presence)
{
	struct loader_usage *usage = &fetch->loader->usage;
	uint64_t running = (uint64_t)((presence == PRESENCE_COMING) - (fetch->presence == PRESENCE_COMING));
	uint64_t storing = (uint64_t)((presence == PRESENCE_STORING) - (fetch->presence == PRESENCE_STORING));

	usage->running += running;
	usage->running_bytes += running * fetch->extent.length;
	usage->storing += storing;
	usage->storing_bytes += storing * fetch->extent.length;
	fetch->presence = presence;
	unlist(fetch);
	if (presence != PRESENCE_COMING)
		fetch->loader->c->progressed(fetch->loader->c);
}

void fetch_set_uncached(struct fetch *fetch)
{
	if (!fetch->uncached)
		fetch->loader->usage.uncached_bytes += fetch->extent.length;
	fetch->uncached = true;
}

static void copy_out(struct fetch *fetch, struct load *load, struct extent part, uint8_t *into)
{
	const uint8_t *from = fetch->data + (part.offset - fetch->extent.offset);

	if (!into)
		return;
	if (load->borrows && part.length == load->extent.length) {
		load->lent = from;
		load->lender = bytes_retain(fetch->data);
	} else {
		memcpy(into, from, part.length);
	}
	fetch->served += part.length;
}

void fetch_answer(struct fetch *fetch, int status, const char *why, bool settled, uint64_t due)
{
	struct list chosen;

	/* Set apart first, since an answer may bring new ones. */
	list_init(&chosen);
	list_for_each (link, &fetch->waiters) {
		const struct load *load = container_of(link, struct waiter, link)->load;

		if ((settled || !load->durable) && load->deadline <= due) {
			list_remove(link);
			list_append(&chosen, link);
		}
	}
	fetch->holders++;
	list_for_each (link, &chosen) {
		struct waiter *waiter = container_of(link, struct waiter, link);
		struct load *load = waiter->load;

		if (status == 0)
			copy_out(fetch, load, waiter->part, waiter->into);
		if (fetch->produced)
			load->outcome = max_u64(load->outcome, waiter->started_it ? OPEN_MISS : OPEN_LATE);
		list_remove(link);
		free(waiter);
		load_part_done(load, status, why);
	}
	fetch->holders--;
}

uint64_t fetch_next_deadline(const struct fetch *fetch)
{
	return list_empty(&fetch->waiters) ? 0
	                                   : list_first(&fetch->waiters, struct waiter, link)->load->deadline;
}

void fetch_end(struct fetch *fetch, int status, const char *why)
{
	struct loader *l = fetch->loader;
	struct fetch **link = bucket_of(l, fetch->extent.node, fetch->extent.offset);

	/* Out of sight first, so that whoever asks next starts anew. */
	while (*link != fetch)
		link = &(*link)->next;
	*link = fetch->next;
	fetch_set_presence(fetch, PRESENCE_NONE);
	obtain_unclaim(fetch);
	cache_reserve(l->c->cache, &fetch->reservation, 0);
	fetch_answer(fetch, status, why, true, UINT64_MAX);
	l->usage.fetches--;
	l->usage.uncached_bytes -= fetch->uncached ? fetch->extent.length : 0;
	bytes_release(fetch->data);
	free(fetch->why);
	if (!fetch->holders)
		free(fetch);
}

static void trim(struct list *list, const uint64_t *bytes, uint64_t limit, const struct fetch *newest)
{
	list_for_each (link, list) {
		struct fetch *fetch = container_of(link, struct fetch, link);

		if (*bytes <= limit)
			return;
		if (fetch != newest && !fetch->holders)
			fetch_end(fetch, 0, NULL);
	}
}

/* Puts a fetch that is held into the list where it now belongs. */
static void shelve(struct fetch *fetch)
{
	struct loader *l = fetch->loader;

	if (fetch->presence != PRESENCE_HELD || fetch->holders)
		return;
	if (object_is_sparse(&fetch->record) && !fetch->expected && fetch->served >= fetch->extent.length) {
		fetch_end(fetch, 0, NULL);
		return;
	}
	unlist(fetch);
	fetch->since = clock_now();
	fetch->consumed = !fetch->expected;
	l->usage.consumed_bytes += fetch->consumed ? fetch->extent.length : 0;
	list_append(fetch->consumed ? &l->consumed : &l->expected, &fetch->link);
	trim(&l->consumed, &l->usage.consumed_bytes, min_u64(MAX_CONSUMED_BYTES, l->c->memory / 4), fetch);
	trim(&l->expected, &l->usage.uncached_bytes, l->c->memory + MAX_EXCESS_BYTES, fetch);
}

void fetch_hold(struct fetch *fetch)
{
	fetch_set_presence(fetch, PRESENCE_HELD);
	fetch_set_uncached(fetch);
	obtain_unclaim(fetch);
	cache_reserve(fetch->loader->c->cache, &fetch->reservation, 0);
	fetch_answer(fetch, 0, NULL, false, UINT64_MAX);
	fetch_answer(fetch, -ENOSPC, "the cache has no room for it", true, UINT64_MAX);
	shelve(fetch);
}

static void note_intent(struct fetch *fetch, struct load *load)
{
	if (load->intent == LOAD_EXPECT || (load->intent == LOAD_EXPECT_NEW && !fetch->expected)) {
		fetch->expected++;
		fetch->position = load->position;
	} else if (load->intent == LOAD_USE && fetch->expected) {
		fetch->expected--;
	} else if (load->intent == LOAD_HOLD) {
		fetch->holders++;
		buffer_add(&load->held, &fetch, sizeof(struct fetch *));
		if (fetch->presence == PRESENCE_HELD)
			unlist(fetch);
	}
}

void loader_release(struct load *load)
{
	struct fetch **held = (struct fetch **)load->held.data;

	for (size_t i = 0; i < load->held.size / sizeof(struct fetch *); i++) {
		if (--held[i]->holders == 0 && held[i]->presence == PRESENCE_NONE)
			free(held[i]);
		else
			shelve(held[i]);
	}
	buffer_free(&load->held);
}

static void add_waiter(struct fetch *fetch, struct load *load, struct extent part, uint8_t *into,
                       bool started_it)
{
	struct waiter *waiter = mem_alloc(sizeof(*waiter));

	*waiter = (struct waiter){.load = load, .part = part, .into = into, .started_it = started_it};
	list_append(&fetch->waiters, &waiter->link);
	fetch->urgent |= load->urgent;
	fetch->durable |= load->durable;
	fetch->background &= load->background;
	fetch->next_epoch &= load->next_epoch;
	fetch->mark = fetch->mark ? fetch->mark : load->mark;
	load->parts++;
}

void fetch_join(struct fetch *fetch, struct load *load, struct extent part, uint8_t *into)
{
	note_intent(fetch, load);
	if (load->urgent && !fetch->urgent)
		transfer_promote(fetch);
	if (fetch->presence != PRESENCE_COMING && !load->durable) {
		copy_out(fetch, load, part, into);
		shelve(fetch);
		return;
	}
	add_waiter(fetch, load, part, into, false);
	if (!load->durable || !fetch->uncached || fetch->presence == PRESENCE_STORING)
		return;
	/* It wasn't going to be cached, and now it has to be. */
	store_reserve(fetch);
	if (fetch->presence == PRESENCE_HELD)
		store(fetch);
}

void fetch_start(struct load *load, struct extent extent, struct extent part, uint8_t *into)
{
	struct loader *l = load->loader;
	struct fetch *fetch = mem_new(struct fetch), **bucket = bucket_of(l, extent.node, extent.offset);

	fetch->loader = l;
	fetch->extent = extent;
	fetch->record = *context_node(l->c, extent.node);
	fetch->deadline = load->deadline;
	fetch->background = fetch->next_epoch = true;
	list_init(&fetch->link);
	list_init(&fetch->waiters);
	fetch->next = *bucket;
	*bucket = fetch;
	l->usage.fetches++;
	fetch_set_presence(fetch, PRESENCE_COMING);
	note_intent(fetch, load);
	add_waiter(fetch, load, part, into, true);
	obtain(fetch);
}

void loader_note_close(struct loader *l, uint32_t node)
{
	if (!object_is_sparse(context_node(l->c, node))) {
		uint32_t *place = &l->closed[l->closings++ % ARRAY_SIZE(l->closed)], earlier = *place;

		*place = node;
		node = earlier;
	}
	struct fetch *fetch = fetch_find(l, node, 0, false);

	if (fetch && fetch->presence == PRESENCE_HELD && !fetch->expected && !fetch->holders)
		fetch_end(fetch, 0, NULL);
}

static bool is_abandoned(const struct fetch *fetch, uint64_t now)
{
	uint64_t age = minus_u64(now, fetch->since);

	if (fetch->consumed || !fetch->position.generation)
		return age > UNCLAIMED_LIFE;
	enum position_state state = schedules_state(fetch->loader->schedules, fetch->position);
	/* A schedule's successor often begins with the same samples, so they get a moment. */
	return state == POSITION_PASSED || (state == POSITION_GONE && age > SECOND);
}

void loader_expire(struct loader *l, uint64_t now, bool (*awaited)(void *context, struct extent held),
                   void *context)
{
	struct list *lists[] = {&l->expected, &l->consumed};

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		list_for_each (link, lists[i]) {
			struct fetch *fetch = container_of(link, struct fetch, link);

			/* What is left of it is now like any read-ahead. */
			if (schedules_state(l->schedules, fetch->position) == POSITION_REACHED) {
				fetch->position = (struct position){0};
				fetch->since = now;
			}
			if (fetch->holders || !is_abandoned(fetch, now))
				continue;
			if (!fetch->consumed && awaited(context, fetch->extent))
				fetch->since = now;
			else
				fetch_end(fetch, 0, NULL);
		}
	}
}

void loader_free(struct loader *l)
{
	trim(&l->expected, &l->usage.fetches, 0, NULL);
	trim(&l->consumed, &l->usage.fetches, 0, NULL);
	free(l);
}
