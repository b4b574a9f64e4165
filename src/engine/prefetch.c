#include "engine/prefetch.h"

#include "engine/state.h"

#define LEAD_ENTRIES 2048
/* Shared by the schedules. */
#define LEAD_BYTES (128 * MIB)
#define MIN_LEAD_BYTES (16 * MIB)
/* A reader that had to wait lengthens the lead by this many times its file. */
#define LEAD_FOR_A_WAIT 2
/* Of a larger sample, the rest is fetched as it is read. */
#define SAMPLE_HEAD (32 * MIB)
/* Then readers get their turn. */
#define STEPS_A_TURN 512
#define MAX_LISTING_WINDOW 512
#define MAX_STREAM_WINDOW (32 * MIB)

static bool has_memory(const struct engine *e)
{
	return e->fetches.unkept_bytes - e->fetches.spent_bytes < e->config.memory;
}

bool prefetch_is_held_up_by_disk(const struct engine *e)
{
	return e->fetches.storing >= e->depth.reads || e->fetches.storing_bytes >= e->depth.bytes;
}

static bool has_depth(struct engine *e)
{
	if (e->fetches.running < e->depth.reads && e->fetches.running_bytes < e->depth.bytes)
		return !prefetch_is_held_up_by_disk(e);
	depth_note_limited(&e->depth);
	return false;
}

/* Returns false if it was cached. */
static bool fetch_sample(struct engine *e, uint32_t node, enum range_claim claim, struct origin origin)
{
	struct extent stored = object_extent(&e->index, node);

	stored.length = min_u64(stored.length, SAMPLE_HEAD);
	enum object_state state = object_least_state(&e->objects, stored);
	if (state == OBJECT_READY)
		pagecache_add(e, stored);
	else if (e->config.source || room_may_hold(e, state))
		range_prefetch(e, (struct extent){node, 0, min_u64(e->index.nodes[node].size, SAMPLE_HEAD)},
		               claim, origin);
	return state < OBJECT_UNCHECKED;
}

static struct follow_lead lead_for_each(const struct engine *e)
{
	uint64_t tracks = 0, bytes = min_u64(max_u64(LEAD_BYTES, 2 * e->depth.bytes), e->config.memory / 2);

	for (int slot = 0; slot < e->follower.slots; slot++)
		tracks += e->follower.tracks[slot].position < e->follower.tracks[slot].published;
	return (struct follow_lead){max_u64(LEAD_ENTRIES, 2 * e->depth.reads),
	                            max_u64(bytes / max_u64(tracks, 1), min_u64(MIN_LEAD_BYTES, bytes))};
}

/* Fetches one sample, for the next rank in turn that wants one. */
static bool schedule_step(struct engine *e, struct follow_lead lead, uint64_t now)
{
	struct prefetch *p = &e->prefetch;

	for (int tried = 0; tried < e->follower.slots && has_memory(e); tried++) {
		int slot = p->turn = (p->turn + 1) % e->follower.slots;
		struct track *track = &e->follower.tracks[slot];
		uint32_t node = track->schedule ? follow_next(track, &e->index, lead) : INDEX_NONE;

		if (node == INDEX_NONE)
			continue;
		p->wanted_since = p->wanted_since ? p->wanted_since : now;
		p->asked++;
		metrics_stage(e->config.metrics, STAGE_QUEUE, now - p->wanted_since);
		if (!fetch_sample(e, node, CLAIM_EXPECT,
		                  (struct origin){track->era, track->cursor - 1, slot}))
			track->earned_bytes += e->index.nodes[node].size;
		return true;
	}
	p->wanted_since = 0;
	return false;
}

/* While a schedule is being followed it fetches all that is needed, at the readers' pace. Filling at full
 * speed would only take the processor from them in one lump. */
static bool may_fill(const struct engine *e, uint64_t now)
{
	return now - e->prefetch.followed_at > SECOND;
}

static void report_queue(struct engine *e, enum metrics_queue queue, uint64_t *last, uint64_t gets,
                         uint64_t depth, bool empty, bool full, uint64_t now)
{
	uint64_t puts = depth + gets > *last ? depth + gets - *last : 0;

	metrics_queue(e->config.metrics, queue, puts, *last + puts - depth, depth, empty, full, now);
	*last = depth;
}

