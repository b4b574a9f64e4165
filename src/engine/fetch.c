#include "engine/fetch.h"

#include <errno.h>
#include <string.h>

#include "archive/archive.h"
#include "base/mem.h"
#include "engine/state.h"

#define ATTEMPTS 3
#define MAX_SPENT_BYTES (96 * MIB)
/* Beyond this backlog a slow cache disk loses what readers fetch, rather than we our memory. */
#define MAX_STORING_BYTES (160 * MIB)
#define UNCLAIMED_LIFE (30 * SECOND)

enum fetch_stage {
	FETCH_RUNNING,
	FETCH_STORING,
	FETCH_HELD,
};

struct waiter {
	struct list link;
	struct range *range;
	struct extent part;
	uint8_t *into;
	bool started_it;
};

struct fetch {
	struct engine *engine;
	struct fetch *next; /* in its bucket */
	struct list link;   /* in `expected`, `spent`, `crowded_out`, or an expansion's list */
	struct list waiters;
	struct extent extent;
	struct index_node record;
	struct index_key key;
	uint8_t *data;
	enum fetch_stage stage;

	bool urgent, durable, alone, opened_before, at_source;
	bool produced; /* it took more than the cache disk */
	bool unkept, spent, expanded;
	bool ahead_of_removal; /* its store began while room was still being freed */
	unsigned pins;         /* callers up the stack who are using it */
	unsigned attempts, expected;
	uint32_t mark;
	struct origin origin;
	uint64_t promised; /* room in the cache */
	uint64_t deadline, since, served;

	/* For the step under way. */
	struct loop_job job;
	struct source_read read;
	struct range inner;
	char *path;
	uint8_t *encoded;
	uint64_t copy, took;
	int status;
	char *why;
};

struct expansion {
	struct list link, fetches;
	struct engine *engine;
	struct archive_expansion request;
	uint64_t promised;
	bool has_turn, started;
};

static void look_on_disk(struct fetch *fetch);
static void produce(struct fetch *fetch);
static void start_store(struct fetch *fetch);
static void advance_expansions(struct engine *e);

void fetches_init(struct fetches *fetches)
{
	list_init(&fetches->expected);
	list_init(&fetches->spent);
	list_init(&fetches->crowded_out);
	list_init(&fetches->expansions);
}

static struct fetch **bucket_of(struct engine *e, uint32_t node, uint64_t offset)
{
	uint64_t segment = object_is_sparse(&e->index.nodes[node]) ? offset / FETCH_SEGMENT : 0;

	return &e->fetches.buckets[(node + segment * 40503) % ARRAY_SIZE(e->fetches.buckets)];
}

struct fetch *fetch_find(struct engine *e, uint32_t node, uint64_t offset)
{
	struct fetch *fetch = e->fetches.count ? *bucket_of(e, node, offset) : NULL;

	while (fetch && (fetch->extent.node != node || offset - fetch->extent.offset >= fetch->extent.length))
		fetch = fetch->next;
	return fetch;
}

struct extent fetch_extent(const struct fetch *fetch)
{
	return fetch->extent;
}

bool fetch_has_arrived(const struct fetch *fetch)
{
	return fetch->stage != FETCH_RUNNING;
}

bool fetch_is_being_stored(const struct fetch *fetch)
{
	return fetch->stage == FETCH_STORING;
}

static void set_unkept(struct fetch *fetch)
{
	if (!fetch->unkept)
		fetch->engine->fetches.unkept_bytes += fetch->extent.length;
	fetch->unkept = true;
}

static void unlist(struct fetch *fetch)
{
	list_remove(&fetch->link);
	if (fetch->spent)
		fetch->engine->fetches.spent_bytes -= fetch->extent.length;
	fetch->spent = false;
}

static uint64_t cost_of(const struct fetch *fetch)
{
	const struct cache *cache = fetch->engine->config.cache;

	return object_is_sparse(&fetch->record) ? cache_blocks_cost(cache, fetch->extent.length)
	                                        : cache_cost(cache, fetch->extent.length);
}

