#include "engine/prefetch/streams.h"

#include "base/mem.h"
#include "engine/prefetch/footprint.h"
#include "engine/prefetch/groups.h"
#include "engine/prefetch/pace.h"
#include "engine/prefetch/sequential.h"
#include "engine/prefetch/tensors.h"

#define MAX_OPEN 128
/* A dense file is fetched for so long after a reader has waited; a skimmed checkpoint, after one has read. */
#define SWEEP_TIME SECOND
/* A file that has been read this far from its start may be a stream; and this far, is one. */
#define BEYOND_HEADER (256 * KIB)
#define STREAM (8 * MIB)
/* A guess is given up when it is overdue by so many opens. */
#define OVERDUE 16

struct file {
	struct upcoming entry;
	struct spans asked; /* by readers or by us */
	struct footprint read;
	bool landmarks_asked, landmarks_known;
	bool on_landmarks; /* they said what to fetch, and no read has proved that wrong */
	uint64_t used_at;
	bool satisfied; /* it wants nothing until it is read, or the window or the pattern changes */

	/* While it is expected. */
	struct list link;
	uint32_t like; /* see streams_expect */
	uint64_t due;  /* in opens */

	/* Once it is open. */
	uint32_t opener;
	bool foreseen;
	uint64_t left;  /* 0, or a number that grows with each file that its readers leave */
	uint64_t place; /* where it was last read, its tail aside */
	uint64_t waited_at;
	uint64_t gulp; /* what was read of it since the last pause */

	/* Of a table. */
	struct groups groups;
	bool wants_groups;

	/* Of a checkpoint. */
	bool skimmed;
	bool only_skimmed; /* with nothing else read on the way, so all of it is still to come */
	size_t touched;
};

struct streams {
	const struct context *c;
	const struct schedules *schedules;
	struct loader *loader;
	struct pace pace;
	struct sequential sequential;

	uint32_t nodes[MAX_OPEN];
	struct file *open[MAX_OPEN + 1]; /* then NULL */
	unsigned open_count, turn;
	struct list expected;
	uint64_t expected_count, opens, leavings;

	struct footprint pattern; /* of the files that were left last; with no size, there are none */
	bool pattern_is_stale;
	bool streaming; /* a file is being read on, far beyond that pattern */

	uint64_t window;
};

#define each_open(it, s) for (struct file *const *it##_at = (s)->open, *it; (it = *it##_at); it##_at++)

struct streams *streams_new(const struct context *c, const struct schedules *schedules, struct loader *loader)
{
	struct streams *s = mem_new(struct streams);

	s->c = c;
	s->schedules = schedules;
	s->loader = loader;
	s->pace = (struct pace){.c = c, .usage = loader_usage(loader)};
	list_init(&s->expected);
	streams_update(s, 0, clock_now());
	return s;
}

static void file_free(struct file *file)
{
	if (file)
		free(file->read.landmarks.starts);
	free(file);
}

void streams_free(struct streams *s)
{
	list_for_each (link, &s->expected)
		file_free(container_of(link, struct file, link));
	each_open (file, s)
		file_free(file);
	free(s);
}

bool streams_suit(const struct index_node *record)
{
	return record->size > CACHE_WHOLE_MAX && (!object_is_member(record) || record->codec == INDEX_RAW);
}

static struct file *find_open(const struct streams *s, uint32_t node)
{
	for (unsigned i = 0; i < s->open_count; i++)
		if (s->nodes[i] == node)
			return s->open[i];
	return NULL;
}

static struct file *find_expected(const struct streams *s, uint32_t node)
{
	list_for_each (link, &s->expected)
		if (container_of(link, struct file, link)->entry.extent.node == node)
			return container_of(link, struct file, link);
	return NULL;
}

static bool is_being_read(const struct file *file, uint64_t now)
{
	return !file->left && now - file->used_at < PACE_MAX_STEP;
}

/* How much has been read from its start, if nothing else has. */
static uint64_t streamed(const struct file *file)
{
	const struct spans *parts = &file->read.parts;

	return parts->count == 1 && !parts->at[0].start ? parts->at[0].end : 0;
}

static bool is_dense(const struct file *file)
{
	return file->only_skimmed || footprint_is_dense(&file->read);
}

static bool keeps_to_pattern(const struct file *file)
{
	return file->foreseen || streamed(file) >= BEYOND_HEADER;
}

static struct file *file_new(const struct streams *s, uint32_t node)
{
	struct file *file = mem_new(struct file);

	file->entry.extent.node = node;
	file->read.size = context_node(s->c, node)->size;
	file->like = INDEX_NONE;
	file->used_at = clock_now();
	return file;
}

