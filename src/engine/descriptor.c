/* Opens that are answered with a descriptor, for the preload library: a cache file's, or a sealed memfd. */
#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/mem.h"
#include "engine/state.h"

#define MAX_MEMFD (2 * GIB)
#define STEP (32 * MIB)
/* Another mount may remove a file while we fill it. */
#define MAX_PASSES 3

static uint64_t size_of(const struct engine_op *op)
{
	return op->range.engine->index.nodes[op->node].size;
}

static uint64_t memory_budget(const struct engine *e)
{
	return max_u64(e->config.memory / 2, CACHE_WHOLE_MAX);
}

static bool fits_memory(const struct engine_op *op)
{
	return size_of(op) <= min_u64(MAX_MEMFD, memory_budget(op->range.engine));
}

static void copy_done(struct range *range)
{
	struct engine_op *op = container_of(range, struct engine_op, range);
	int status = op_status(op);
	char name[OBJECT_MEMFD_NAME_SIZE];

	object_memfd_name(range->engine->config.shared->supervisor, op->node, name);
	int fd = status < 0 ? status : file_from_memory(name, range->data, range->extent.length);

	op_note_wait(op);
	fetch_release(range->engine, op->node);
	op_finish_open(op, fd < 0 ? fd : 0, fd, range->extent.length);
}

static struct range copy_range(const struct engine_op *op)
{
	uint64_t size = size_of(op);

	return (struct range){
	    .extent = {op->node, 0, size}, .data = mem_alloc(size), .claim = CLAIM_USE, .done = copy_done};
}

static void refuse_for_size(struct engine_op *op)
{
	struct engine *e = op->range.engine;

	engine_log(e, op->node,
	           "without FUSE a file must fit in the cache, and an archive's member in half of --memory; "
	           "raise them");
	e->values->errors++;
	op_finish_open(op, -EFBIG, -1, 0);
}

/* Negative if it isn't all there. */
static int open_cache_file(struct engine *e, uint32_t node)
{
	char path[CACHE_PATH_SIZE];
	struct stat info;

	if (object_least_state(&e->objects, object_extent(&e->index, node)) != OBJECT_READY)
		return -1;
	object_data_path(&e->objects, node, path);
	int fd = openat(cache_folder(e->config.cache), path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && fstat(fd, &info) == 0 && (uint64_t)info.st_size == e->index.nodes[node].size)
		return fd;
	file_close_variable(&fd);
	object_reload(&e->objects, node);
	return -1;
}

/* The room that it needs may be pinned by another, so it waits for one to finish. */
static void park(struct engine_op *op)
{
	struct descriptors *all = &op->range.engine->descriptors;

	op->stepping = false;
	all->running--;
	list_append(&all->parked, &op->link);
}

/* Returns false if the op has to go through the file again. */
static bool end_pass(struct engine_op *op)
{
	int status = op->range.status;
	int fd = status == 0 ? open_cache_file(op->range.engine, op->node) : -1;

	if (fd >= 0)
		op_finish_open(op, 0, fd, size_of(op));
	else if (!op->done)
		op_finish_open(op, -EINTR, -1, 0);
	else if (status < 0 && status != -ENOSPC)
		op_finish_open(op, op_status(op), -1, 0);
	else if (fits_memory(op))
		op_get(op, copy_range(op));
	else if (status == -ENOSPC && op->range.engine->descriptors.running > 1)
		park(op);
	else if (++op->passes == MAX_PASSES)
		refuse_for_size(op);
	else
		return false;
	return true;
}

static void step_done(struct range *range);

static struct range step_range(const struct engine_op *op, uint64_t offset)
{
	/* With no other way to serve it, it may push out anything that isn't pinned. */
	uint32_t mark = fits_memory(op) ? 0 : room_protect(op->range.engine, op->node);

	return (struct range){.extent = {op->node, offset, min_u64(STEP, size_of(op) - offset)},
	                      .durable = true,
	                      .mark = mark,
	                      .claim = CLAIM_USE,
	                      .done = step_done};
}

/* A large file goes into the cache a step at a time. Steps that are there already finish at once, hence the
 * loop. */
static void step_done(struct range *range)
{
	struct engine_op *op = container_of(range, struct engine_op, range);

	op->step_done = true;
	if (op->stepping)
		return;
	for (op->stepping = true; op->step_done;) {
		uint64_t next = range->extent.offset + range->extent.length;
		bool last = range->status < 0 || next == size_of(op) || !op->done;

		op_note_wait(op);
		if (last && end_pass(op))
			return;
		op->step_done = false;
		op_get(op, step_range(op, last ? 0 : next));
	}
	op->stepping = false;
}