static void report_queues(struct engine *e, struct follow_lead lead, bool held_back, uint64_t now)
{
	struct prefetch *p = &e->prefetch;
	struct fetches *fetches = &e->fetches;
	uint64_t waiting = 0, ahead = 0;
	bool more = false;

	for (int slot = 0; slot < e->follower.slots; slot++) {
		const struct track *track = &e->follower.tracks[slot];

		waiting += track->refilling
		               ? follow_limit(track, lead) - min_u64(track->cursor, follow_limit(track, lead))
		               : 0;
		ahead += track->cursor - min_u64(track->cursor, track->position);
		more |= track->cursor < track->published;
	}
	bool reading = !may_fill(e, now);
	report_queue(e, QUEUE_WAITING, &p->waiting, p->asked, waiting, reading && !waiting && !more,
	             held_back && waiting, now);
	report_queue(e, QUEUE_READY, &p->ready, p->opened, ahead - min_u64(ahead, fetches->running),
	             p->starved, reading && !waiting && more, now);
	metrics_queue(e->config.metrics, QUEUE_IN_FLIGHT, fetches->source_puts, fetches->source_gets,
	              fetches->at_source, reading && !fetches->at_source, held_back, now);
	p->asked = p->opened = fetches->source_puts = fetches->source_gets = 0;
	p->starved = false;
}

static void pump(struct loop_timer *timer)
{
	struct engine *e = container_of(timer, struct engine, prefetch.timer);
	uint64_t now = clock_now();
	int steps = 0;

	for (int slot = 0; slot < e->follower.slots; slot++)
		if (e->follower.tracks[slot].schedule)
			follow_update(&e->follower, &e->follower.tracks[slot]);
	struct follow_lead lead = e->prefetch.lead = lead_for_each(e);
	while (steps < STEPS_A_TURN && has_depth(e) &&
	       (schedule_step(e, lead, now) || warm_step(e) || (may_fill(e, now) && fill_step(e))))
		steps++;
	pagecache_flush(e);
	warm_report(e, false);
	report_queues(e, lead, !has_depth(e), now);
	if (steps == STEPS_A_TURN)
		prefetch_soon(e);
}

void prefetch_init(struct engine *e)
{
	e->prefetch.timer.fire = pump;
}

void prefetch_soon(struct engine *e)
{
	if (e->closing)
		return;
	if (!e->prefetch.timer.armed)
		loop_timer_start(e->config.loop, &e->prefetch.timer, 0);
	engine_note_activity(e);
}

static bool was_just_opened(const struct engine *e, uint32_t node, uint64_t opens)
{
	return e->keep.last_use[node] && keep_idle(&e->keep, node) <= opens;
}

/* Files that are opened in listing order are read ahead, over a window that grows while that goes on. */
static void follow_listing(struct engine *e, uint32_t node, bool cached)
{
	const struct index_node *record = &e->index.nodes[node];
	struct prefetch *p = &e->prefetch;
	struct walk walk;

	if (record->flags & INDEX_UNLISTED || (cached && e->keep.now % 16))
		return;
	const uint32_t *siblings = index_children(&e->index, record->parent);
	uint32_t rank =
	             index_rank(&e->index, record->parent, index_name(&e->index, node), record->name_length),
	         recent = 0;
	uint64_t lately = clamp_u64(e->index.header->files / 64, 4, 32);
	/* Two of the four before it, since a dataset may keep a label beside each image. */
	for (uint32_t back = 1; back <= 4 && back <= rank; back++)
		recent += was_just_opened(e, siblings[rank - back], lately);
	if (recent < 2 && (rank >= 2 || p->listing_window < 32)) {
		p->listing_window /= 2;
		return;
	}
	p->listing_window = clamp_u64(2 * p->listing_window, 4, MAX_LISTING_WINDOW);
	walk_start_after(&walk, &e->index, node);
	for (uint64_t count = 0, bytes = 0; count < p->listing_window && bytes < LEAD_BYTES / 2; count++) {
		uint32_t next = walk_next(&walk, &e->index);

		if (next == INDEX_NONE || !has_depth(e) || !has_memory(e))
			return;
		bytes += e->index.nodes[next].size;
		if (e->objects.states[next] != OBJECT_READY && !fetch_find(e, next, 0) &&
		    !was_just_opened(e, next, min_u64(2 * p->listing_window, e->keep.distinct / 2)) &&
		    object_least_state(&e->objects, object_extent(&e->index, next)) != OBJECT_READY)
			fetch_sample(e, next, CLAIM_EXPECT_NEW, (struct origin){0});
	}
}

