#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/mem.h"
#include "engine/loader/fetch.h"

/* Each holds a descriptor, and `ulimit -n` may be 256. */
#define MAX_DISK_READS 32
/* Rounding exact loads out to blocks, so that they can be cached, may add this share to their bytes. */
#define ROUNDING_DIVISOR 8
#define MAX_ROUNDING_CREDIT (4 * MIB)

struct disk_read {
	struct list link;
	struct loop_op op;
	struct load *load;
	struct extent extent;
	uint8_t *data;
	uint64_t start, got; /* `start` is where the object begins in its file */
	int fd;
	char path[CACHE_PATH_SIZE];
};

static void plan(struct load *load, struct extent extent, uint8_t *data);
static void begin_disk_reads(struct loader *l);

void load_part_done(struct load *load, int status, const char *why)
{
	if (status < 0 && load->status == 0) {
		load->status = status;
		load->why = mem_string(why);
	}
	if (--load->parts)
		return;
	load->loader->usage.waiting -= load->urgent;
	load->done(load);
}

static void finish_disk_read(struct disk_read *read, bool whole)
{
	struct load *load = read->load;
	struct loader *l = load->loader;

	if (read->fd >= 0)
		close(read->fd);
	l->usage.disk_reads--;
	/* If it still has its name, no hole has been punched in it; see cache_pin. */
	if (whole && object_is_sparse(context_node(l->c, read->extent.node)))
		whole = faccessat(cache_folder(l->c->cache), read->path, F_OK, 0) == 0;
	if (!whole) {
		objects_doubt(l->objects, read->extent);
		plan(load, read->extent, read->data);
	}
	free(read);
	begin_disk_reads(l);
	load_part_done(load, 0, NULL);
}

static void disk_read_moved(struct loop_op *op, int result)
{
	struct disk_read *read = container_of(op, struct disk_read, op);
	bool failed = read->fd < 0 ? result < 0 : result <= 0;

	if (read->fd < 0)
		read->fd = cache_before_reading(result, read->start);
	else if (!failed)
		read->got += (uint64_t)result;
	if (failed || read->got == read->extent.length)
		finish_disk_read(read, !failed);
	else
		loop_read(read->load->loader->c->loop, op, read->fd, read->data + read->got,
		          read->extent.length - read->got, read->start + read->extent.offset + read->got);
}

static void begin_disk_reads(struct loader *l)
{
	while (l->usage.disk_reads < MAX_DISK_READS && !list_empty(&l->disk_queue)) {
		struct disk_read *read = list_first(&l->disk_queue, struct disk_read, link);

		list_remove(&read->link);
		l->usage.disk_reads++;
		loop_openat(l->c->loop, &read->op, cache_folder(l->c->cache), read->path,
		            O_RDONLY | O_NOATIME | O_CLOEXEC);
	}
}

static void read_from_disk(struct load *load, struct extent extent, uint8_t *data)
{
	struct loader *l = load->loader;
	struct disk_read *read = mem_alloc(sizeof(*read));

	*read = (struct disk_read){
	    .op.done = disk_read_moved, .load = load, .extent = extent, .data = data, .fd = -1};
	read->start = objects_data_path(l->objects, extent.node, read->path);
	load->parts++;
	list_append(&l->disk_queue, &read->link);
	begin_disk_reads(l);
}

static uint64_t end_of(struct extent extent)
{
	return extent.offset + extent.length;
}

static struct extent overlap(struct extent a, struct extent b)
{
	uint64_t offset = max_u64(a.offset, b.offset);

	return (struct extent){a.node, offset, min_u64(end_of(a), end_of(b)) - offset};
}

/* The kernel reads by the page. */
static struct extent pages_around(const struct index_node *record, struct extent extent)
{
	uint64_t page = (uint64_t)getpagesize(), offset = extent.offset / page * page;

	return (struct extent){extent.node, offset,
	                       min_u64(divide_up(end_of(extent), page) * page, record->size) - offset};
}

/* As much of `wanted`, from its start, as is in one state. */
static struct extent same_state(struct loader *l, struct extent wanted)
{
	uint64_t block = object_block_size(context_node(l->c, wanted.node));
	uint64_t stop = (wanted.offset / block + 1) * block;
	enum object_state state = objects_state(l->objects, wanted.node, wanted.offset);

	while (stop < end_of(wanted) && objects_state(l->objects, wanted.node, stop) == state)
		stop += block;
	wanted.length = min_u64(stop - wanted.offset, wanted.length);
	return wanted;
}

/* Only whole blocks can be cached, but a block around each small sample would move many times the bytes. So
 * an exact load is rounded out only now and then, and more often if all of the data fits the cache. If that
 * doesn't fit, a load that someone waits for, or that holds a whole block anyway, never is. */
