#include "engine/request.h"

#include <errno.h>

#include "base/bytes.h"
#include "base/file.h"

/* A cached file up to this size is verified at its open, so that its own descriptor can be handed out. A
 * larger one is verified as it is read. */
#define MAX_VERIFIED_AT_OPEN (64 * MIB)

struct requests {
	const struct context *c;
	const struct schedules *schedules;
	struct objects *objects;
	struct loader *loader;
	struct prefetch *prefetch;
};

struct engine_op {
	struct load load;
	struct requests *requests;
	uint32_t node, reader;
	enum open_kind kind;
	bool counted; /* a rehearsal isn't */
	struct metrics_open open;
	engine_done *done; /* NULL once cancelled */
	void *context;
	bool starting, loaded;
	void (*finish)(struct engine_op *op);
};

struct requests *requests_new(const struct context *c, const struct schedules *schedules,
                              struct residency *residency, struct loader *loader, struct prefetch *prefetch)
{
	struct requests *r = mem_alloc(sizeof(*r));

	*r = (struct requests){c, schedules, residency_objects(residency), loader, prefetch};
	return r;
}

static int check_file(const struct context *c, uint32_t node)
{
	if (node >= c->index.count || context_node(c, node)->kind == INDEX_BROKEN)
		return -ENOENT;
	return context_node(c, node)->kind == INDEX_FOLDER ? -EISDIR : 0;
}

static bool is_large(const struct context *c, uint32_t node)
{
	return context_node(c, node)->size > CACHE_WHOLE_MAX;
}

/* Cuts it at the end of the file. False if nothing is left. */
static bool clip(const struct context *c, struct extent *extent)
{
	if (check_file(c, extent->node) < 0)
		return false;
	extent->length =
	    min_u64(extent->length, minus_u64(context_node(c, extent->node)->size, extent->offset));
	return extent->length;
}

static struct engine_op *refuse(int status, engine_done *done, void *context)
{
	done(context, &(struct engine_result){.status = status, .fd = -1});
	return NULL;
}

static void loaded(struct load *load)
{
	struct engine_op *op = container_of(load, struct engine_op, load);

	op->loaded = true;
	if (!op->starting)
		op->finish(op);
}

/* It doesn't finish until `started`, so that the prefetcher can be told first. */
static struct engine_op *op_new(struct requests *r, struct load load, uint32_t reader,
                                void (*finish)(struct engine_op *), engine_done *done, void *context)
{
	struct engine_op *op = mem_alloc(sizeof(*op));

	*op = (struct engine_op){load,
	                         r,
	                         load.extent.node,
	                         reader,
	                         .done = done,
	                         .context = context,
	                         .starting = true,
	                         .finish = finish};
	op->counted = !schedules_is_rehearser(r->schedules, reader);
	op->load.urgent = op->load.borrows = true;
	op->load.intent = op->counted ? load.intent : LOAD_PASSING;
	op->load.done = loaded;
	op->open = (struct metrics_open){.reader = reader, .start = clock_now()};
	r->c->active(r->c);
	return op;
}

static struct engine_op *started(struct engine_op *op)
{
	op->starting = false;
	if (!op->loaded)
		return op;
	op->finish(op);
	return NULL;
}

static void answer(struct engine_op *op, int status, uint64_t size, int fd)
{
	const struct load *load = &op->load;
	struct engine_result result = {status, load->lent ? load->lent : load->data, load->data ? size : 0,
	                               fd, load->lent ? load->lender : load->data};

	if (op->counted && status == 0 && load->outcome != OPEN_HIT)
		prefetch_note_wait(op->requests->prefetch, op->node, load->outcome, op->open.start);
	if (op->done)
		op->done(op->context, &result);
	file_close_variable(&fd);
	bytes_release(load->data);
	bytes_release(load->lender);
	free(op->load.why);
	free(op);
}

void request_cancel(struct engine_op *op)
{
	op->done = NULL;
}

/* Logs a failure, and gives the reader's errno. */
static int status_of(const struct engine_op *op)
{
	const struct context *c = op->requests->c;
	int status = op->load.status;
	struct error line;

	if (status == 0 || status == -ECANCELED)
		return status ? -EIO : 0;
	if (status == -ESTALE)
		error_set(
		    &line, 0,
		    "it has changed or vanished at the source; take a new snapshot with mdsfs refresh %s",
		    c->shared->mount_point);
	else
		error_set(&line, 0, "%s", op->load.why);
	context_log(c, op->node, line.text);
	c->values->errors++;
	return status == -ESTALE || status == -EACCES ? status : -EIO;
}