int prefetch_note_open(struct engine *e, uint32_t node, uint32_t reader, bool cached, uint64_t now)
{
	struct follow_match match = follow_open(&e->follower, &e->index, node, reader, now);
	enum fill_phase phase = e->fill.phase;
	bool more = !cached;

	keep_note_open(&e->keep, node, object_extent(&e->index, node).node);
	fill_note_open(e, node, cached);
	if (match.confirmed) {
		struct track *track = &e->follower.tracks[match.slot];

		follow_update(&e->follower, track);
		track->earned_bytes += cached ? 0 : LEAD_FOR_A_WAIT * e->index.nodes[node].size;
		more |= follow_wants_more(track, e->prefetch.lead);
		/* Chance puts a few opens of any order near the position. */
		if (track->run >= 8)
			e->prefetch.followed_at = now;
		e->prefetch.opened++;
		e->prefetch.starved |= !cached;
		for (uint64_t place = match.catch_up_from; place < match.catch_up_to && has_memory(e);
		     place++) {
			uint32_t next = follow_file_at(track, &e->index, place);

			if (next != INDEX_NONE)
				fetch_sample(e, next, CLAIM_EXPECT_NEW,
				             (struct origin){track->era, place, match.slot});
		}
	} else {
		follow_listing(e, node, cached);
	}
	/* Most opens change nothing, and a turn of the loop costs as much as answering one. */
	if (more || phase != e->fill.phase || e->pagecache.gathering)
		prefetch_soon(e);
	else
		engine_note_activity(e);
	return match.slot >= 0 && e->follower.tracks[match.slot].run + match.confirmed > 0 ? match.slot : -1;
}

static struct stream *find_stream(struct prefetch *p, uint32_t node, uint64_t offset)
{
	struct stream *oldest = p->streams;

	for (struct stream *stream = p->streams; stream < p->streams + ARRAY_SIZE(p->streams); stream++) {
		/* The kernel's own read-ahead sends neighbours slightly out of order. */
		if (stream->node == node && offset + 512 * KIB >= stream->next &&
		    offset <= stream->next + min_u64(stream->window, 512 * KIB))
			return stream;
		if (stream->used_at < oldest->used_at)
			oldest = stream;
	}
	*oldest = (struct stream){.node = node, .next = offset};
	return oldest;
}

void prefetch_note_read(struct engine *e, uint32_t node, uint64_t offset, uint64_t size)
{
	struct stream *stream = find_stream(&e->prefetch, node, offset);
	uint64_t file_size = e->index.nodes[node].size;

	if (stream->used_at && offset + size > stream->next)
		stream->window =
		    min_u64(stream->window + 4 * size, min_u64(MAX_STREAM_WINDOW, e->config.memory / 4));
	stream->used_at = clock_now();
	stream->next = max_u64(stream->next, offset + size);
	stream->ahead = max_u64(stream->ahead, stream->next);
	/* In whole segments once the window allows, since fewer and larger requests cost less. */
	uint64_t step = stream->window >= 2 * FETCH_SEGMENT ? FETCH_SEGMENT : CACHE_BLOCK;
	uint64_t end = min_u64((stream->next + stream->window) / step * step, file_size);
	if (stream->next + stream->window >= file_size)
		end = file_size;
	if (end > stream->ahead && has_memory(e) && e->config.source) {
		range_prefetch(e, (struct extent){node, stream->ahead, end - stream->ahead}, CLAIM_EXPECT_NEW,
		               (struct origin){0});
		stream->ahead = end;
	}
}
