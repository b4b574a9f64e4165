#include "engine/sweep.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"
#include "engine/state.h"

#define PASS_OPENS 32
#define FILES_A_STEP 64

struct warm {
	struct list link;
	struct engine *engine;
	uint32_t *nodes;
	size_t count, next;
	struct sweep sweep;
	uint32_t mark;
	uint64_t pieces; /* under way */
	struct warm_progress progress;
	int status;
	uint64_t kept, kept_before; /* bytes, in this pass and the last */
	bool stopped, lacked_room;
	struct error error;
	void (*report)(void *context, int status, const struct warm_progress *progress, const char *why);
	void *context;
};

struct piece {
	struct range range;
	struct warm *warm;
	uint64_t files;
};

/* Gives the next piece, of a segment at most, and the number of files that end in it. False at the end. */
static bool sweep_next(struct sweep *s, const struct index *index, uint32_t (*next)(void *), void *context,
                       struct extent *piece, uint64_t *files)
{
	while (s->rest.length < FETCH_SEGMENT) {
		uint32_t file = s->peeked ? s->peeked : next(context);

		s->peeked = 0;
		if (file == INDEX_NONE)
			break;
		struct extent extent = object_extent(index, file);
		uint64_t end = s->rest.offset + s->rest.length;
		if (!s->files) {
			s->rest = extent;
		} else if (extent.node == s->rest.node && extent.offset >= s->rest.offset &&
		           extent.offset <= end + CACHE_BLOCK) {
			s->rest.length = max_u64(end, extent.offset + extent.length) - s->rest.offset;
		} else {
			s->peeked = file;
			break;
		}
		s->files++;
	}
	if (!s->files)
		return false;
	*piece = s->rest;
	if (object_is_sparse(&index->nodes[piece->node]))
		piece->length = min_u64(piece->length, FETCH_SEGMENT - piece->offset % FETCH_SEGMENT);
	s->rest.offset += piece->length;
	s->rest.length -= piece->length;
	*files = s->rest.length ? 0 : s->files;
	s->files -= *files;
	return true;
}

static uint64_t cost_of(struct engine *e, uint32_t file)
{
	struct extent extent = object_extent(&e->index, file);

	return extent.node == file ? cache_cost(e->config.cache, extent.length) : extent.length;
}

static void focus(struct fill *fill, uint32_t folder, bool in_use)
{
	fill->phase = FILL_MEASURING;
	fill->folder = folder;
	fill->in_use = in_use;
	fill->missing = 0;
	fill->sweep = (struct sweep){0};
	walk_start(&fill->walk, folder);
}

void fill_restart(struct engine *e)
{
	e->fill = (struct fill){.phase = FILL_WAITING};
}

void fill_note_open(struct engine *e, uint32_t node, bool cached)
{
	struct fill *fill = &e->fill;
	uint64_t pass = clamp_u64(e->index.header->files / 4, 4, PASS_OPENS);

	if (!e->config.fill || !e->config.source)
		return;
	if (fill->recent_opens++ == 0)
		fill->recent_folder = e->index.nodes[node].parent;
	while (!walk_is_inside(&e->index, node, fill->recent_folder))
		fill->recent_folder = e->index.nodes[fill->recent_folder].parent;
	fill->recent_misses += !cached;
	if (fill->recent_opens < pass || e->keep.distinct < pass)
		return;

	bool inside = walk_is_inside(&e->index, fill->recent_folder, fill->folder);
	bool elsewhere = !inside || (!fill->in_use && fill->recent_folder != fill->folder);
	if (fill->phase == FILL_WAITING || (fill->recent_misses > pass / 4 && elsewhere))
		focus(fill, fill->recent_folder, true);
	fill->recent_opens = fill->recent_misses = 0;
}

static uint32_t next_to_fill(void *context)
{
	struct engine *e = context;

	return walk_next(&e->fill.walk, &e->index);
}

static void measure(struct engine *e)
{
	struct fill *fill = &e->fill;

	for (int i = 0; i < FILES_A_STEP; i++) {
		uint32_t file = next_to_fill(e);

		if (file == INDEX_NONE) {
			fill->phase = fill->missing <= room_free(e) ? FILL_FETCHING : FILL_DONE;
			walk_start(&fill->walk, fill->folder);
			return;
		}
		struct extent extent = object_extent(&e->index, file);
		if (extent.node == file && object_is_sparse(&e->index.nodes[file]) &&
		    e->objects.states[file] == OBJECT_UNCHECKED)
			fill->missing += cost_of(e, file) - object_disk_use(&e->objects, file);
		else if (e->objects.states[extent.node] < OBJECT_UNCHECKED ||
		         object_least_state(&e->objects, extent) < OBJECT_UNCHECKED)
			fill->missing += cost_of(e, file);
	}
}

bool fill_step(struct engine *e)
{
	struct fill *fill = &e->fill;
	struct extent piece;
	uint64_t files;

	if (!e->room.surveyed || fill->phase == FILL_WAITING || fill->phase == FILL_DONE ||
	    e->values->source.down)
		return false;
	if (fill->phase == FILL_MEASURING) {
		measure(e);
	} else if (!sweep_next(&fill->sweep, &e->index, next_to_fill, e, &piece, &files)) {
		if (fill->folder == INDEX_ROOT)
			fill->phase = FILL_DONE;
		else
			focus(fill, e->index.nodes[fill->folder].parent, false);
	} else if (object_least_state(&e->objects, piece) < OBJECT_UNCHECKED &&
	           !fetch_find(e, piece.node, piece.offset + piece.length - 1)) {
		if (room_make(e, piece.node, cache_cost(e->config.cache, piece.length), 0))
			range_prefetch(e, piece, CLAIM_NONE, (struct origin){0});
		else
			fill->phase = FILL_DONE;
	}
	return true;
}