static void break_promise(struct fetch *fetch)
{
	fetch->engine->room.promised -= fetch->promised;
	fetch->promised = 0;
}

/* Takes it out of sight, so that whoever asks next starts anew. */
static void unhash(struct fetch *fetch)
{
	struct fetch **link = bucket_of(fetch->engine, fetch->extent.node, fetch->extent.offset);

	while (*link && *link != fetch)
		link = &(*link)->next;
	if (*link)
		*link = fetch->next;
}

static void destroy(struct fetch *fetch)
{
	struct engine *e = fetch->engine;

	unhash(fetch);
	unlist(fetch);
	break_promise(fetch);
	e->fetches.count--;
	if (fetch->unkept)
		e->fetches.unkept_bytes -= fetch->extent.length;
	free(fetch->data);
	free(fetch->path);
	free(fetch->why);
	free(fetch);
	prefetch_soon(e);
}

static void trim_held(struct engine *e, const struct fetch *newest)
{
	struct fetches *all = &e->fetches;

	list_for_each (link, &all->spent) {
		struct fetch *fetch = container_of(link, struct fetch, link);

		if (all->spent_bytes <= min_u64(MAX_SPENT_BYTES, e->config.memory / 4))
			break;
		if (fetch != newest && !fetch->pins)
			destroy(fetch);
	}
	/* The prefetcher stops at the limit, but doesn't foresee writes that fail. */
	list_for_each (link, &all->expected) {
		struct fetch *fetch = container_of(link, struct fetch, link);

		if (all->unkept_bytes <= e->config.memory + e->depth.bytes + MAX_SPENT_BYTES)
			break;
		if (fetch != newest && !fetch->pins)
			destroy(fetch);
	}
}

/* Puts a fetch that is held into the list where it now belongs. */
static void shelve(struct fetch *fetch)
{
	struct fetches *all = &fetch->engine->fetches;

	if (fetch->stage != FETCH_HELD || fetch->pins)
		return;
	if (object_is_sparse(&fetch->record) && !fetch->expected && fetch->served >= fetch->extent.length) {
		destroy(fetch);
		return;
	}
	unlist(fetch);
	fetch->since = clock_now();
	fetch->spent = !fetch->expected;
	all->spent_bytes += fetch->spent ? fetch->extent.length : 0;
	list_append(fetch->spent ? &all->spent : &all->expected, &fetch->link);
	trim_held(fetch->engine, fetch);
}

static void copy_out(struct fetch *fetch, struct extent part, uint8_t *into)
{
	if (into) {
		memcpy(into, fetch->data + (part.offset - fetch->extent.offset), part.length);
		fetch->served += part.length;
	}
}

static void answer(struct fetch *fetch, struct waiter *waiter, int status, const char *why)
{
	struct range *range = waiter->range;

	if (status == 0)
		copy_out(fetch, waiter->part, waiter->into);
	if (fetch->produced) {
		range->outcome = max_u64(range->outcome, waiter->started_it ? OPEN_MISS : OPEN_LATE);
		range->cause = prefetch_is_held_up_by_disk(fetch->engine) ? CAUSE_DISK : CAUSE_SOURCE;
	}
	list_remove(&waiter->link);
	free(waiter);
	range_part_done(range, status, why);
}

/* Answers the waiters whose deadlines are at or before `due`; those that want it durable only if `settled`.
 */
static void answer_waiters(struct fetch *fetch, int status, const char *why, bool settled, uint64_t due)
{
	struct list chosen;

	list_init(&chosen);
	list_for_each (link, &fetch->waiters) {
		const struct range *range = container_of(link, struct waiter, link)->range;

		if ((settled || !range->durable) && range->deadline <= due) {
			list_remove(link);
			list_append(&chosen, link);
		}
	}
	fetch->pins++;
	list_for_each (link, &chosen)
		answer(fetch, container_of(link, struct waiter, link), status, why);
	fetch->pins--;
}

static void stop_running(struct fetch *fetch, enum fetch_stage next)
{
	struct fetches *all = &fetch->engine->fetches;

	all->running--;
	all->running_bytes -= fetch->extent.length;
	fetch->stage = next;
	prefetch_soon(fetch->engine);
}