/* Negative unless all of it is there, and verified. */
static int open_cache_file(struct requests *r, uint32_t node)
{
	const struct index_node *record = context_node(r->c, node);
	char path[CACHE_PATH_SIZE];
	struct stat info;

	if (object_is_member(record) ||
	    objects_least_state(r->objects, object_extent(&r->c->index, node)) != OBJECT_READY)
		return -1;
	objects_data_path(r->objects, node, path);
	int fd = openat(cache_folder(r->c->cache), path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && cache_pin(fd, F_RDLCK) && fstatat(cache_folder(r->c->cache), path, &info, 0) == 0 &&
	    (uint64_t)info.st_size == record->size)
		return fd;
	file_close_variable(&fd);
	objects_doubt(r->objects, (struct extent){node, 0, 1});
	return -1;
}

static void count_open(struct requests *r, uint32_t node, struct metrics_open *open)
{
	open->cause = open->outcome == OPEN_HIT ? CAUSE_DISK : CAUSE_SOURCE;
	open->node = node;
	open->large = is_large(r->c, node);
	metrics_open(r->c->metrics, open);
	context_trace(r->c, "open", node, open->reader, open->bytes, open->start, open->end);
}

static void finish_open(struct engine_op *op)
{
	struct requests *r = op->requests;
	bool large = is_large(r->c, op->node);
	/* A large file whose verifying failed may still be read in part. */
	int status = large ? 0 : status_of(op);
	int fd = large && op->kind == OPEN_DESCRIPTOR ? open_cache_file(r, op->node) : -1;

	/* Its reader gets a copy, and never says when it is done. */
	if (status == 0 && !large && op->kind == OPEN_DESCRIPTOR && op->counted)
		loader_note_close(r->loader, op->node);
	/* The kernel may serve a small file's reads without us, and so does a descriptor. */
	if (status == 0 && (!large || fd >= 0))
		op->open.bytes = context_node(r->c, op->node)->size;
	op->open.outcome = max_u64(op->open.outcome, op->load.outcome);
	op->open.end = clock_now();
	if (op->counted)
		count_open(r, op->node, &op->open);
	answer(op, status, op->open.bytes, fd);
}

/* Whether the start of a file is on the cache disk or in memory, as far as is known without asking the disk.
 */
static bool seems_here(struct requests *r, uint32_t node)
{
	struct extent head = object_extent(&r->c->index, node);

	head.length = min_u64(head.length, CACHE_BLOCK);
	return loader_presence(r->loader, node, 0) > PRESENCE_COMING ||
	       objects_least_state(r->objects, head) >= OBJECT_UNCHECKED;
}

static void follow(struct requests *r, uint32_t node, bool cached, struct metrics_open *open)
{
	struct match match = prefetch_note_open(r->prefetch, node, open->reader, cached, open->start);

	open->schedule = match.slot;
	open->epoch = match.epoch;
	open->incomplete =
	    is_large(r->c, node) && !schedules_have_ranges(r->schedules) &&
	    objects_least_state(r->objects, object_extent(&r->c->index, node)) < OBJECT_UNCHECKED;
}

/* How much of a file has to be here before its open is answered. */
static uint64_t needed_at_open(struct requests *r, uint32_t node, enum open_kind kind)
{
	struct extent stored = object_extent(&r->c->index, node);
	uint64_t size = context_node(r->c, node)->size;

	if (!is_large(r->c, node))
		return size;
	return kind == OPEN_DESCRIPTOR && stored.node == node && size <= MAX_VERIFIED_AT_OPEN &&
	               objects_least_state(r->objects, stored) == OBJECT_UNCHECKED
	           ? size
	           : 0;
}

struct engine_op *request_open(struct requests *r, uint32_t node, uint32_t reader, enum open_kind kind,
                               engine_done *done, void *context)
{
	int status = check_file(r->c, node);

	if (status < 0)
		return refuse(status, done, context);
	struct extent stored = object_extent(&r->c->index, node);
	struct load load = {.extent = {node, 0, needed_at_open(r, node, kind)}, .intent = LOAD_USE};
	bool large = is_large(r->c, node), here = seems_here(r, node);

	if (kind != OPEN_ONLY && !large && load.extent.length)
		load.data = bytes_new(load.extent.length);
	objects_show(r->objects, stored.node);
	struct engine_op *op = op_new(r, load, reader, finish_open, done, context);
	op->kind = kind;
	/* A reader that begins at a footer may never read the start. */
	if (large && !here && !schedules_have_ranges(r->schedules) &&
	    !loader_at_hand(r->loader, (struct extent){stored.node, stored.offset + stored.length - 1, 1}))
		op->open.outcome =
		    loader_presence(r->loader, stored.node, stored.offset) ? OPEN_LATE : OPEN_MISS;
	/* If it isn't here, its own fetch goes first, so that it is urgent and isn't taken for one that was
	 * foreseen. */
	if (op->counted && here)
		follow(r, node, true, &op->open);
	loader_start(r->loader, &op->load);
	if (op->counted && !here)
		follow(r, node, false, &op->open);
	return started(op);
}

