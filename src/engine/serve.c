/* The requests that readers wait for. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"
#include "base/mem.h"
#include "engine/state.h"

/* A file that the cache can't hold as a file of its own reaches the preload library through memory. */
#define MAX_MEMFD (2 * GIB)
#define DESCRIPTOR_STEP (32 * MIB)

struct engine_op {
	struct range range;
	uint32_t node, reader;
	uint64_t start;
	struct metrics_open open;
	engine_done *done; /* NULL once cancelled */
	void *context;
	bool starting, finished, stepping, step_done;
};

static struct engine_op *op_new(struct engine *e, uint32_t node, uint32_t reader, engine_done *done,
                                void *context)
{
	struct engine_op *op = mem_alloc(sizeof(*op));

	*op = (struct engine_op){
	    .range.engine = e, .node = node, .reader = reader, .done = done, .context = context};
	op->start = clock_now();
	op->starting = true;
	op->open.cause = CAUSE_DISK;
	return op;
}

static struct engine_op *op_started(struct engine_op *op)
{
	op->starting = false;
	if (!op->finished)
		return op;
	free(op);
	return NULL;
}

static void op_finish(struct engine_op *op, struct engine_result result)
{
	if (op->done)
		op->done(op->context, &result);
	file_close_variable(&result.fd);
	free(op->range.data);
	free(op->range.why);
	op->finished = true;
	if (!op->starting)
		free(op);
}

void engine_cancel(struct engine_op *op)
{
	op->done = NULL;
}

static void op_get(struct engine_op *op, struct range range)
{
	struct engine *e = op->range.engine;

	free(op->range.why);
	free(op->range.data);
	op->range = range;
	op->range.engine = e;
	op->range.urgent = true;
	op->range.deadline = clock_now() + e->config.timeout;
	range_start(&op->range);
}

/* Logs a failed range, and gives the reader's errno. */
static int reader_status(const struct engine_op *op)
{
	struct engine *e = op->range.engine;
	int status = op->range.status;
	struct error line;

	if (status == 0 || status == -ECANCELED)
		return status ? -EIO : 0;
	if (status == -ESTALE)
		error_set(
		    &line, 0,
		    "it has changed or vanished at the source; take a new snapshot with mdsfs refresh %s",
		    e->config.shared->mount_point);
	else
		error_set(&line, 0, "%s", op->range.why);
	engine_log(e, op->node, line.text);
	e->values->errors++;
	return status == -ESTALE || status == -EACCES ? status : -EIO;
}

static bool is_large(const struct engine *e, uint32_t node)
{
	return e->index.nodes[node].size > CACHE_WHOLE_MAX;
}

static int check_file(const struct engine *e, uint32_t node)
{
	if (node >= e->index.count || e->index.nodes[node].kind == INDEX_BROKEN)
		return -ENOENT;
	return e->index.nodes[node].kind == INDEX_FOLDER ? -EISDIR : 0;
}

static void note_wait(struct engine_op *op)
{
	op->open.outcome = max_u64(op->open.outcome, op->range.outcome);
	if (op->range.outcome != OPEN_HIT)
		op->open.cause = op->range.cause;
}

static void follow(struct engine_op *op, bool ready)
{
	struct engine *e = op->range.engine;
	int slot = prefetch_note_open(e, op->node, op->reader, ready, op->start);

	op->open.schedule = slot;
	op->open.epoch = slot < 0 ? 0 : e->follower.tracks[slot].epoch;
}

static void finish_open(struct engine_op *op, int status, int fd, uint64_t bytes)
{
	struct engine *e = op->range.engine;

	op->open.reader = op->reader;
	op->open.bytes = status == 0 ? bytes : 0;
	op->open.start = op->start;
	op->open.end = clock_now();
	metrics_open(e->config.metrics, &op->open);
	engine_trace(e, "open", op->node, op->reader, op->open.bytes, op->start, op->open.end);
	op_finish(op,
	          (struct engine_result){status, op->range.data, op->range.data ? op->open.bytes : 0, fd});
}

static void open_done(struct range *range)
{
	struct engine_op *op = container_of(range, struct engine_op, range);

	note_wait(op);
	finish_open(op, reader_status(op), -1, range->extent.length);
}

/* Whether the start of a file is on the cache disk or in memory, as far as is known without asking the disk.
 */
