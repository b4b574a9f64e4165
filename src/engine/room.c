#include "engine/room.h"

#include <errno.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "engine/state.h"

/* Beyond this many, the rest are found at the next mount. */
#define MAX_STRANGERS (UINT64_C(1) << 21)

struct stranger {
	struct index_key key;
	uint64_t bytes;
};

struct removal {
	struct loop_job job;
	struct engine *engine;
	struct buffer objects; /* struct stranger */
	uint64_t bytes;
	bool then_save_index;
};

struct survey {
	struct loop_job job;
	struct engine *engine;
	struct index index; /* a mapping of its own, which a refresh doesn't take away */
	uint32_t *table;    /* nodes by key, made when the first object turns up */
	uint64_t table_size;
	struct buffer strangers;
	bool may_trim; /* not --offline, when nothing that goes could be fetched again */
};

static void removal_run(struct loop_job *job)
{
	struct removal *removal = container_of(job, struct removal, job);
	const struct stranger *objects = (const struct stranger *)removal->objects.data;

	for (size_t i = 0; i < removal->objects.size / sizeof(*objects); i++)
		cache_remove(removal->engine->config.cache, objects[i].key);
}

static void removal_done(struct loop_job *job)
{
	struct removal *removal = container_of(job, struct removal, job);
	struct engine *e = removal->engine;

	e->room.freeing -= removal->bytes;
	e->room.jobs--;
	if (removal->then_save_index)
		cache_save_index(e->config.cache, &e->index);
	buffer_free(&removal->objects);
	free(removal);
	fetch_room_freed(e);
	prefetch_soon(e);
}

static void note_use(void *context, uint32_t file)
{
	struct engine *e = context;

	keep_note_use(&e->keep, object_extent(&e->index, file).node);
}

/* Tells the policy what the schedules hold. That is a pass over two epochs, so not for every small change. */
static void scout(struct engine *e)
{
	uint64_t start = clock_now();

	if (e->room.scouted_changes == e->follower.changes || start < e->room.scouted_at)
		return;
	keep_clear_uses(&e->keep);
	for (int slot = 0; slot < e->follower.slots; slot++)
		if (e->follower.tracks[slot].schedule)
			follow_each_use(&e->follower.tracks[slot], &e->index, note_use, e);
	e->room.scouted_changes = e->follower.changes;
	e->room.scouted_at = start + 100 * (clock_now() - start);
}

static bool choose_victim(struct engine *e, uint32_t candidate, uint32_t mark, struct stranger *victim)
{
	struct buffer *strangers = &e->room.strangers;

	if (strangers->size) {
		*victim = ((const struct stranger *)(strangers->data + strangers->size))[-1];
		buffer_cut(strangers, strangers->size - sizeof(*victim));
		return true;
	}
	scout(e);
	uint32_t node = mark ? keep_any_victim(&e->keep, e->objects.states, mark)
	                     : keep_victim(&e->keep, e->objects.states, candidate);
	if (node == INDEX_NONE)
		return false;
	*victim = (struct stranger){index_key(&e->index, node), object_disk_use(&e->objects, node)};
	object_forget(&e->objects, node);
	return true;
}

/* Returns the removal that it started, or NULL if nothing could go. */
static struct removal *evict(struct engine *e, uint32_t candidate, uint64_t bytes, uint32_t mark)
{
	struct removal *removal = NULL;
	struct stranger victim;

	while ((!removal || removal->bytes < bytes) && choose_victim(e, candidate, mark, &victim)) {
		removal = removal ? removal : mem_new(struct removal);
		buffer_add(&removal->objects, &victim, sizeof(victim));
		removal->bytes += victim.bytes;
		e->values->evictions++;
	}
	if (!removal)
		return NULL;
	removal->engine = e;
	e->room.freeing += removal->bytes;
	e->room.jobs++;
	removal->job = (struct loop_job){.run = removal_run, .done = removal_done};
	loop_work(e->config.loop, &removal->job);
	return removal;
}

static uint64_t shortage(struct engine *e, const struct cache_usage *usage, uint64_t cost)
{
	uint64_t wanted = cost + e->room.promised + usage->excess, there = usage->room + e->room.freeing;

	return wanted > there ? wanted - there : 0;
}

bool room_make(struct engine *e, uint32_t candidate, uint64_t cost, uint32_t mark)
{
	struct cache_usage usage = cache_usage(e->config.cache);
	uint64_t missing = shortage(e, &usage, cost);

	if (missing && missing <= usage.own && usage.writable && e->config.source) {
		const struct removal *removal = evict(e, candidate, missing, mark);

		missing -= removal ? min_u64(missing, removal->bytes) : 0;
	}
	e->values->cache_full = missing > 0;
	return !missing;
}

