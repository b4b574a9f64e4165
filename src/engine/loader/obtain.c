#include <errno.h>
#include <string.h>

#include "archive/archive.h"
#include "base/bytes.h"
#include "engine/loader/fetch.h"

#define ATTEMPTS 3
/* How long to wait for what another mount is fetching. That one may be stopped. */
#define MAX_WAIT (10 * SECOND)
#define MAX_URGENT_WAIT SECOND
#define MIN_PAUSE (2 * MILLISECOND)
#define MAX_PAUSE (100 * MILLISECOND)
/* Offline, how long to go on trying a cache file that can't be read for now. */
#define MAX_OFFLINE_WAIT (500 * MILLISECOND)

static void produce(struct fetch *fetch);

static void need_buffer(struct fetch *fetch)
{
	if (!fetch->data)
		fetch->data = bytes_new(fetch->extent.length);
}

void obtain_work(struct fetch *fetch, void (*run)(struct loop_job *), void (*done)(struct loop_job *))
{
	fetch->place =
	    (struct object_place){.copy = objects_copy(fetch->loader->objects, fetch->extent.node)};
	fetch->since = clock_now();
	fetch->job = (struct loop_job){.run = run, .done = done};
	loop_work(fetch->loader->c->loop, &fetch->job);
}

static void retry_or_fail(struct fetch *fetch, int status, const char *why)
{
	bool again = status == -EAGAIN ? !fetch->background && fetch->asked_in_background
	                               : status == -EIO && fetch->urgent && ++fetch->attempts < ATTEMPTS;

	if (status == -ETIMEDOUT) {
		/* Readers who came later have time left. */
		fetch_answer(fetch, status, why, true, max_u64(fetch->deadline, clock_now()));
		fetch->deadline = fetch_next_deadline(fetch);
		again = fetch->deadline;
	}
	if (again && !fetch->loader->c->closing)
		produce(fetch);
	else
		fetch_end(fetch, status, why);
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

	bytes_release(fetch->encoded);
	if (fetch->status < 0)
		fetch_end(fetch, fetch->status, fetch->why);
	else
		store(fetch);
}

void obtain_arrived(struct fetch *fetch, int status, const char *why)
{
	if (status < 0) {
		bytes_release(fetch->encoded);
		fetch->encoded = NULL;
		retry_or_fail(fetch, status, why);
	} else if (fetch->encoded) {
		obtain_work(fetch, decode_run, decode_done);
	} else {
		store(fetch);
	}
}

static void read_source(struct fetch *fetch, struct extent extent)
{
	fetch->produced = true;
	if (fetch->loader->c->source)
		transfer_start(fetch, extent);
	else
		obtain_arrived(fetch, -ENETDOWN, "it isn't cached, and the mount is --offline");
}

static void inner_done(struct load *load)
{
	struct fetch *fetch = container_of(load, struct fetch, inner);
	AUTO_FREE char *why = load->why;

	fetch->produced |= load->outcome != OPEN_HIT;
	obtain_arrived(fetch, load->status, why);
}

static bool needs_source(struct loader *l, struct extent extent)
{
	return l->c->source && !context_node(l->c, extent.node)->container &&
	       loader_at_hand(l, extent) < extent.length;
}

bool obtain_should_bypass(struct loader *l, struct extent extent)
{
	const struct index_node *record = context_node(l->c, extent.node);
	uint64_t size = object_is_sparse(record) ? extent.length + 2 * CACHE_BLOCK : record->size;

	return needs_source(l, extent) &&
	       !residency_make_space(l->residency, extent.node, cache_cost(l->c->cache, size), 0);
}

static void read_container(struct fetch *fetch)
{
	struct loader *l = fetch->loader;
	struct extent stored = {fetch->record.container, fetch->record.offset, fetch->record.length};

	need_buffer(fetch);
	fetch->encoded = fetch->record.codec == INDEX_RAW ? NULL : bytes_new(stored.length);
	/* A page is cached decoded, so its encoded bytes needn't be as well. */
	if (fetch->record.flags & INDEX_PAGE ? needs_source(l, stored) : obtain_should_bypass(l, stored)) {
		read_source(fetch, stored);
		return;
	}
	fetch->inner = (struct load){.extent = stored,
	                             .data = fetch->encoded ? fetch->encoded : fetch->data,
	                             .urgent = fetch->urgent,
	                             .deadline = fetch->deadline,
	                             .done = inner_done};
	loader_start(l, &fetch->inner);
}

void obtain_unclaim(struct fetch *fetch)
{
	if (fetch->claimed)
		cache_unclaim(fetch->loader->c->cache, fetch->key, fetch->extent.offset,
		              fetch->extent.length);
	fetch->claimed = false;
}

static void produce(struct fetch *fetch)
{
	if (fetch->record.flags & INDEX_STREAMED) {
		decompress(fetch);
		return;
	}
	if (!fetch->uncached && !store_reserve(fetch)) {
		fetch_set_uncached(fetch);
		obtain_unclaim(fetch);
	}
	if (fetch->record.container)
		read_container(fetch);
	else
		read_source(fetch, fetch->extent);
}