static void fail(struct fetch *fetch, int status, const char *why)
{
	stop_running(fetch, FETCH_STORING);
	unhash(fetch);
	answer_waiters(fetch, status, why, true, UINT64_MAX);
	destroy(fetch);
}

static void retry_or_fail(struct fetch *fetch, int status, const char *why)
{
	bool again = status == -EIO && fetch->urgent && ++fetch->attempts < ATTEMPTS;

	if (status == -ETIMEDOUT) {
		/* Readers who came later have time left. */
		answer_waiters(fetch, status, why, true, max_u64(fetch->deadline, clock_now()));
		again = !list_empty(&fetch->waiters);
		if (again)
			fetch->deadline = list_first(&fetch->waiters, struct waiter, link)->range->deadline;
	}
	if (again && !fetch->engine->closing)
		produce(fetch);
	else
		fail(fetch, status, why);
}

static void hold(struct fetch *fetch)
{
	fetch->stage = FETCH_HELD;
	set_unkept(fetch);
	answer_waiters(fetch, 0, NULL, false, UINT64_MAX);
	answer_waiters(fetch, -ENOSPC, "the cache has no room for it", true, UINT64_MAX);
	shelve(fetch);
}

/* Records that a job found the bytes on disk, or put them there. False if they went to a copy that is gone.
 */
static bool mark_ready(struct fetch *fetch)
{
	struct objects *objects = &fetch->engine->objects;

	if (object_is_sparse(&fetch->record)) {
		struct sparse *sparse = object_sparse(objects, fetch->extent.node);

		if (!sparse->copy)
			sparse->copy = fetch->copy;
		if (sparse->copy != fetch->copy)
			return false;
		if (fetch->status == -ESTALE)
			object_reload(objects, fetch->extent.node);
	}
	if (fetch->status == 0)
		object_set_state(objects, fetch->extent, OBJECT_READY);
	return fetch->status == 0;
}

static void start_job(struct fetch *fetch, void (*run)(struct loop_job *), void (*done)(struct loop_job *))
{
	if (object_is_sparse(&fetch->record))
		fetch->copy = object_sparse(&fetch->engine->objects, fetch->extent.node)->copy;
	fetch->since = clock_now();
	fetch->job = (struct loop_job){.run = run, .done = done};
	loop_work(fetch->engine->config.loop, &fetch->job);
}

static void store_run(struct loop_job *job)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	struct cache *cache = fetch->engine->config.cache;
	struct extent extent = fetch->extent;

	if (object_is_sparse(&fetch->record))
		fetch->status = cache_put_blocks(cache, fetch->key, &fetch->copy, extent.offset, fetch->data,
		                                 extent.length);
	else
		fetch->status = cache_put(cache, fetch->key, fetch->data, extent.length);
}

static void store_done(struct loop_job *job)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	struct engine *e = fetch->engine;

	if (fetch->status == -ENOSPC && fetch->ahead_of_removal) {
		if (e->room.freeing)
			list_append(&e->fetches.crowded_out, &fetch->link);
		else
			start_store(fetch);
		return;
	}
	metrics_stage(e->config.metrics, STAGE_CACHE_WRITE, clock_now() - fetch->since);
	e->fetches.storing--;
	e->fetches.storing_bytes -= fetch->extent.length;
	break_promise(fetch);
	if (mark_ready(fetch)) {
		unhash(fetch);
		answer_waiters(fetch, 0, NULL, true, UINT64_MAX);
		destroy(fetch);
	} else {
		e->values->bytes_not_kept += fetch->extent.length;
		hold(fetch);
	}
}

static void start_store(struct fetch *fetch)
{
	fetch->ahead_of_removal = fetch->engine->room.freeing > 0;
	start_job(fetch, store_run, store_done);
}

void fetch_room_freed(struct engine *e)
{
	list_for_each (link, &e->fetches.crowded_out) {
		list_remove(link);
		start_store(container_of(link, struct fetch, link));
	}
	advance_expansions(e);
}