/* In place of the same file, or of the one that has gone unused for longest. */
static struct file *add_open(struct streams *s, struct file *file)
{
	uint32_t node = file->entry.extent.node;
	unsigned at = 0, oldest = 0;

	for (; at < s->open_count && s->nodes[at] != node; at++)
		oldest = s->open[at]->used_at < s->open[oldest]->used_at ? at : oldest;
	at = at < MAX_OPEN ? at : oldest;
	s->open_count += at == s->open_count;
	/* The pattern may have borrowed its landmarks. */
	s->pattern_is_stale |= s->open[at] && s->open[at]->read.landmarks.count;
	file_free(s->open[at]);
	s->nodes[at] = node;
	return s->open[at] = file;
}

static void stop_expecting(struct streams *s, struct file *file)
{
	list_remove(&file->link);
	s->expected_count--;
}

static void reconsider(struct streams *s)
{
	list_for_each (link, &s->expected)
		container_of(link, struct file, link)->satisfied = false;
	each_open (file, s)
		file->satisfied = false;
	s->sequential.wants = true;
}

static void learn_pattern(struct streams *s)
{
	const struct file *last[2] = {NULL, NULL};

	each_open (file, s) {
		if (!file->left || !(file->read.parts.count || file->read.tail))
			continue;
		if (!last[0] || file->left > last[0]->left) {
			last[1] = last[0];
			last[0] = file;
		} else if (!last[1] || file->left > last[1]->left) {
			last[1] = file;
		}
	}
	s->pattern.size = s->pattern.parts.count = s->pattern.landmarks.count = 0;
	if (last[0])
		footprint_expect(&s->pattern, &last[0]->read,
		                 last[1] && last[1]->read.parts.count ? &last[1]->read : NULL);
	s->pattern_is_stale = false;
	reconsider(s);
}

static const struct footprint *pattern(struct streams *s)
{
	static const struct footprint none;

	if (s->pattern_is_stale)
		learn_pattern(s);
	return s->streaming ? &none : &s->pattern;
}

uint64_t streams_head(struct streams *s)
{
	const struct footprint *usual = pattern(s);
	uint64_t bytes = spans_bytes(&usual->parts) + usual->tail;

	/* The next file may be larger than one that was read whole. */
	return usual->size && bytes < usual->size ? clamp_u64(bytes, MIB, s->window) : s->window;
}

uint64_t streams_gulp(const struct streams *s)
{
	return s->pace.all_gulp;
}

static void note_pause(struct streams *s)
{
	uint64_t largest = 0;

	each_open (file, s) {
		largest = max_u64(largest, file->gulp);
		file->gulp = 0;
	}
	pace_end_gulp(&s->pace, largest);
}

void streams_update(struct streams *s, uint64_t depth, uint64_t now)
{
	uint64_t side_by_side = 0, furthest = 0;

	if (pace_gulp_is_over(&s->pace, now))
		note_pause(s);
	each_open (file, s) {
		side_by_side += is_being_read(file, now);
		furthest = max_u64(furthest, is_being_read(file, now) ? streamed(file) : 0);
	}
	if (s->pattern_is_stale)
		learn_pattern(s);
	bool streaming = furthest >= STREAM + 2 * spans_bytes(&s->pattern.parts);
	uint64_t window = pace_window(&s->pace, side_by_side, depth, now);
	if (window > s->window || streaming != s->streaming)
		reconsider(s);
	s->window = window;
	s->streaming = streaming;
}

/* Gives the first segment of `wanted` that nobody has asked for. */
static bool ask(struct file *file, struct span wanted, struct upcoming *piece)
{
	struct span gap = spans_first_gap(&file->asked, wanted);

	if (!span_length(gap))
		return false;
	gap.end = min_u64(gap.end, (gap.start / LOADER_SEGMENT + 1) * LOADER_SEGMENT);
	spans_cover(&file->asked, gap);
	*piece = file->entry;
	piece->extent.offset = gap.start;
	piece->extent.length = span_length(gap);
	return true;
}

/* Only whole blocks can be cached. */
static struct span in_blocks(struct span span, uint64_t size)
{
	return (struct span){.start = span.start / CACHE_BLOCK * CACHE_BLOCK,
	                     .end = min_u64(divide_up(span.end, CACHE_BLOCK) * CACHE_BLOCK, size)};
}

static void look_for_skim(struct file *file)
{
	if (file->skimmed || !tensors_are_skimmed(&file->read))
		return;
	file->skimmed = true;
	file->only_skimmed = spans_bytes(&file->read.parts) < file->read.parts.count * 2 * BEYOND_HEADER;
}