static void look_run(struct loop_job *job)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	struct cache *cache = fetch->loader->c->cache;
	struct extent extent = fetch->extent, blocks = blocks_around(&fetch->record, extent);
	AUTO_FREE uint8_t *around = blocks.length > extent.length ? mem_alloc(blocks.length) : NULL;
	uint64_t start = clock_now();

	/* Before the look, or another mount could store it and let go in between. */
	bool taken = false;
	if (fetch->claimed) {
		fetch->claimed = cache_claim(cache, fetch->key, extent.offset, extent.length);
		taken = !fetch->claimed;
	}
	if (object_is_sparse(&fetch->record))
		fetch->status = cache_get_blocks(cache, fetch->key, &fetch->place.copy, blocks.offset,
		                                 around ? around : fetch->data, blocks.length);
	else
		fetch->status = cache_load(cache, fetch->key, fetch->data, extent.length, &fetch->place);
	if (around && fetch->status == 0)
		memcpy(fetch->data, around + (extent.offset - blocks.offset), extent.length);
	if (taken && fetch->status == -ENOENT)
		fetch->status = -EINPROGRESS;
	fetch->took = clock_now() - start;
}

static void look_again(struct loop_timer *timer)
{
	obtain_from_disk(container_of(timer, struct fetch, retry));
}

/* Returns false if it has waited that long already. */
static bool pause_for_up_to(struct fetch *fetch, uint64_t limit)
{
	uint64_t pause = clamp_u64(fetch->waited / 2, MIN_PAUSE, MAX_PAUSE);

	if (fetch->waited >= limit || fetch->loader->c->closing)
		return false;
	fetch->waited += pause;
	fetch->retry.fire = look_again;
	loop_timer_start(fetch->loader->c->loop, &fetch->retry, pause);
	return true;
}

static void note_not_on_disk(struct fetch *fetch, struct extent blocks)
{
	struct loader *l = fetch->loader;
	bool lost = fetch->status != -EBADMSG && objects_least_state(l->objects, blocks) >= OBJECT_UNCHECKED;

	if (fetch->status == -EBADMSG || (lost && !cache_usage(l->c->cache).shared)) {
		l->c->values->damaged++;
		context_log(l->c, blocks.node, "its cached copy is damaged or gone; fetching it again");
	}
	if (lost)
		residency_note_loss(l->residency);
	objects_set_absent(l->objects, blocks);
}

static void look_done(struct loop_job *job)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	struct loader *l = fetch->loader;
	struct extent blocks = blocks_around(&fetch->record, fetch->extent);

	if (fetch->status == 0 || fetch->status == -EBADMSG)
		metrics_stage(l->c->metrics, STAGE_CHECKSUM, fetch->took);
	if (fetch->status == 0)
		objects_set_ready(l->objects, blocks, fetch->place);
	if (fetch->status == -ESTALE) {
		/* A part of it was evicted, or all. */
		objects_reload(l->objects, blocks.node);
		if (objects_least_state(l->objects, blocks) >= OBJECT_UNCHECKED &&
		    pause_for_up_to(fetch, MAX_URGENT_WAIT))
			return;
	} else if (fetch->status == -EINPROGRESS) {
		fetch->produced = true;
		if (pause_for_up_to(fetch, fetch->urgent ? MAX_URGENT_WAIT : MAX_WAIT))
			return;
	} else if (cache_may_pass(fetch->status)) {
		if (!l->c->source && pause_for_up_to(fetch, MAX_OFFLINE_WAIT))
			return;
	} else if (fetch->status < 0) {
		note_not_on_disk(fetch, blocks);
	}
	if (fetch->decompressed && --l->collecting == 0)
		decompress_advance(l);
	if (fetch->status == 0) {
		fetch_end(fetch, 0, NULL);
	} else if (!l->c->source && fetch->status != -EINPROGRESS && cache_may_pass(fetch->status)) {
		fetch->why = mem_printf("its cached copy can't be read now: %s", strerror(-fetch->status));
		fetch_end(fetch, -EIO, fetch->why);
	} else {
		produce(fetch);
	}
}

void obtain_from_disk(struct fetch *fetch)
{
	const struct context *c = fetch->loader->c;

	fetch->claimed = c->source && !(fetch->record.flags & INDEX_STREAMED) && cache_usage(c->cache).shared;
	need_buffer(fetch);
	obtain_work(fetch, look_run, look_done);
}

void obtain(struct fetch *fetch)
{
	struct loader *l = fetch->loader;
	uint32_t node = fetch->extent.node;

	fetch->was_read =
	    !object_is_sparse(&fetch->record) && residency_was_opened(l->residency, node, UINT32_MAX);
	if (!object_is_member(&fetch->record)) {
		fetch->key = index_key(&l->c->index, node);
		if (residency_may_hold(l->residency, node, fetch->extent.offset)) {
			obtain_from_disk(fetch);
			return;
		}
	}
	produce(fetch);
}