static void arrive(struct fetch *fetch)
{
	struct engine *e = fetch->engine;

	stop_running(fetch, FETCH_STORING);
	if (!fetch->promised || (e->fetches.storing_bytes > MAX_STORING_BYTES && !fetch->durable)) {
		break_promise(fetch);
		e->values->bytes_not_kept += fetch->produced ? fetch->extent.length : 0;
		hold(fetch);
		return;
	}
	e->fetches.storing++;
	e->fetches.storing_bytes += fetch->extent.length;
	start_store(fetch);
	answer_waiters(fetch, 0, NULL, false, UINT64_MAX);
}

static void decode_run(struct loop_job *job)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	struct error error;

	fetch->status = archive_decode(&fetch->record, fetch->encoded, fetch->data, &error);
	if (fetch->status < 0)
		fetch->why = mem_string(error.text);
}

static void decode_done(struct loop_job *job)
{
	struct fetch *fetch = container_of(job, struct fetch, job);

	free(fetch->encoded);
	if (fetch->status < 0)
		fail(fetch, fetch->status, fetch->why);
	else
		arrive(fetch);
}

static void stored_bytes_came(struct fetch *fetch, int status, const char *why)
{
	if (status < 0) {
		free(fetch->encoded);
		fetch->encoded = NULL;
		retry_or_fail(fetch, status, why);
	} else if (fetch->encoded) {
		start_job(fetch, decode_run, decode_done);
	} else {
		arrive(fetch);
	}
}

static void source_done(struct source_read *read, int status, const char *why)
{
	struct fetch *fetch = container_of(read, struct fetch, read);
	struct engine *e = fetch->engine;
	uint64_t now = clock_now();

	fetch->at_source = false;
	e->fetches.at_source--;
	e->fetches.source_gets++;
	if (status == 0) {
		e->values->fetches++;
		if (fetch->opened_before)
			e->values->bytes_refetched += read->length;
		depth_note_read(&e->depth, read->length, fetch->since, now, fetch->alone);
		metrics_stage(e->config.metrics, STAGE_SOURCE, now - fetch->since);
		engine_trace(e, "fetch", fetch->extent.node, 0, read->length, fetch->since, now);
	}
	stored_bytes_came(fetch, status, why);
}

static void read_source(struct fetch *fetch, struct extent extent, uint8_t *into)
{
	struct engine *e = fetch->engine;
	char path[INDEX_PATH_SIZE];

	fetch->produced = true;
	if (!e->config.source) {
		stored_bytes_came(fetch, -ENETDOWN, "it isn't cached, and the mount is --offline");
		return;
	}
	if (!fetch->path) {
		index_source_path(&e->index, extent.node, path);
		fetch->path = mem_string(path);
	}
	fetch->read = (struct source_read){
	    .path = fetch->path,
	    .size = e->index.nodes[extent.node].size,
	    .version = e->index.nodes[extent.node].version,
	    .offset = extent.offset,
	    .length = extent.length,
	    .data = into,
	    .urgent = fetch->urgent,
	    .deadline = fetch->deadline,
	    .done = source_done,
	};
	fetch->alone = e->fetches.at_source++ == 0;
	fetch->at_source = true;
	e->fetches.source_puts++;
	fetch->since = clock_now();
	source_read(e->config.source, &fetch->read);
}

static void inner_done(struct range *range)
{
	struct fetch *fetch = container_of(range, struct fetch, inner);
	AUTO_FREE char *why = range->why;

	fetch->produced |= range->outcome != OPEN_HIT;
	stored_bytes_came(fetch, range->status, why);
}

static bool is_here_or_coming(struct engine *e, struct extent extent)
{
	uint64_t block = object_block_size(&e->index.nodes[extent.node]);

	for (uint64_t at = extent.offset / block * block; at < extent.offset + extent.length; at += block)
		if (object_state(&e->objects, extent.node, at) < OBJECT_UNCHECKED &&
		    !fetch_find(e, extent.node, at))
			return false;
	return true;
}

