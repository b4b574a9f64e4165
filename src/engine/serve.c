#include "engine/serve.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/mem.h"
#include "engine/state.h"

struct engine_op *op_new(struct engine *e, uint32_t node, uint32_t reader, engine_done *done, void *context)
{
	struct engine_op *op = mem_alloc(sizeof(*op));

	*op = (struct engine_op){
	    .range.engine = e, .node = node, .reader = reader, .done = done, .context = context};
	op->start = clock_now();
	op->starting = true;
	op->open.cause = CAUSE_DISK;
	return op;
}

struct engine_op *op_started(struct engine_op *op)
{
	op->starting = false;
	if (!op->finished)
		return op;
	free(op);
	return NULL;
}

void op_finish(struct engine_op *op, struct engine_result result)
{
	struct engine *e = op->range.engine;
	bool made_way = descriptor_release(op);

	if (op->done)
		op->done(op->context, &result);
	file_close_variable(&result.fd);
	free(op->range.data);
	free(op->range.why);
	op->finished = true;
	if (!op->starting)
		free(op);
	if (made_way)
		descriptors_admit(e);
}

void engine_cancel(struct engine_op *op)
{
	op->done = NULL;
}

void op_get(struct engine_op *op, struct range range)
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

int op_status(const struct engine_op *op)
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

int op_check_file(const struct engine *e, uint32_t node)
{
	if (node >= e->index.count || e->index.nodes[node].kind == INDEX_BROKEN)
		return -ENOENT;
	return e->index.nodes[node].kind == INDEX_FOLDER ? -EISDIR : 0;
}

void op_note_wait(struct engine_op *op)
{
	op->open.outcome = max_u64(op->open.outcome, op->range.outcome);
	if (op->range.outcome != OPEN_HIT)
		op->open.cause = op->range.cause;
}

void op_follow(struct engine_op *op, bool ready)
{
	struct engine *e = op->range.engine;
	int slot = prefetch_note_open(e, op->node, op->reader, ready, op->start);

	op->open.schedule = slot;
	op->open.epoch = slot < 0 ? 0 : e->follower.tracks[slot].epoch;
}

void op_finish_open(struct engine_op *op, int status, int fd, uint64_t bytes)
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

	op_note_wait(op);
	op_finish_open(op, op_status(op), -1, range->extent.length);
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

struct engine_op *op_refuse(int status, engine_done *done, void *context)
{
	done(context, &(struct engine_result){.status = status, .fd = -1});
	return NULL;
}

void op_begin_open(struct engine_op *op, struct range range)
{
	struct engine *e = op->range.engine;
	bool here = seems_here(e, op->node);
	struct extent stored = object_extent(&e->index, op->node);

	if (is_large(e, op->node) && !here)
		op->open.outcome = fetch_find(e, stored.node, stored.offset) ? OPEN_LATE : OPEN_MISS;
	if (here) {
		op_follow(op, true);
		op_get(op, range);
		return;
	}
	/* Its own fetch goes first, so that it is urgent and isn't taken for one that was foreseen. The extra
	 * part keeps the range from finishing before the open has been followed. */
	range.parts = 1;
	op_get(op, range);
	op_follow(op, false);
	range_part_done(&op->range, 0, NULL);
}

struct engine_op *engine_open(struct engine *e, uint32_t node, uint32_t reader, bool with_bytes,
                              engine_done *done, void *context)
{
	int status = op_check_file(e, node);

	if (status < 0)
		return op_refuse(status, done, context);
	struct engine_op *op = op_new(e, node, reader, done, context);
	uint64_t size = is_large(e, node) ? 0 : e->index.nodes[node].size;
	uint8_t *data = with_bytes && size ? mem_alloc(size) : NULL;
	op_begin_open(
	    op,
	    (struct range){.extent = {node, 0, size}, .data = data, .claim = CLAIM_USE, .done = open_done});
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
	op_finish(
	    op, (struct engine_result){.status = op_status(op), .data = range->data, .size = size, .fd = -1});
}

struct engine_op *engine_read(struct engine *e, uint32_t node, uint32_t reader, uint64_t offset, size_t size,
                              engine_done *done, void *context)
{
	int status = op_check_file(e, node);

	if (status < 0 || offset >= e->index.nodes[node].size)
		return op_refuse(status, done, context);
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

bool engine_is_cached(struct engine *e, uint32_t node)
{
	if (op_check_file(e, node) < 0)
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