static uint32_t next_to_warm(void *context)
{
	struct warm *warm = context;

	return warm->next < warm->count ? warm->nodes[warm->next++] : INDEX_NONE;
}

static void piece_done(struct range *range)
{
	struct piece *piece = container_of(range, struct piece, range);
	struct warm *warm = piece->warm;
	char path[INDEX_PATH_SIZE];

	warm->pieces--;
	warm->kept += range->status == 0 ? range->extent.length : 0;
	warm->lacked_room |= range->status == -ENOSPC;
	warm->progress.bytes_done =
	    min_u64(warm->progress.bytes_done + range->extent.length, warm->progress.bytes);
	*(range->status < 0 ? &warm->progress.files_failed : &warm->progress.files_done) += piece->files;
	if (range->status < 0 && warm->status == 0) {
		index_path(&warm->engine->index, range->extent.node, path);
		warm->status = error_set(&warm->error, -EIO, "%s: %s%s", path, range->why,
		                         range->status == -ENOSPC   ? "; raise --cache-size, or free the disk"
		                         : range->status == -ESTALE ? "; run mdsfs refresh"
		                                                    : "");
	}
	warm->stopped |=
	    range->status == -ENOSPC || range->status == -ETIMEDOUT || range->status == -ECANCELED;
	prefetch_soon(warm->engine);
	free(range->why);
	free(piece);
}

/* Another mount, or the user, may have removed it since it was verified. */
static void doubt_if_gone(struct engine *e, struct extent extent)
{
	char path[CACHE_PATH_SIZE];

	if (!extent.length || object_state(&e->objects, extent.node, extent.offset) != OBJECT_READY)
		return;
	object_data_path(&e->objects, extent.node, path);
	if (faccessat(cache_folder(e->config.cache), path, F_OK, 0) < 0)
		object_reload(&e->objects, extent.node);
}

bool warm_step(struct engine *e)
{
	list_for_each (link, &e->warms) {
		struct warm *warm = container_of(link, struct warm, link);
		struct extent extent;
		uint64_t files;

		if (warm->stopped || !e->room.surveyed)
			continue;
		if (!sweep_next(&warm->sweep, &e->index, next_to_warm, warm, &extent, &files)) {
			warm->stopped = true;
			continue;
		}
		doubt_if_gone(e, extent);
		struct piece *piece = mem_alloc(sizeof(*piece));
		*piece = (struct piece){.warm = warm, .files = files};
		piece->range = (struct range){
		    .engine = e, .extent = extent, .durable = true, .mark = warm->mark, .done = piece_done};
		piece->range.deadline = clock_now() + e->config.timeout;
		warm->pieces++;
		range_start(&piece->range);
		return true;
	}
	return false;
}

/* A write that is under way counts against the room twice, so the last files may be refused though they fit.
 * Hence a warm that lacked room goes again, for as long as that gets it further. */
static void go_again_if_it_helps(struct warm *warm)
{
	if (warm->pieces || !warm->lacked_room || warm->kept <= warm->kept_before || !warm->report ||
	    warm->engine->closing)
		return;
	warm->kept_before = warm->kept;
	warm->kept = warm->next = 0;
	warm->stopped = warm->lacked_room = false;
	warm->status = 0;
	warm->error.text[0] = '\0';
	warm->sweep = (struct sweep){0};
	warm->progress = (struct warm_progress){.bytes = warm->progress.bytes};
	prefetch_soon(warm->engine);
}

void warm_report(struct engine *e, bool progress_too)
{
	list_for_each (link, &e->warms) {
		struct warm *warm = container_of(link, struct warm, link);

		go_again_if_it_helps(warm);
		bool finished = warm->stopped && !warm->pieces;

		if (warm->report && (finished || progress_too))
			warm->report(warm->context, finished ? warm->status : -EINPROGRESS, &warm->progress,
			             warm->error.text);
		if (finished) {
			list_remove(link);
			free(warm->nodes);
			free(warm);
		}
	}
}

struct warm *engine_warm(struct engine *e, uint32_t *nodes, size_t count,
                         void (*report)(void *context, int status, const struct warm_progress *progress,
                                        const char *why),
                         void *context)
{
	struct warm *warm = mem_new(struct warm);
	AUTO_FREE uint8_t *seen = mem_zero(e->index.count, 1);
	struct cache_usage usage = cache_usage(e->config.cache);
	uint64_t cost = 0;

	*warm = (struct warm){
	    .engine = e, .nodes = nodes, .mark = keep_mark(&e->keep), .report = report, .context = context};
	for (size_t i = 0; i < count; i++) {
		uint32_t node = nodes[i];

		if (node >= e->index.count || e->index.nodes[node].kind != INDEX_FILE || seen[node])
			continue;
		seen[node] = true;
		nodes[warm->count++] = node;
		struct extent extent = object_extent(&e->index, node);
		keep_protect(&e->keep, extent.node);
		warm->progress.bytes += extent.length;
		cost += cost_of(e, node);
	}
	if (cost > usage.limit && usage.writable) {
		warm->stopped = true;
		warm->status = error_set(&warm->error, -ENOSPC,
		                         "these files take %s, and the cache holds %s; mount with a larger "
		                         "--cache-size, or warm fewer",
		                         units_size(cost).text, units_size(usage.limit).text);
	}
	list_append(&e->warms, &warm->link);
	prefetch_soon(e);
	return warm;
}

void engine_cancel_warm(struct warm *warm)
{
	warm->report = NULL;
	warm->stopped = true;
	prefetch_soon(warm->engine);
}