bool fetch_should_bypass(struct engine *e, struct extent extent)
{
	const struct index_node *record = &e->index.nodes[extent.node];
	uint64_t size = object_is_sparse(record) ? extent.length + 2 * CACHE_BLOCK : record->size;

	return e->config.source && !record->container && !is_here_or_coming(e, extent) &&
	       !room_make(e, extent.node, cache_cost(e->config.cache, size), 0);
}

static void read_container(struct fetch *fetch)
{
	struct engine *e = fetch->engine;
	struct extent stored = {fetch->record.container, fetch->record.offset, fetch->record.length};

	fetch->encoded = fetch->record.codec == INDEX_RAW ? NULL : mem_alloc(stored.length);
	uint8_t *into = fetch->encoded ? fetch->encoded : fetch->data;
	/* A page is cached decoded, so its encoded bytes needn't be as well. */
	bool direct = fetch->record.flags & INDEX_PAGE ? !e->index.nodes[stored.node].container &&
	                                                     e->config.source && !is_here_or_coming(e, stored)
	                                               : fetch_should_bypass(e, stored);
	if (direct && stored.length) {
		read_source(fetch, stored, into);
		return;
	}
	fetch->inner = (struct range){.engine = e,
	                              .extent = stored,
	                              .data = into,
	                              .urgent = fetch->urgent,
	                              .deadline = fetch->deadline,
	                              .done = inner_done};
	range_start(&fetch->inner);
}

static void expansion_done(struct archive_expansion *request, int status, const char *why)
{
	struct expansion *expansion = container_of(request, struct expansion, request);
	struct engine *e = expansion->engine;

	list_remove(&expansion->link);
	e->room.promised -= expansion->promised;
	object_reload(&e->objects, request->node);
	list_for_each (link, &expansion->fetches) {
		struct fetch *fetch = container_of(link, struct fetch, link);

		list_remove(link);
		if (status < 0) {
			fail(fetch, status, why);
		} else {
			e->fetches.collecting++;
			look_on_disk(fetch);
		}
	}
	free(expansion);
	advance_expansions(e);
}

/* Returns false if there is no room, and nobody needs the stream enough to push out others. */
static bool make_room_for(struct expansion *expansion, uint64_t cost)
{
	struct engine *e = expansion->engine;
	uint32_t node = expansion->request.node, mark = 0;
	bool urgent = false;

	list_for_each (link, &expansion->fetches) {
		const struct fetch *fetch = container_of(link, struct fetch, link);

		urgent |= fetch->urgent;
		mark = mark ? mark : fetch->mark;
	}
	if (!room_make(e, node, cost, urgent ? room_protect(e, node) : mark))
		return urgent;
	e->room.promised += expansion->promised = cost;
	return true;
}

/* Or, with the link down, each in the queue would wait out a whole timeout in its turn. */
static bool has_timed_out(const struct expansion *expansion)
{
	const struct fetch *latest = container_of(expansion->fetches.prev, struct fetch, link);

	return expansion->engine->values->source.down && clock_now() > latest->deadline;
}

/* Streams that don't fit side by side take turns, or each would push out the other before it was read. */
static void advance_expansions(struct engine *e)
{
	bool others = e->fetches.collecting > 0;

	list_for_each (link, &e->fetches.expansions) {
		struct expansion *expansion = container_of(link, struct expansion, link);
		uint32_t node = expansion->request.node;

		if (!expansion->started) {
			uint64_t cost = cache_blocks_cost(e->config.cache, e->index.nodes[node].size) -
			                object_disk_use(&e->objects, node);
			uint64_t room = cache_usage(e->config.cache).room;

			if (!expansion->has_turn && has_timed_out(expansion)) {
				expansion_done(&expansion->request, -ETIMEDOUT,
				               "the source can't be reached");
				return;
			}
			if (!expansion->has_turn && others && room < e->room.promised + cost)
				return;
			if (!expansion->has_turn && !make_room_for(expansion, cost)) {
				expansion_done(&expansion->request, -ENOSPC, "the cache has no room for it");
				return;
			}
			expansion->has_turn = true;
			if (e->room.freeing && room < e->room.promised)
				return;
			expansion->started = true;
			archive_expand(&expansion->request);
		}
		others = true;
	}
}

