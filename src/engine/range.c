#include "engine/range.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/mem.h"
#include "engine/state.h"

/* Each holds a descriptor, and `ulimit -n` may be 256. */
#define MAX_DISK_READS 32

struct disk_read {
	struct list link;
	struct loop_op op;
	struct range *range;
	struct extent extent;
	uint8_t *data;
	uint64_t got;
	int fd;
	char path[CACHE_PATH_SIZE];
};

static void plan(struct range *range, struct extent extent, uint8_t *data);
static void begin_disk_reads(struct engine *e);

void range_part_done(struct range *range, int status, const char *why)
{
	if (status < 0 && range->status == 0) {
		range->status = status;
		range->why = mem_string(why);
	}
	if (--range->parts == 0)
		range->done(range);
}

static void finish_disk_read(struct disk_read *read, int status)
{
	struct range *range = read->range;
	struct engine *e = range->engine;

	if (read->fd >= 0)
		close(read->fd);
	e->disk_reads--;
	if (status < 0) {
		/* Evicted by another mount, or damaged since it was verified: fetch it again. */
		object_reload(&e->objects, read->extent.node);
		object_set_state(&e->objects, read->extent, OBJECT_ABSENT);
		plan(range, read->extent, read->data);
	}
	free(read);
	begin_disk_reads(e);
	range_part_done(range, 0, NULL);
}

static void disk_read_moved(struct loop_op *op, int result)
{
	struct disk_read *read = container_of(op, struct disk_read, op);

	if (read->fd < 0 && result >= 0) {
		read->fd = result;
	} else if (result > 0) {
		read->got += (uint64_t)result;
	} else {
		finish_disk_read(read, result ? result : -ENODATA);
		return;
	}
	if (read->got == read->extent.length)
		finish_disk_read(read, 0);
	else
		loop_read(read->range->engine->config.loop, op, read->fd, read->data + read->got,
		          read->extent.length - read->got, read->extent.offset + read->got);
}

static void begin_disk_reads(struct engine *e)
{
	while (e->disk_reads < MAX_DISK_READS && !list_empty(&e->disk_queue)) {
		struct disk_read *read = list_first(&e->disk_queue, struct disk_read, link);

		list_remove(&read->link);
		e->disk_reads++;
		loop_openat(e->config.loop, &read->op, cache_folder(e->config.cache), read->path,
		            O_RDONLY | O_NOATIME | O_CLOEXEC);
	}
}

static void read_from_disk(struct range *range, struct extent extent, uint8_t *data)
{
	struct engine *e = range->engine;
	struct disk_read *read = mem_alloc(sizeof(*read));

	*read = (struct disk_read){
	    .op.done = disk_read_moved, .range = range, .extent = extent, .data = data, .fd = -1};
	object_data_path(&e->objects, extent.node, read->path);
	range->parts++;
	list_append(&e->disk_queue, &read->link);
	begin_disk_reads(e);
}

/* The blocks from the one at `offset` on that are in the same state and in no fetch, and can go in one. */
static struct extent run_of_blocks(struct engine *e, uint32_t node, uint64_t offset, uint64_t end)
{
	const struct index_node *record = &e->index.nodes[node];
	uint64_t block = object_block_size(record), start = offset / block * block, stop = start + block;
	enum object_state state = object_state(&e->objects, node, start);

	while (stop < end && stop % FETCH_SEGMENT != 0 && object_state(&e->objects, node, stop) == state &&
	       !fetch_find(e, node, stop))
		stop += block;
	return (struct extent){node, start, min_u64(stop, record->size) - start};
}

static void plan(struct range *range, struct extent extent, uint8_t *data)
{
	struct engine *e = range->engine;

	for (uint64_t at = extent.offset, end = at + extent.length; at < end;) {
		struct fetch *fetch = fetch_find(e, extent.node, at);
		struct extent run = fetch ? fetch_extent(fetch) : run_of_blocks(e, extent.node, at, end);
		struct extent part = {extent.node, at, min_u64(end, run.offset + run.length) - at};
		uint8_t *into = data ? data + (at - extent.offset) : NULL;

		if (fetch)
			fetch_join(fetch, range, part, into);
		else if (object_state(&e->objects, extent.node, at) != OBJECT_READY)
			fetch_start(range, run, part, into);
		else if (into)
			read_from_disk(range, part, into);
		at += part.length;
	}
}

/* A member is normally a view of its container's cached blocks. It is fetched as a thing of its own to be
 * decoded, or when the cache has no room: then its exact bytes are all that is worth moving. */
static bool needs_own_fetch(const struct range *range)
{
	struct engine *e = range->engine;
	const struct index_node *record = &e->index.nodes[range->extent.node];

	if (range->durable)
		return false;
	if (fetch_find(e, range->extent.node, 0) || (record->codec != INDEX_RAW && range->data))
		return true;
	return (record->codec != INDEX_RAW || record->size <= CACHE_WHOLE_MAX) &&
	       fetch_should_bypass(e, object_extent(&e->index, range->extent.node));
}

void range_start(struct range *range)
{
	struct engine *e = range->engine;
	struct extent extent = range->extent;
	const struct index_node *record = &e->index.nodes[extent.node];

	if (extent.length && object_is_member(record) && !needs_own_fetch(range)) {
		extent = object_extent(&e->index, extent.node);
		if (record->codec == INDEX_RAW) {
			extent.offset += range->extent.offset;
			extent.length = range->extent.length;
		}
	}
	range->parts++;
	range->cause = CAUSE_DISK;
	plan(range, extent, range->data);
	range_part_done(range, 0, NULL);
}

static void prefetch_done(struct range *range)
{
	free(range->why);
	free(range);
}

void range_prefetch(struct engine *e, struct extent extent, enum range_claim claim, struct origin origin)
{
	struct range *range = mem_alloc(sizeof(*range));

	*range = (struct range){
	    .engine = e, .extent = extent, .claim = claim, .origin = origin, .done = prefetch_done};
	range->deadline = clock_now() + e->config.timeout;
	range_start(range);
}