static bool seems_here(struct engine *e, uint32_t node)
{
	struct extent head = object_extent(&e->index, node);
	const struct fetch *fetch = fetch_find(e, node, 0);

	head.length = min_u64(head.length, CACHE_BLOCK);
	return (fetch && fetch_has_arrived(fetch)) ||
	       object_least_state(&e->objects, head) >= OBJECT_UNCHECKED;
}

static struct engine_op *refuse(int status, engine_done *done, void *context)
{
	done(context, &(struct engine_result){.status = status, .fd = -1});
	return NULL;
}

/* A large file's outcome is that of its start. */
static void begin_open(struct engine_op *op, struct range range)
{
	struct engine *e = op->range.engine;
	bool here = seems_here(e, op->node);
	struct extent stored = object_extent(&e->index, op->node);

	if (is_large(e, op->node) && !here)
		op->open.outcome = fetch_find(e, stored.node, stored.offset) ? OPEN_LATE : OPEN_MISS;
	if (here) {
		follow(op, true);
		op_get(op, range);
		return;
	}
	/* Its own fetch goes first, so that it is urgent and isn't taken for one that was foreseen. The extra
	 * part keeps the range from finishing before the open has been followed. */
	range.parts = 1;
	op_get(op, range);
	follow(op, false);
	range_part_done(&op->range, 0, NULL);
}

struct engine_op *engine_open(struct engine *e, uint32_t node, uint32_t reader, bool with_bytes,
                              engine_done *done, void *context)
{
	int status = check_file(e, node);

	if (status < 0)
		return refuse(status, done, context);
	struct engine_op *op = op_new(e, node, reader, done, context);
	uint64_t size = is_large(e, node) ? 0 : e->index.nodes[node].size;
	uint8_t *data = with_bytes && size ? mem_alloc(size) : NULL;
	begin_open(op, (struct range){
	                   .extent = {node, 0, size}, .data = data, .claim = CLAIM_USE, .done = open_done});
	return op_started(op);
}

void engine_release(struct engine *e, uint32_t node)
{
	if (node < e->index.count)
		fetch_release(e, node);
}

static void read_done(struct range *range)
{
	struct engine_op *op = container_of(range, struct engine_op, range);
	struct engine *e = range->engine;
	uint64_t end = clock_now(), size = range->status == 0 ? range->extent.length : 0;

	/* A small file's bytes were counted at its open, since the kernel may serve them without us. */
	metrics_read(e->config.metrics, op->reader, is_large(e, op->node) ? size : 0, range->cause, op->start,
	             end);
	engine_trace(e, "read", op->node, op->reader, size, op->start, end);
	engine_note_activity(e);
	op_finish(op, (struct engine_result){
	                  .status = reader_status(op), .data = range->data, .size = size, .fd = -1});
}

struct engine_op *engine_read(struct engine *e, uint32_t node, uint32_t reader, uint64_t offset, size_t size,
                              engine_done *done, void *context)
{
	int status = check_file(e, node);

	if (status < 0 || offset >= e->index.nodes[node].size)
		return refuse(status, done, context);
	struct engine_op *op = op_new(e, node, reader, done, context);
	struct extent extent = {node, offset, min_u64(size, e->index.nodes[node].size - offset)};
	bool large = is_large(e, node);
	op_get(op, (struct range){.extent = extent,
	                          .data = mem_alloc(extent.length),
	                          .claim = large ? CLAIM_USE : CLAIM_NONE,
	                          .done = read_done});
	if (large && (e->index.nodes[node].codec == INDEX_RAW || !object_is_member(&e->index.nodes[node])))
		prefetch_note_read(e, node, offset, extent.length);
	return op_started(op);
}

static void copy_done(struct range *range)
{
	struct engine_op *op = container_of(range, struct engine_op, range);
	int status = reader_status(op);
	char name[48];

	/* After an exec, the preload library knows its descriptors by this name. */
	snprintf(name, sizeof(name), "mdsfs:%d:%u", range->engine->config.shared->supervisor, op->node);
	int fd = status < 0 ? status : file_from_memory(name, range->data, range->extent.length);

	note_wait(op);
	fetch_release(range->engine, op->node);
	finish_open(op, fd < 0 ? fd : 0, fd, range->extent.length);
}

static struct range copy_range(const struct engine *e, uint32_t node)
{
	uint64_t size = e->index.nodes[node].size;

	return (struct range){
	    .extent = {node, 0, size}, .data = mem_alloc(size), .claim = CLAIM_USE, .done = copy_done};
}