/* A stream can't be read by range: all of it is decoded into the cache, and then we look there again. */
static void expand(struct fetch *fetch)
{
	struct engine *e = fetch->engine;
	uint32_t node = fetch->extent.node;

	if (fetch->expanded || e->closing) {
		fail(fetch, -ENOSPC,
		     "it was decoded, but didn't stay in the cache; raise --cache-size, or repack it with "
		     "mdsfs pack");
		return;
	}
	fetch->expanded = fetch->produced = true;
	list_for_each (link, &e->fetches.expansions) {
		struct expansion *running = container_of(link, struct expansion, link);

		if (running->request.node == node) {
			list_append(&running->fetches, &fetch->link);
			return;
		}
	}
	struct expansion *expansion = mem_new(struct expansion);
	expansion->engine = e;
	list_init(&expansion->fetches);
	list_append(&expansion->fetches, &fetch->link);
	list_append(&e->fetches.expansions, &expansion->link);
	expansion->request = (struct archive_expansion){e->config.loop,    e->config.source, e->config.cache,
	                                                e->config.timeout, &e->index,        node,
	                                                expansion_done};
	advance_expansions(e);
}

static void produce(struct fetch *fetch)
{
	struct engine *e = fetch->engine;

	if (fetch->record.flags & INDEX_STREAMED) {
		expand(fetch);
		return;
	}
	if (!fetch->promised && !fetch->unkept) {
		uint64_t cost = cost_of(fetch);

		if (!object_is_member(&fetch->record) && room_make(e, fetch->extent.node, cost, fetch->mark))
			e->room.promised += fetch->promised = cost;
		else
			set_unkept(fetch);
	}
	if (fetch->record.container)
		read_container(fetch);
	else
		read_source(fetch, fetch->extent, fetch->data);
}

static void look_run(struct loop_job *job)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	struct cache *cache = fetch->engine->config.cache;
	struct extent extent = fetch->extent;
	uint64_t start = clock_now();

	if (object_is_sparse(&fetch->record))
		fetch->status = cache_get_blocks(cache, fetch->key, &fetch->copy, extent.offset, fetch->data,
		                                 extent.length);
	else
		fetch->status = cache_get(cache, fetch->key, fetch->data, extent.length);
	fetch->took = clock_now() - start;
}

static void look_done(struct loop_job *job)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	struct engine *e = fetch->engine;
	bool promised_to_be_there = object_least_state(&e->objects, fetch->extent) == OBJECT_UNCHECKED;

	if (fetch->status != -ENOENT)
		metrics_stage(e->config.metrics, STAGE_CHECKSUM, fetch->took);
	mark_ready(fetch);
	if (fetch->expanded && --e->fetches.collecting == 0)
		advance_expansions(e);
	if (fetch->status == 0) {
		stop_running(fetch, FETCH_STORING);
		unhash(fetch);
		answer_waiters(fetch, 0, NULL, true, UINT64_MAX);
		destroy(fetch);
		return;
	}
	if (fetch->status == -EBADMSG ||
	    (fetch->status == -ENOENT && promised_to_be_there && !cache_usage(e->config.cache).shared)) {
		e->values->damaged++;
		engine_log(e, fetch->extent.node, "its cached copy is damaged or gone; fetching it again");
	}
	object_set_state(&e->objects, fetch->extent, OBJECT_ABSENT);
	produce(fetch);
}

static void look_on_disk(struct fetch *fetch)
{
	start_job(fetch, look_run, look_done);
}

static void note_claim(struct fetch *fetch, const struct range *range)
{
	bool expect = range->claim == CLAIM_EXPECT || (range->claim == CLAIM_EXPECT_NEW && !fetch->expected);

	if (expect) {
		fetch->expected++;
		fetch->origin = range->origin;
	} else if (range->claim == CLAIM_USE && fetch->expected) {
		fetch->expected--;
	}
}