static uint64_t missing_from_cache(const struct engine_op *op)
{
	struct engine *e = op->range.engine;

	if (object_is_member(&e->index.nodes[op->node]))
		return size_of(op);
	return cache_cost(e->config.cache, size_of(op)) - object_disk_use(&e->objects, op->node);
}

static void start_large(struct engine_op *op, uint64_t missing)
{
	struct engine *e = op->range.engine;
	bool member = object_is_member(&e->index.nodes[op->node]);

	op->admitted = true;
	e->descriptors.running++;
	e->keep.pins[op->node]++;
	if (!fits_memory(op) && (member || (missing && size_of(op) > cache_usage(e->config.cache).limit))) {
		op->open.outcome = OPEN_MISS;
		op_follow(op, false);
		refuse_for_size(op);
	} else if (!member && (!missing || !fits_memory(op) || room_make(e, op->node, missing, 0))) {
		op_begin_open(op, step_range(op, 0));
	} else {
		op_begin_open(op, copy_range(op));
	}
}

/* What may end up in memory counts against that, and the rest against half of the cache. One always goes. */
static bool take_budget(struct engine_op *op)
{
	struct engine *e = op->range.engine;
	struct cache_usage usage = cache_usage(e->config.cache);
	uint64_t *budget = fits_memory(op) ? &e->descriptors.memory : &e->descriptors.disk;
	uint64_t most = fits_memory(op) ? memory_budget(e) : (usage.own + usage.room) / 2;

	if (*budget && *budget + size_of(op) > most)
		return false;
	op->budget = budget;
	*budget += op->taken = size_of(op);
	return true;
}

bool descriptor_release(struct engine_op *op)
{
	struct engine *e = op->range.engine;

	if (!op->admitted)
		return false;
	e->keep.pins[op->node]--;
	e->descriptors.running--;
	if (op->budget)
		*op->budget -= op->taken;
	return true;
}

static bool is_cached(const struct engine_op *op)
{
	struct engine *e = op->range.engine;

	return object_least_state(&e->objects, object_extent(&e->index, op->node)) >= OBJECT_UNCHECKED;
}

/* Or, with the link down, each in the queue would wait out a whole timeout in its turn. */
static bool has_timed_out(const struct engine_op *op)
{
	struct engine *e = op->range.engine;

	return e->values->source.down && !is_cached(op) &&
	       clock_now() - max_u64(op->start, e->descriptors.up_at) > e->config.timeout;
}

static void admit_waiting(struct engine *e)
{
	while (!list_empty(&e->descriptors.waiting)) {
		struct engine_op *op = list_first(&e->descriptors.waiting, struct engine_op, link);
		uint64_t missing = missing_from_cache(op);
		bool given_up = !op->done || has_timed_out(op);

		if (!given_up && missing && !take_budget(op))
			return;
		list_remove(&op->link);
		if (!given_up) {
			start_large(op, missing);
			continue;
		}
		if (op->done) {
			engine_log(e, op->node, "the source can't be reached");
			e->values->errors++;
		}
		op_finish(op, (struct engine_result){.status = -EIO, .fd = -1});
	}
}

static void resume_parked(struct engine *e)
{
	struct list parked;

	/* Set apart first, since one may be parked again at once. */
	list_append(&e->descriptors.parked, &parked);
	list_remove(&e->descriptors.parked);
	list_for_each (link, &parked) {
		struct engine_op *op = container_of(link, struct engine_op, link);

		list_remove(link);
		e->descriptors.running++;
		op_get(op, step_range(op, 0));
	}
}

void descriptors_admit(struct engine *e)
{
	struct descriptors *all = &e->descriptors;

	/* An op that finishes at once calls this again, from inside. */
	if (all->calls++)
		return;
	for (; all->calls; all->calls--) {
		resume_parked(e);
		admit_waiting(e);
	}
}

struct engine_op *engine_open_descriptor(struct engine *e, uint32_t node, uint32_t reader, engine_done *done,
                                         void *context)
{
	int status = op_check_file(e, node);

	if (status < 0)
		return op_refuse(status, done, context);
	engine_drain_ring(e); /* this reader's earlier opens come first */

	struct engine_op *op = op_new(e, node, reader, done, context);
	if (size_of(op) <= CACHE_WHOLE_MAX) {
		if (object_is_member(&e->index.nodes[node]))
			object_show(&e->objects, e->index.nodes[node].container);
		op_begin_open(op, copy_range(op));
	} else if (!missing_from_cache(op) || (e->values->source.down && is_cached(op))) {
		start_large(op, 0);
	} else {
		list_append(&e->descriptors.waiting, &op->link);
		descriptors_admit(e);
	}
	return op_started(op);
}
