#include "engine/object.h"

#include <string.h>

#include "base/mem.h"

static bool is_sparse(const struct objects *o, uint32_t node)
{
	return object_is_sparse(&o->index->nodes[node]);
}

static void publish(struct objects *o, uint32_t node, enum object_state state)
{
	atomic_store_explicit(&o->states[node], state, memory_order_release);
}

static struct sparse *find(const struct objects *o, uint32_t node)
{
	struct sparse *sparse = o->buckets[node % ARRAY_SIZE(o->buckets)];

	while (sparse && sparse->node != node)
		sparse = sparse->next;
	return sparse;
}

static void show_blocks(struct objects *o, const struct sparse *sparse, uint64_t first, uint64_t end)
{
	for (uint64_t word = first / 64; word < divide_up(end, 64); word++) {
		uint64_t bits = 0;

		for (uint64_t i = 64 * word; i < min_u64(64 * word + 64, sparse->count); i++)
			bits |= (uint64_t)(sparse->states[i] == OBJECT_READY) << i % 64;
		o->blocks->words[sparse->shown->first_word + word] = bits;
	}
}

static void show_afresh(struct objects *o, const struct sparse *sparse)
{
	if (!sparse->shown)
		return;
	o->blocks->serial++;
	sparse->shown->node = sparse->node;
	sparse->shown->copy = sparse->copy;
	show_blocks(o, sparse, 0, sparse->count);
	o->blocks->serial++;
}

void object_show(struct objects *o, uint32_t node)
{
	struct sparse *sparse = is_sparse(o, node) ? object_sparse(o, node) : NULL;

	if (!sparse || sparse->shown || divide_up(sparse->count, 64) > BLOCKS_WORDS - o->blocks->words_used ||
	    !(sparse->shown = blocks_find(o->blocks, node)))
		return;
	sparse->shown->first_word = o->blocks->words_used;
	o->blocks->words_used += (uint32_t)divide_up(sparse->count, 64);
	show_afresh(o, sparse);
}

static void load(struct objects *o, struct sparse *sparse)
{
	sparse->copy = sparse->held = 0;
	cache_list_blocks(o->cache, index_key(o->index, sparse->node), &sparse->copy, sparse->states,
	                  sparse->count);
	for (uint64_t i = 0; i < sparse->count; i++) {
		sparse->held += sparse->states[i];
		sparse->states[i] = sparse->states[i] ? OBJECT_UNCHECKED : OBJECT_ABSENT;
	}
	show_afresh(o, sparse);
	publish(o, sparse->node, sparse->copy ? OBJECT_UNCHECKED : OBJECT_ABSENT);
}

struct sparse *object_sparse(struct objects *o, uint32_t node)
{
	struct sparse *sparse = find(o, node), **bucket = &o->buckets[node % ARRAY_SIZE(o->buckets)];

	if (sparse)
		return sparse;
	uint64_t count = divide_up(o->index->nodes[node].size, CACHE_BLOCK);
	sparse = mem_alloc(sizeof(*sparse) + count);
	*sparse = (struct sparse){.next = *bucket, .node = node, .count = count};
	load(o, sparse);
	return *bucket = sparse;
}

void objects_init(struct objects *o, const struct index *index, struct cache *cache, struct shared *shared)
{
	struct blocks *blocks = o->blocks = &shared->blocks;

	o->index = index;
	o->cache = cache;
	o->states = shared->states;
	/* An earlier server may have been killed at any point. */
	blocks->serial |= 1;
	for (size_t i = 0; blocks->words_used && i < BLOCKS_SLOTS; i++)
		blocks->slots[i].node = 0;
	blocks->words_used = 0;
	blocks->serial++;
}

void objects_free(struct objects *o)
{
	for (size_t i = 0; i < ARRAY_SIZE(o->buckets); i++) {
		while (o->buckets[i]) {
			struct sparse *sparse = o->buckets[i];

			o->buckets[i] = sparse->next;
			free(sparse);
		}
	}
}

enum object_state object_state(struct objects *o, uint32_t node, uint64_t offset)
{
	if (is_sparse(o, node))
		return object_sparse(o, node)->states[offset / CACHE_BLOCK];
	return atomic_load_explicit(&o->states[node], memory_order_relaxed);
}

enum object_state object_least_state(struct objects *o, struct extent extent)
{
	if (!extent.length)
		return OBJECT_READY;
	if (!is_sparse(o, extent.node))
		return object_state(o, extent.node, 0);

	const struct sparse *sparse = object_sparse(o, extent.node);
	uint64_t least = OBJECT_READY, end = divide_up(extent.offset + extent.length, CACHE_BLOCK);
	for (uint64_t i = extent.offset / CACHE_BLOCK; i < end && least > OBJECT_ABSENT; i++)
		least = min_u64(least, sparse->states[i]);
	return least;
}

void object_set_state(struct objects *o, struct extent extent, enum object_state state)
{
	if (!is_sparse(o, extent.node)) {
		publish(o, extent.node, state);
		return;
	}
	struct sparse *sparse = object_sparse(o, extent.node);
	uint64_t first = extent.offset / CACHE_BLOCK,
	         end = divide_up(extent.offset + extent.length, CACHE_BLOCK);
	for (uint64_t i = first; i < end; i++) {
		sparse->held +=
		    (uint64_t)((state >= OBJECT_UNCHECKED) - (sparse->states[i] >= OBJECT_UNCHECKED));
		sparse->states[i] = state;
	}
	if (sparse->shown && sparse->shown->copy == sparse->copy)
		show_blocks(o, sparse, first, end);
	else
		show_afresh(o, sparse);
	if (state >= OBJECT_UNCHECKED)
		publish(o, extent.node, OBJECT_UNCHECKED);
}

void object_forget(struct objects *o, uint32_t node)
{
	struct sparse *sparse = find(o, node);

	if (sparse) {
		sparse->copy = sparse->held = 0;
		memset(sparse->states, OBJECT_ABSENT, sparse->count);
		show_afresh(o, sparse);
	}
	publish(o, node, OBJECT_ABSENT);
}

void object_reload(struct objects *o, uint32_t node)
{
	if (is_sparse(o, node))
		load(o, object_sparse(o, node));
	else
		publish(o, node, OBJECT_UNCHECKED);
}

uint64_t object_disk_use(struct objects *o, uint32_t node)
{
	uint64_t size = o->index->nodes[node].size;

	return cache_cost(
	    o->cache, is_sparse(o, node) ? min_u64(size, object_sparse(o, node)->held * CACHE_BLOCK) : size);
}

void object_data_path(struct objects *o, uint32_t node, char path[CACHE_PATH_SIZE])
{
	cache_data_path(index_key(o->index, node), is_sparse(o, node) ? object_sparse(o, node)->copy : 0,
	                path);
}