uint32_t room_protect(struct engine *e, uint32_t object)
{
	uint32_t mark = keep_mark(&e->keep);

	keep_protect(&e->keep, object);
	return mark;
}

uint64_t room_free(struct engine *e)
{
	const struct stranger *strangers = (const struct stranger *)e->room.strangers.data;
	struct cache_usage usage = cache_usage(e->config.cache);
	uint64_t bytes = usage.room + e->room.freeing;

	for (size_t i = 0; usage.writable && i < e->room.strangers.size / sizeof(*strangers); i++)
		bytes += strangers[i].bytes;
	return bytes;
}

bool room_may_hold(struct engine *e, enum object_state state)
{
	return state == OBJECT_UNCHECKED || (state == OBJECT_UNKNOWN && !e->room.surveyed) ||
	       cache_usage(e->config.cache).shared;
}

static bool is_object(const struct index_node *record)
{
	return record->kind == INDEX_FILE && !object_is_member(record);
}

static void build_table(struct survey *survey)
{
	const struct index *index = &survey->index;

	survey->table_size = index->count + (uint64_t)index->count / 2 + 1;
	survey->table = mem_zero(survey->table_size, sizeof(*survey->table));
	/* Latest first: after a refresh, an old node and a new one may have the same key. */
	for (uint32_t node = index->count - 1; node != INDEX_ROOT && !survey->engine->room.stop_survey;
	     node--) {
		if (!is_object(&index->nodes[node]))
			continue;
		uint64_t slot = index_key(index, node).low % survey->table_size;
		while (survey->table[slot])
			slot = (slot + 1) % survey->table_size;
		survey->table[slot] = node;
	}
}

static bool survey_found(void *context, struct index_key key, uint64_t bytes)
{
	struct survey *survey = context;
	struct engine *e = survey->engine;

	if (!survey->table)
		build_table(survey);
	for (uint64_t slot = key.low % survey->table_size; survey->table[slot];
	     slot = (slot + 1) % survey->table_size) {
		struct index_key own = index_key(&survey->index, survey->table[slot]);
		uint8_t unknown = OBJECT_UNKNOWN;

		if (own.low == key.low && own.high == key.high) {
			atomic_compare_exchange_strong(&e->objects.states[survey->table[slot]], &unknown,
			                               OBJECT_UNCHECKED);
			return !e->room.stop_survey;
		}
	}
	if (survey->strangers.size < MAX_STRANGERS * sizeof(struct stranger))
		buffer_add(&survey->strangers, &(struct stranger){key, bytes}, sizeof(struct stranger));
	return !e->room.stop_survey;
}

static void survey_run(struct loop_job *job)
{
	struct survey *survey = container_of(job, struct survey, job);

	cache_survey(survey->engine->config.cache, survey_found, survey);
	if (survey->may_trim)
		cache_trim(survey->engine->config.cache);
	free(survey->table);
}

/* A cache that was full at the mount had no room for the index, without which there is no --offline. */
static void trim_and_save_index(struct engine *e)
{
	struct cache_usage usage = cache_usage(e->config.cache);
	AUTO_CLOSE int saved = cache_open_index(e->config.cache, e->index.header->settings);
	bool save = saved < 0 && e->config.save_index && usage.writable && e->index.mapped <= usage.limit / 4;
	uint64_t missing = shortage(e, &usage, save ? cache_cost(e->config.cache, e->index.mapped) : 0);
	struct removal *removal = missing ? evict(e, INDEX_NONE, missing, keep_mark(&e->keep)) : NULL;

	if (removal)
		removal->then_save_index = save;
	else if (save)
		cache_save_index(e->config.cache, &e->index);
}

static void survey_done(struct loop_job *job)
{
	struct survey *survey = container_of(job, struct survey, job);
	struct engine *e = survey->engine;

	buffer_free(&e->room.strangers);
	e->room.strangers = survey->strangers;
	index_unmap(&survey->index);
	free(survey);
	e->room.jobs--;
	e->room.surveying = false;
	if (e->closing)
		return;
	if (e->room.survey_again) {
		room_survey(e);
		return;
	}
	e->room.surveyed = true;
	if (e->config.source)
		trim_and_save_index(e);
	prefetch_soon(e);
}

void room_survey(struct engine *e)
{
	e->room.surveyed = false;
	e->room.survey_again = e->room.surveying;
	if (e->room.surveying)
		return;

	struct survey *survey = mem_new(struct survey);
	if (index_map(&survey->index, e->index_fd) < 0) {
		free(survey);
		return;
	}
	survey->engine = e;
	survey->may_trim = e->config.source;
	survey->job = (struct loop_job){.run = survey_run, .done = survey_done};
	e->room.surveying = true;
	e->room.jobs++;
	loop_work(e->config.loop, &survey->job);
}