static void give_through_memory(struct engine_op *op)
{
	struct engine *e = op->range.engine;

	if (e->index.nodes[op->node].size <=
	    min_u64(MAX_MEMFD, max_u64(e->config.memory / 2, CACHE_WHOLE_MAX))) {
		op_get(op, copy_range(e, op->node));
		return;
	}
	engine_log(e, op->node,
	           "without FUSE a file must fit in the cache, and an archive's member in half of --memory; "
	           "raise them");
	e->values->errors++;
	finish_open(op, -EFBIG, -1, 0);
}

static void give_cache_file(struct engine_op *op)
{
	struct engine *e = op->range.engine;
	uint64_t size = e->index.nodes[op->node].size;
	char path[CACHE_PATH_SIZE];
	struct stat info;

	if (op->range.status == -ENOSPC ||
	    (op->range.status == 0 &&
	     object_least_state(&e->objects, object_extent(&e->index, op->node)) != OBJECT_READY)) {
		give_through_memory(op);
		return;
	}
	if (op->range.status < 0) {
		finish_open(op, reader_status(op), -1, 0);
		return;
	}
	object_data_path(&e->objects, op->node, path);
	int fd = openat(cache_folder(e->config.cache), path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && fstat(fd, &info) == 0 && (uint64_t)info.st_size == size) {
		finish_open(op, 0, fd, size);
		return;
	}
	file_close_variable(&fd);
	object_reload(&e->objects, op->node);
	give_through_memory(op);
}

static void step_done(struct range *range);

static struct range step_range(const struct engine *e, uint32_t node, uint64_t offset, uint32_t mark)
{
	uint64_t length = min_u64(DESCRIPTOR_STEP, e->index.nodes[node].size - offset);

	return (struct range){.extent = {node, offset, length},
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
	struct engine *e = range->engine;

	op->step_done = true;
	if (op->stepping)
		return;
	for (op->stepping = true; op->step_done;) {
		uint64_t next = range->extent.offset + range->extent.length;

		note_wait(op);
		if (range->status < 0 || next == e->index.nodes[op->node].size || !op->done) {
			give_cache_file(op);
			return;
		}
		op->step_done = false;
		op_get(op, step_range(e, op->node, next, range->mark));
	}
	op->stepping = false;
}

struct engine_op *engine_open_descriptor(struct engine *e, uint32_t node, uint32_t reader, engine_done *done,
                                         void *context)
{
	int status = check_file(e, node);

	if (status < 0)
		return refuse(status, done, context);
	engine_drain_ring(e); /* this reader's earlier opens come first */

	struct engine_op *op = op_new(e, node, reader, done, context);
	const struct index_node *record = &e->index.nodes[node];
	bool fits_memory = record->size <= min_u64(MAX_MEMFD, e->config.memory / 2);
	if (!is_large(e, node) || (object_is_member(record) && fits_memory)) {
		begin_open(op, copy_range(e, node));
	} else if (object_is_member(record) ||
	           (!fits_memory && record->size > cache_usage(e->config.cache).limit)) {
		op->open.outcome = OPEN_MISS;
		follow(op, false);
		give_through_memory(op);
	} else {
		uint64_t missing =
		    cache_cost(e->config.cache, record->size) - object_disk_use(&e->objects, node);
		/* With no other way to serve it, it may push out anything. */
		uint32_t mark = fits_memory ? 0 : room_protect(e, node);

		begin_open(op, !missing || !fits_memory || room_make(e, node, missing, 0)
		                   ? step_range(e, node, 0, mark)
		                   : copy_range(e, node));
	}
	return op_started(op);
}

bool engine_is_cached(struct engine *e, uint32_t node)
{
	if (check_file(e, node) < 0)
		return false;
	struct extent extent = object_extent(&e->index, node);
	const struct fetch *fetch = fetch_find(e, extent.node, 0);
	enum object_state state = object_least_state(&e->objects, extent);
	char path[CACHE_PATH_SIZE];

	if (state >= OBJECT_UNCHECKED || object_is_sparse(&e->index.nodes[extent.node]))
		return state >= OBJECT_UNCHECKED;
	if (fetch && fetch_is_being_stored(fetch))
		return true;
	object_data_path(&e->objects, extent.node, path);
	return faccessat(cache_folder(e->config.cache), path, F_OK, 0) == 0;
}