static bool awaits_landmarks(const struct file *file, uint32_t node)
{
	return file && file->entry.extent.node == node && file->landmarks_asked && !file->landmarks_known;
}

static void landmarks_loaded(void *context, uint32_t node, struct landmarks landmarks)
{
	struct streams *s = context;
	struct file *file = find_open(s, node);

	list_for_each (link, &s->expected)
		file = awaits_landmarks(file, node) ? file : container_of(link, struct file, link);
	if (!awaits_landmarks(file, node)) {
		free(landmarks.starts);
		return;
	}
	file->read.landmarks = landmarks;
	file->landmarks_known = true;
	file->on_landmarks = landmarks.count && !file->read.parts.count;
	file->satisfied = false;
	s->pattern_is_stale |= file->left;
	if (landmarks_kind(&s->c->index, node) == LANDMARKS_TENSORS)
		look_for_skim(file);
	for (unsigned i = 0; landmarks.columns && i < file->read.parts.count; i++)
		groups_note_run(&file->groups, &landmarks, file->read.parts.at[i]);
	s->c->progressed(s->c);
}

/* Returns whether they have come, which may be as none. */
static bool ask_landmarks(struct streams *s, struct file *file)
{
	if (!file->landmarks_asked) {
		file->landmarks_asked = true;
		landmarks_load(s->loader, &s->c->index, file->entry.extent.node, landmarks_loaded, s);
	}
	return file->landmarks_known;
}

static bool is_table(const struct streams *s, const struct file *file)
{
	return landmarks_kind(&s->c->index, file->entry.extent.node) == LANDMARKS_CHUNKS;
}

/* Of one window of the parts in `like`, from where its readers are. With nothing to go by, that is its start.
 */
static bool ask_like(struct streams *s, struct file *file, const struct footprint *like,
                     struct upcoming *piece)
{
	uint64_t size = file->read.size, budget = s->window;

	if (!like->size)
		return (!file->read.parts.count || (s->streaming && streamed(file))) &&
		       ask(file,
		           in_blocks(
		               (struct span){.start = file->place,
		                             .end = file->place / LOADER_SEGMENT * LOADER_SEGMENT + budget},
		               size),
		           piece);
	if (like->tail &&
	    ask(file, in_blocks((struct span){.start = footprint_tail(like, &file->read), .end = size}, size),
	        piece))
		return true;
	/* Row groups differ in size, so only the footer tells where the same ones lie. */
	if (like->landmarks.count && is_table(s, file) &&
	    spans_bytes(&like->parts) < like->size - like->size / 8 && !ask_landmarks(s, file))
		return false;
	for (unsigned i = 0; i < like->parts.count && budget; i++) {
		struct span part = footprint_part(like, i, &file->read);

		part.start = max_u64(part.start, file->place / LOADER_SEGMENT * LOADER_SEGMENT);
		part.end = min_u64(part.end, part.start + budget);
		if (part.end <= max_u64(part.start, file->place))
			continue;
		budget -= span_length(part);
		part.start = max_u64(part.start, file->place);
		if (ask(file, in_blocks(part, size), piece))
			return true;
	}
	return false;
}

static bool ask_expected(struct streams *s, struct file *file, struct upcoming *piece)
{
	const struct file *like = file->like == INDEX_NONE ? NULL : find_open(s, file->like);
	struct footprint so_far;

	if (like && !like->left) {
		footprint_expect(&so_far, &like->read, NULL);
		/* Reads that are scattered over the first file say nothing of the second. */
		return so_far.parts.count <= SPANS_MAX / 8 && ask_like(s, file, &so_far, piece);
	}
	const struct footprint *usual = pattern(s);
	file->satisfied = file->satisfied || !ask_like(s, file, usual, piece);
	return !file->satisfied;
}

bool streams_expect(struct streams *s, const struct upcoming *entry, uint32_t like, struct upcoming *first)
{
	const struct file *open = find_open(s, entry->extent.node);

	if ((open && is_being_read(open, clock_now())) ||
	    (!entry->position.generation && find_expected(s, entry->extent.node)))
		return false;
	struct file *file = file_new(s, entry->extent.node);

	file->entry = *entry;
	file->like = like;
	file->due = s->opens + 2 * s->expected_count++ + OVERDUE;
	list_append(&s->expected, &file->link);
	return ask_expected(s, file, first);
}