static bool should_round(const struct load *load, struct extent exact, struct extent blocks)
{
	struct loader *l = load->loader;
	bool fits = context_all_fits(l->c);
	bool worth_it = fits || (!load->urgent && load->extent.length < 2 * CACHE_BLOCK);
	uint64_t waste = blocks.length - exact.length;

	l->rounding_credit =
	    min_u64(l->rounding_credit + exact.length / (fits ? 1 : ROUNDING_DIVISOR), MAX_ROUNDING_CREDIT);
	if (waste > l->rounding_credit || !worth_it ||
	    !residency_make_space(l->residency, exact.node, cache_blocks_cost(l->c->cache, blocks.length), 0))
		return false;
	l->rounding_credit -= waste;
	return true;
}

/* What to fetch for `part`, within the gap between other fetches. */
static struct extent extent_to_fetch(const struct load *load, struct extent part, struct extent gap)
{
	struct loader *l = load->loader;
	const struct index_node *record = context_node(l->c, part.node);
	struct extent blocks = overlap(blocks_around(record, part), gap);

	if (!load->exact || !object_is_sparse(record) || record->flags & INDEX_STREAMED ||
	    objects_state(l->objects, part.node, part.offset) == OBJECT_UNCHECKED)
		return blocks;
	struct extent pages = overlap(pages_around(record, part), gap);
	return should_round(load, pages, blocks) ? blocks : pages;
}

static void plan(struct load *load, struct extent extent, uint8_t *data)
{
	struct loader *l = load->loader;
	bool in_blocks = load->durable || load->background;

	for (struct extent rest = extent; rest.length;) {
		bool ready = objects_state(l->objects, rest.node, rest.offset) == OBJECT_READY;
		struct fetch *fetch = fetch_find(l, rest.node, rest.offset, in_blocks);
		struct extent gap = fetch ? fetch->extent : fetch_gap(l, rest.node, rest.offset, in_blocks);
		struct extent part = fetch ? overlap(rest, gap) : same_state(l, overlap(rest, gap));
		uint8_t *into = data ? data + (rest.offset - extent.offset) : NULL;

		if (fetch)
			fetch_join(fetch, load, part, into);
		else if (!ready)
			fetch_start(load, extent_to_fetch(load, part, gap), part, into);
		else if (into)
			read_from_disk(load, part, into);
		rest.offset += part.length;
		rest.length -= part.length;
	}
}

/* A member is normally a view of its container's cached blocks. It is fetched as a thing of its own to be
 * decoded, or when the cache has no space: then its exact bytes are all that is worth moving. */
static bool needs_own_fetch(const struct load *load)
{
	struct loader *l = load->loader;
	const struct index_node *record = context_node(l->c, load->extent.node);

	if (load->durable)
		return false;
	if (fetch_find(l, load->extent.node, 0, false) || (record->codec != INDEX_RAW && load->data))
		return true;
	return (record->codec != INDEX_RAW || record->size <= CACHE_WHOLE_MAX) &&
	       obtain_should_bypass(l, object_extent(&l->c->index, load->extent.node));
}

void loader_start(struct loader *l, struct load *load)
{
	struct extent extent = load->extent;
	const struct index_node *record = context_node(l->c, extent.node);

	load->loader = l;
	l->usage.waiting += load->urgent;
	load->deadline = load->deadline ? load->deadline : transfer_deadline(l);
	if (extent.length && object_is_member(record) && !needs_own_fetch(load)) {
		extent = object_extent(&l->c->index, extent.node);
		load->exact &= record->size > CACHE_WHOLE_MAX;
		if (record->codec == INDEX_RAW) {
			extent.offset += load->extent.offset;
			extent.length = load->extent.length;
		}
	}
	load->parts++;
	plan(load, extent, load->data);
	load_part_done(load, 0, NULL);
}

static void prefetch_done(struct load *load)
{
	free(load->why);
	free(load);
}

void loader_prefetch(struct loader *l, struct load load)
{
	struct load *copy = mem_alloc(sizeof(*copy));

	*copy = load;
	copy->done = prefetch_done;
	loader_start(l, copy);
}

uint64_t loader_at_hand(struct loader *l, struct extent extent)
{
	uint64_t block = object_block_size(context_node(l->c, extent.node)), at = extent.offset;

	while (at < end_of(extent)) {
		const struct fetch *fetch = fetch_find(l, extent.node, at, false);

		if (fetch)
			at = end_of(fetch->extent);
		else if (objects_state(l->objects, extent.node, at) >= OBJECT_UNCHECKED)
			at = (at / block + 1) * block;
		else
			break;
	}
	return min_u64(at - extent.offset, extent.length);
}