void request_note_open(struct requests *r, uint32_t node, uint32_t reader, uint64_t now)
{
	struct metrics_open open = {
	    .reader = reader, .cause = CAUSE_DISK, .schedule = -1, .start = now, .end = now};

	if (schedules_is_rehearser(r->schedules, reader))
		return;
	if (check_file(r->c, node) < 0) {
		metrics_open(r->c->metrics, &open);
		return;
	}
	follow(r, node, true, &open);
	open.bytes = context_node(r->c, node)->size;
	count_open(r, node, &open);
}

static void count_read(struct requests *r, struct extent extent, uint32_t reader, enum open_outcome outcome,
                       uint64_t start, uint64_t end)
{
	static const enum metrics_cause causes[] = {
	    [OPEN_HIT] = CAUSE_DISK, [OPEN_LATE] = CAUSE_FORESEEN, [OPEN_MISS] = CAUSE_SOURCE};
	/* A small file's bytes were counted at its open, and a scheduled range's are when it is consumed. */
	bool counted =
	    !is_large(r->c, extent.node) || (outcome != OPEN_MISS && schedules_have_ranges(r->schedules));

	metrics_read(r->c->metrics, reader,
	             (struct extent){extent.node, extent.offset, counted ? 0 : extent.length},
	             causes[outcome], start, end);
	context_trace(r->c, "read", extent.node, reader, extent.length, start, end);
}

static void finish_read(struct engine_op *op)
{
	struct extent got = op->load.extent;

	got.length = op->load.status == 0 ? got.length : 0;
	if (op->counted)
		count_read(op->requests, got, op->reader, op->load.outcome, op->open.start, clock_now());
	answer(op, status_of(op), got.length, -1);
}

struct engine_op *request_read(struct requests *r, struct extent extent, uint32_t reader, engine_done *done,
                               void *context)
{
	if (!clip(r->c, &extent))
		return refuse(check_file(r->c, extent.node), done, context);
	bool large = is_large(r->c, extent.node);
	/* A reader waits as long for a block as for a page, so that is free if all of the data will be
	 * cached. */
	struct load load = {.extent = extent,
	                    .data = bytes_new(extent.length),
	                    .intent = large ? LOAD_USE : LOAD_PASSING,
	                    .exact = large && !context_all_fits(r->c)};
	struct engine_op *op = op_new(r, load, reader, finish_read, done, context);
	bool at_hand = large && request_at_hand(r, extent) == extent.length;

	loader_start(r->loader, &op->load);
	if (large && op->counted)
		prefetch_note_read(r->prefetch, extent, reader, at_hand);
	return started(op);
}

void request_note_read(struct requests *r, struct extent extent, uint32_t reader, uint64_t now)
{
	if (!extent.length && check_file(r->c, extent.node) == 0)
		prefetch_note_close(r->prefetch, extent.node);
	if (!clip(r->c, &extent) || schedules_is_rehearser(r->schedules, reader))
		return;
	count_read(r, extent, reader, OPEN_HIT, now, now);
	if (is_large(r->c, extent.node))
		prefetch_note_read(r->prefetch, extent, reader, true);
}

uint64_t request_at_hand(struct requests *r, struct extent extent)
{
	if (!clip(r->c, &extent))
		return 0;
	const struct index_node *record = context_node(r->c, extent.node);
	if (object_is_member(record) && record->codec == INDEX_RAW)
		extent = (struct extent){record->container, record->offset + extent.offset, extent.length};
	return loader_at_hand(r->loader, extent);
}

bool request_is_cached(struct requests *r, uint32_t node)
{
	if (check_file(r->c, node) < 0)
		return false;
	struct extent extent = object_extent(&r->c->index, node);
	enum object_state state = objects_least_state(r->objects, extent);

	if (state >= OBJECT_UNCHECKED || object_is_sparse(context_node(r->c, extent.node)))
		return state >= OBJECT_UNCHECKED;
	return loader_presence(r->loader, extent.node, 0) == PRESENCE_STORING ||
	       !objects_is_missing(r->objects, extent.node);
}