static bool is_expected(const struct streams *s, const struct file *file, uint64_t now)
{
	if (file->entry.position.generation) {
		enum position_state state = schedules_state(s->schedules, file->entry.position);

		if (state != POSITION_REACHED)
			return state == POSITION_AHEAD;
		/* Of shards that are read side by side, one that was overtaken is still as good as a guess.
		 */
		const struct file *open = find_open(s, file->entry.extent.node);
		if (open && open->used_at >= file->used_at)
			return false;
	}
	return s->opens <= file->due && now - file->used_at < PACE_PATIENCE;
}

static uint64_t held_bytes(const struct streams *s)
{
	return s->pace.usage->uncached_bytes - s->pace.usage->consumed_bytes;
}

static bool pay_for(struct streams *s, const struct upcoming *piece)
{
	pace_spend(&s->pace, piece->extent.length);
	return true;
}

/* The open files take turns. */
static bool ask_open(struct streams *s, struct upcoming *piece)
{
	const struct footprint *usual = pattern(s);

	for (unsigned tried = 0; tried < s->open_count; tried++) {
		struct file *file = s->open[s->turn = (s->turn + 1) % s->open_count];

		if (!file->left && !file->satisfied && keeps_to_pattern(file) &&
		    ask_like(s, file, usual, piece))
			return true;
		file->satisfied = true;
	}
	return false;
}

bool streams_next_expected(struct streams *s, struct upcoming *piece)
{
	uint64_t now = clock_now();
	bool may = pace_allows(&s->pace, now) && held_bytes(s) < s->c->memory / 2;

	if (may && ask_open(s, piece))
		return pay_for(s, piece);
	list_for_each (link, &s->expected) {
		struct file *file = container_of(link, struct file, link);

		if (!is_expected(s, file, now)) {
			stop_expecting(s, file);
			file_free(file);
		} else if (!may) {
			break;
		} else if (ask_expected(s, file, piece)) {
			return pay_for(s, piece);
		}
	}
	return false;
}

/* From where its readers are to its end, and then from its start; a checkpoint by the numbers of its layers.
 * It stays within what they have read, should they stop halfway. */
static bool sweep(const struct streams *s, struct file *file, struct upcoming *piece)
{
	const uint64_t starts[] = {file->place, 0};

	if (file->left || !is_dense(file) ||
	    spans_bytes(&file->asked) > 2 * spans_bytes(&file->read.parts) + 2 * s->window)
		return false;
	for (size_t i = 0; i < file->read.landmarks.stretches; i++)
		if (ask(file,
		        in_blocks(tensors_stretch(&file->read.landmarks, file->place, i), file->read.size),
		        piece))
			return true;
	for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
		if (ask(file, (struct span){.start = starts[i], .end = file->read.size}, piece))
			return true;
	return false;
}

/* These are too many to be noted as asked for. */
static bool touch(struct file *file, struct upcoming *piece)
{
	while (file->skimmed && file->touched < file->read.landmarks.count) {
		struct span span =
		    in_blocks(tensors_touch(&file->read.landmarks, file->touched++), file->read.size);

		*piece =
		    (struct upcoming){.extent = {file->entry.extent.node, span.start, span_length(span)}};
		if (span_length(spans_first_gap(&file->read.parts, span)))
			return true;
	}
	return false;
}

/* Of one window of the row groups that its readers are heading for. */
static bool ask_groups(const struct streams *s, struct file *file, struct upcoming *piece)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; file->wants_groups && !file->left && bytes < s->window; i++) {
		struct span part = groups_part(&file->groups, &file->read.landmarks, i);

		if (!span_length(part))
			break;
		part.start = max_u64(part.start, file->place);
		part.end = min_u64(part.end, part.start + s->window - bytes);
		bytes += span_length(part);
		if (span_length(part) && ask(file, in_blocks(part, file->read.size), piece))
			return true;
	}
	return file->wants_groups = false;
}

bool streams_next_needed(struct streams *s, struct upcoming *piece)
{
	uint64_t now = clock_now();

	/* A checkpoint's sweep goes before its runs, which would read on into whichever layer lies next. */
	each_open (file, s)
		if (touch(file, piece) ||
		    (file->only_skimmed && now - file->used_at < SWEEP_TIME && sweep(s, file, piece)))
			return true;
	for (struct extent ahead; sequential_next(&s->sequential, s->window, &ahead);) {
		struct file *file = find_open(s, ahead.node);

		if (file && !file->on_landmarks &&
		    ask(file, (struct span){.start = ahead.offset, .end = ahead.offset + ahead.length},
		        piece))
			return true;
	}
	each_open (file, s)
		if (ask_groups(s, file, piece) ||
		    (now - file->waited_at < SWEEP_TIME && sweep(s, file, piece)))
			return true;
	return false;
}