static void add_waiter(struct fetch *fetch, struct range *range, struct extent part, uint8_t *into,
                       bool started_it)
{
	struct waiter *waiter = mem_alloc(sizeof(*waiter));

	*waiter = (struct waiter){.range = range, .part = part, .into = into, .started_it = started_it};
	list_append(&fetch->waiters, &waiter->link);
	fetch->urgent |= range->urgent;
	fetch->durable |= range->durable;
	fetch->mark = fetch->mark ? fetch->mark : range->mark;
	range->parts++;
}

void fetch_join(struct fetch *fetch, struct range *range, struct extent part, uint8_t *into)
{
	struct engine *e = fetch->engine;
	uint64_t cost = cost_of(fetch);

	note_claim(fetch, range);
	if (range->urgent && !fetch->urgent && fetch->at_source)
		source_promote(e->config.source, &fetch->read);
	if (fetch->stage != FETCH_RUNNING && !range->durable) {
		copy_out(fetch, part, into);
		shelve(fetch);
		return;
	}
	add_waiter(fetch, range, part, into, false);
	if (!range->durable || !fetch->unkept || fetch->stage == FETCH_STORING)
		return;
	/* It wasn't going to be kept, and now it has to be. */
	if (!fetch->promised && room_make(e, part.node, cost, range->mark))
		e->room.promised += fetch->promised = cost;
	if (fetch->stage == FETCH_HELD) {
		unlist(fetch);
		e->fetches.running++;
		e->fetches.running_bytes += fetch->extent.length;
		arrive(fetch);
	}
}

void fetch_start(struct range *range, struct extent run, struct extent part, uint8_t *into)
{
	struct engine *e = range->engine;
	struct fetch *fetch = mem_new(struct fetch), **bucket = bucket_of(e, run.node, run.offset);

	fetch->engine = e;
	fetch->extent = run;
	fetch->record = e->index.nodes[run.node];
	fetch->data = mem_alloc(run.length);
	fetch->deadline = range->deadline;
	fetch->opened_before = !object_is_sparse(&fetch->record) && e->keep.last_use[run.node];
	list_init(&fetch->link);
	list_init(&fetch->waiters);
	fetch->next = *bucket;
	*bucket = fetch;
	e->fetches.count++;
	e->fetches.running++;
	e->fetches.running_bytes += run.length;
	note_claim(fetch, range);
	add_waiter(fetch, range, part, into, true);

	if (object_is_member(&fetch->record)) {
		produce(fetch);
		return;
	}
	fetch->key = index_key(&e->index, run.node);
	if (room_may_hold(e, object_state(&e->objects, run.node, run.offset)))
		look_on_disk(fetch);
	else
		produce(fetch);
}

void fetch_release(struct engine *e, uint32_t node)
{
	struct fetch *fetch = fetch_find(e, node, 0);

	if (fetch && fetch->stage == FETCH_HELD && !fetch->expected && !fetch->pins)
		destroy(fetch);
}

static bool is_abandoned(const struct fetch *fetch, uint64_t now)
{
	const struct track *track = &fetch->engine->follower.tracks[fetch->origin.slot];

	if (fetch->spent || !fetch->origin.era)
		return now > fetch->since + UNCLAIMED_LIFE;
	/* A schedule's successor often begins with the same samples, so they get a moment. */
	if (track->era != fetch->origin.era)
		return now > fetch->since + SECOND;
	return fetch->origin.place + FOLLOW_WINDOW < track->position ||
	       (fetch->origin.place + (track->epoch_end - track->epoch_start) / 4 < track->position &&
	        fetch->origin.place < track->epoch_start);
}

void fetch_expire(struct engine *e, uint64_t now, bool all)
{
	struct list *lists[] = {&e->fetches.expected, &e->fetches.spent};

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		list_for_each (link, lists[i]) {
			struct fetch *fetch = container_of(link, struct fetch, link);

			if (!fetch->pins && (all || is_abandoned(fetch, now)))
				destroy(fetch);
		}
	}
}