static void leave(struct streams *s, struct file *file)
{
	if (!file || file->left)
		return;
	file->left = ++s->leavings;
	s->pattern_is_stale = true;
	sequential_end(&s->sequential, file->entry.extent.node);
}

void streams_note_close(struct streams *s, uint32_t node)
{
	leave(s, find_open(s, node));
}

void streams_note_open(struct streams *s, uint32_t node, uint32_t reader, bool foreseen, bool cached)
{
	struct file *last = NULL, *file = find_open(s, node), *expected = find_expected(s, node);

	/* Not every front end sees a close. A reader that has several open comes back, which undoes this. */
	each_open (other, s)
		if (other->opener == reader && other != file && (!last || other->used_at > last->used_at))
			last = other;
	leave(s, last);
	if (expected)
		stop_expecting(s, expected);
	if (expected && (!file || file->left))
		file = add_open(s, expected);
	else
		file_free(expected);
	file = file ? file : add_open(s, file_new(s, node));
	file->entry = (struct upcoming){.extent.node = node};
	file->opener = reader;
	file->foreseen = foreseen || expected;
	file->satisfied = false;
	file->used_at = clock_now();
	s->opens++;
	/* If the kernel has it, we never see its reads. */
	if (cached)
		pace_earn(&s->pace, min_u64(file->read.size, s->window));
}

static void follow_groups(struct streams *s, struct file *file, struct run *run)
{
	struct span span = {.start = run->start, .end = run->end};

	groups_note_run(&file->groups, &file->read.landmarks, span);
	file->wants_groups = file->groups.lead;
	sequential_correct(&s->sequential, run, groups_window(&file->read.landmarks, span, run->window),
	                   file->groups.lead);
}

enum read_kind streams_note_read(struct streams *s, struct extent read, uint32_t reader, bool at_hand)
{
	struct span span = {.start = read.offset, .end = read.offset + read.length};
	struct file *file = find_open(s, read.node);
	bool began;

	/* One that was left, and is read again where it has been, is a new visit. */
	if (!file || (file->left && !span_length(spans_first_gap(&file->read.parts, span)))) {
		s->pattern_is_stale |= file != NULL;
		file = add_open(s, file_new(s, read.node));
		file->opener = reader;
	}
	struct run *run =
	    sequential_note_read(&s->sequential, read, file->read.size, reader, at_hand, &began);
	bool asked = !span_length(spans_first_gap(&file->asked, span));

	/* What was asked for has been dropped since. */
	if (asked && !at_hand)
		spans_cut(&file->asked, read.offset);
	/* Scattered pages would crowd the set, until it took in the gaps between them. */
	if (run->end - run->start > BEYOND_HEADER)
		spans_cover(&file->asked, (struct span){.start = run->start, .end = run->end});
	bool is_part = footprint_add(&file->read, (struct span){.start = run->start, .end = run->end});

	file->place = is_part ? run->end : file->place;
	s->pattern_is_stale |= file->left;
	file->left = 0;
	file->on_landmarks &= asked;
	file->satisfied = false;
	file->used_at = clock_now();
	file->gulp += read.length;
	pace_note_read(&s->pace, read.length, file->used_at);
	/* A reader that skips something of one table will of the next. */
	if (began && is_part && span.start > BEYOND_HEADER && is_table(s, file))
		ask_landmarks(s, file);
	else if (began && (file->landmarks_asked || !at_hand) &&
	         tensors_may_be_skimmed(&s->c->index, read.node, &file->read) && ask_landmarks(s, file))
		look_for_skim(file);
	if (is_part && file->read.landmarks.columns)
		follow_groups(s, file, run);
	else if (awaits_landmarks(file, read.node) && is_table(s, file))
		sequential_correct(&s->sequential, run, 0, false);
	if (asked || is_dense(file) || file->skimmed)
		return READ_FORESEEN;
	return began ? READ_ELSEWHERE : READ_ON;
}

void streams_note_wait(struct streams *s, uint32_t node, uint64_t start)
{
	struct file *file = find_open(s, node);
	uint64_t now = clock_now();

	pace_note_wait(&s->pace, start, now);
	if (file)
		file->waited_at = now;
}

bool streams_await(const struct streams *s, uint32_t node, uint64_t offset)
{
	const struct file *file = find_open(s, node);

	/* Its reader may have died, which not every front end sees. */
	if (held_bytes(s) > s->c->memory - s->c->memory / 4)
		return false;
	if (!file || file->left || clock_now() - file->used_at > PACE_PATIENCE)
		return find_expected(s, node);
	return ((keeps_to_pattern(file) || file->groups.lead) && offset >= file->place) || is_dense(file) ||
	       sequential_awaits(&s->sequential, node, offset);
}
