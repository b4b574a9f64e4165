#include "engine/follow.h"

#include <string.h>
#include <wchar.h>

#include "abi/walk.h"
#include "base/clock.h"
#include "base/mem.h"

#define NOWHERE UINT64_MAX
/* A reader may skip this many entries, less one, and still be in order. */
#define IN_ORDER 4
#define CLOSE 48
/* The cursor works through a gap this long behind the position, and skips a longer one. */
#define LONGEST_GAP 1024
#define CATCH_UP 128
/* Before anyone follows a schedule, it gets no more than this. */
#define FIRST_LEAD_ENTRIES 1024
#define FIRST_LEAD_BYTES (64 * MIB)
/* Once someone does, the lead has to be earned. Fetching all of it at once would take the processor from the
 * loader just as the job starts, while growing by a quarter of what is read fits into its idle time. */
#define UNEARNED_LEAD_BYTES (12 * MIB)
#define EARNING_DIVISOR 4

_Static_assert(sizeof(wchar_t) == sizeof(uint32_t), "wmemchr searches the entries");

static bool is_marker(uint32_t entry)
{
	return entry >= SCHEDULE_EPOCH;
}

static bool names(const struct track *t, uint64_t place, uint32_t node)
{
	return (t->schedule->entries[place] & ~SCHEDULE_COMPANION) == node;
}

static bool is_opened(const struct track *t, uint64_t place)
{
	return t->opened[place / 64] >> place % 64 & 1;
}

static void set_opened(struct track *t, uint64_t place)
{
	t->opened[place / 64] |= UINT64_C(1) << place % 64;
}

static uint32_t file_at(const struct track *t, const struct index *index, uint64_t place)
{
	uint32_t node = t->schedule->entries[place] & ~SCHEDULE_COMPANION;

	return node < index->count && index->nodes[node].kind == INDEX_FILE &&
	               !(index->nodes[node].flags & INDEX_UNLISTED)
	           ? node
	           : INDEX_NONE;
}

uint32_t follow_file_at(const struct track *t, const struct index *index, uint64_t place)
{
	return is_opened(t, place) ? INDEX_NONE : file_at(t, index, place);
}

static uint64_t size_at(const struct track *t, const struct index *index, uint64_t place)
{
	uint32_t node = file_at(t, index, place);

	return node == INDEX_NONE ? 0 : index->nodes[node].size;
}

/* Moves epoch_end on to the first marker that no reader has passed. */
static void find_epoch_end(struct follower *f, struct track *t)
{
	for (; t->epoch_end < t->published; t->epoch_end++) {
		uint32_t entry = t->schedule->entries[t->epoch_end];

		t->has_companions |= (entry & SCHEDULE_COMPANION) != 0;
		if (!is_marker(entry))
			continue;
		if (t->epoch_end >= t->position && t->epoch_end > t->epoch_start)
			return;
		t->epoch = entry & SCHEDULE_VALUE;
		t->epoch_start = t->epoch_end + 1;
		f->changes++;
	}
}

void follow_update(struct follower *f, struct track *t)
{
	uint64_t published =
	    min_u64(atomic_load_explicit(&t->schedule->published, memory_order_acquire), t->capacity);

	if (published <= t->published)
		return;
	if (published > t->opened_words * 64) {
		uint64_t words = divide_up(published + published / 2, 64);
		uint64_t *opened = mem_zero(words, sizeof(*opened));

		if (t->opened)
			memcpy(opened, t->opened, divide_up(t->position, 64) * sizeof(*opened));
		free(t->opened);
		t->opened = opened;
		t->opened_words = words;
	}
	t->published = published;
	f->changes++;
	find_epoch_end(f, t);
}

static void start_over_at(struct follower *f, struct track *t, uint64_t place)
{
	if (t->opened)
		memset(t->opened, 0, divide_up(t->position, 64) * sizeof(*t->opened));
	t->era = ++f->eras;
	t->position = t->cursor = t->gap_end = place;
	t->lead_bytes = 0;
	t->epoch_start = t->epoch_end = t->epoch = 0;
	f->changes++;
	find_epoch_end(f, t);
}

void follow_add(struct follower *f, int slot, struct schedule *schedule, uint64_t capacity, uint32_t folder)
{
	struct track *t = &f->tracks[slot];

	*t = (struct track){.schedule = schedule, .capacity = capacity, .folder = folder};
	if (slot >= f->slots)
		f->slots = slot + 1;
	follow_update(f, t);
	start_over_at(f, t,
	              min_u64(atomic_load_explicit(&schedule->position, memory_order_relaxed), t->published));
	t->serial = clock_now();
}

void follow_remove(struct follower *f, int slot)
{
	free(f->tracks[slot].opened);
	f->tracks[slot] = (struct track){0};
	while (f->slots > 0 && !f->tracks[f->slots - 1].schedule)
		f->slots--;
	f->changes++;
}

static void confirm(struct follower *f, struct track *t, const struct index *index, uint64_t place)
{
	set_opened(t, place);
	t->predicted++;
	t->strays_in_a_row = 0;
	t->run += t->run < 64;
	t->started = true;
	t->earned_bytes += size_at(t, index, place) / EARNING_DIVISOR;
	if (place < t->position)
		return;
	for (uint64_t at = t->position; at <= place && at < t->cursor; at++)
		t->lead_bytes -= min_u64(t->lead_bytes, size_at(t, index, at));
	t->position = place + 1;
	atomic_store_explicit(&t->schedule->position, t->position, memory_order_relaxed);
	if (t->cursor <= t->position)
		t->lead_bytes = 0;
	if (t->cursor + LONGEST_GAP < t->position)
		t->cursor = t->gap_end = t->position;
	if (t->position > t->epoch_end)
		find_epoch_end(f, t);
}

/* The next place in [from, to) that holds exactly `entry`, or `to`. */
static uint64_t find(const struct track *t, uint64_t from, uint64_t to, uint32_t entry)
{
	const wchar_t *entries = (const wchar_t *)t->schedule->entries;
	const wchar_t *found = from < to ? wmemchr(entries + from, (wchar_t)entry, to - from) : NULL;

	return found ? (uint64_t)(found - entries) : to;
}

/* Where `node` stands just before `place`, or NOWHERE. */
static uint64_t find_just_before(const struct track *t, uint64_t place, uint32_t node)
{
	for (uint64_t back = 1; back <= IN_ORDER && back <= place; back++)
		if (names(t, place - back, node))
			return place - back;
	return NOWHERE;
}

struct candidate {
	int slot;
	uint64_t place;
	uint64_t before;   /* where the reader's last open stands, if just before */
	uint64_t distance; /* from the position */
};

static void consider(struct candidate *best, const struct track *t, int slot, uint64_t place,
                     const struct reader_place *reader)
{
	struct candidate next = {slot, place, find_just_before(t, place, reader->last[0]),
	                         place < t->position ? t->position - place : place - t->position};
	bool follows = next.before != NOWHERE, best_follows = best->before != NOWHERE;

	/* Every sample recurs in the next epoch, where chance may put it nearer, or after the reader's last.
	 */
	if (place > t->epoch_end && best->slot == slot && best->place < t->epoch_end)
		return;
	if (!is_opened(t, place) && (follows != best_follows ? follows : next.distance < best->distance))
		*best = next;
}

static struct candidate search_near(const struct follower *f, uint32_t node,
                                    const struct reader_place *reader)
{
	struct candidate best = {.slot = -1, .before = NOWHERE, .distance = NOWHERE};

	for (int slot = 0; slot < f->slots; slot++) {
		const struct track *t = &f->tracks[slot];
		/* A schedule that nobody follows mustn't cost every open a long search. */
		uint64_t reach =
		    t->strays_in_a_row < 256 || t->strays_in_a_row % 64 == 0 ? FOLLOW_WINDOW : CLOSE;
		uint64_t from = t->position - min_u64(t->position, reach),
		         to = min_u64(t->position + reach, t->published);

		for (uint32_t tag = 0; t->schedule && tag <= t->has_companions; tag++)
			for (uint64_t at = from; (at = find(t, at, to, node | tag * SCHEDULE_COMPANION)) < to;
			     at++)
				consider(&best, t, slot, at, reader);
	}
	return best;
}

/* Looks for the reader's last three opens, in order, anywhere; of several places, the first one still ahead.
 */
static struct candidate search_far(struct follower *f, uint32_t node, const struct reader_place *reader,
                                   uint64_t now)
{
	struct candidate best = {.slot = -1};
	uint64_t searched = 0;

	for (int slot = 0; slot < f->slots && best.slot < 0; slot++) {
		const struct track *t = &f->tracks[slot];

		searched += t->published;
		for (uint64_t at = 0; t->schedule && (at = find(t, at, t->published, node)) < t->published;
		     at++) {
			uint64_t before = find_just_before(t, at, reader->last[0]);

			if (before == NOWHERE || find_just_before(t, before, reader->last[1]) == NOWHERE)
				continue;
			if (best.slot < 0 || at >= t->position)
				best = (struct candidate){.slot = slot, .place = at, .before = before};
			if (at >= t->position)
				break;
		}
	}
	f->search_after = now + 10 * searched; /* about a hundred times what the search took */
	return best;
}

static struct candidate next_in_order(const struct follower *f, uint32_t node,
                                      const struct reader_place *reader)
{
	const struct track *t = &f->tracks[reader->slot];

	if (t->schedule && t->era == reader->era)
		for (uint64_t at = reader->entry + 1; at <= reader->entry + IN_ORDER && at < t->published;
		     at++)
			if (names(t, at, node) && !is_opened(t, at))
				return (struct candidate){
				    .slot = reader->slot, .place = at, .before = reader->entry};
	return (struct candidate){.slot = -1};
}

static void count_stray(struct follower *f, const struct index *index, uint32_t node, int by)
{
	for (int slot = 0; slot < f->slots; slot++) {
		struct track *t = &f->tracks[slot];

		if (!t->schedule)
			continue;
		t->strays_in_a_row += by > 0;
		t->run -= by > 0 ? min_u64(t->run, 2) : 0;
		if (walk_is_inside(index, node, t->folder) && (by > 0 || t->strayed))
			t->strayed += (uint64_t)by;
	}
}

static struct candidate locate(struct follower *f, uint32_t node, const struct reader_place *reader,
                               uint64_t now)
{
	struct candidate found = next_in_order(f, node, reader);

	if (found.slot >= 0)
		return found;
	found = search_near(f, node, reader);
	if ((found.slot < 0 || found.before == NOWHERE) && reader->unconfirmed >= 2 &&
	    now >= f->search_after) {
		struct candidate far = search_far(f, node, reader, now);

		if (far.slot >= 0) {
			start_over_at(f, &f->tracks[far.slot], far.before);
			return far;
		}
	}
	return found;
}

struct follow_match follow_open(struct follower *f, const struct index *index, uint32_t node, uint32_t id,
                                uint64_t now)
{
	struct reader_place *reader = &f->readers[id % ARRAY_SIZE(f->readers)];
	struct follow_match match = {.slot = -1};

	if (!f->slots)
		return match;
	if (reader->id != id)
		*reader = (struct reader_place){.id = id};
	struct candidate found = next_in_order(f, node, reader);
	if (found.slot < 0 && node == reader->last[0]) {
		/* Opened twice, as when one library sniffs the type and another decodes. */
		match.slot = reader->era && f->tracks[reader->slot].era == reader->era ? reader->slot : -1;
		return match;
	}
	if (found.slot < 0)
		found = locate(f, node, reader, now);
	match.slot = found.slot;
	match.confirmed = found.slot >= 0 && (found.before != NOWHERE || found.distance <= CLOSE);

	struct track *t = &f->tracks[found.slot < 0 ? 0 : found.slot];
	if (match.confirmed) {
		if (reader->unconfirmed && found.before != NOWHERE && !is_opened(t, found.before)) {
			count_stray(f, index, reader->last[0], -1);
			confirm(f, t, index, found.before);
		}
		confirm(f, t, index, found.place);
		bool going_on = t->era == reader->era && found.before == reader->entry &&
		                reader->caught_up <= found.place + CATCH_UP;
		match.catch_up_from = max_u64(found.place + 1, going_on ? reader->caught_up : 0);
		match.catch_up_to = reader->caught_up = min_u64(found.place + CATCH_UP, t->gap_end);
	} else {
		count_stray(f, index, node, 1);
		reader->caught_up = 0;
	}
	reader->unconfirmed = match.confirmed ? 0 : reader->unconfirmed + 1;
	reader->last[1] = reader->last[0];
	reader->last[0] = node;
	if (found.slot >= 0) {
		reader->slot = found.slot;
		reader->era = t->era;
		reader->entry = found.place;
	}
	return match;
}

uint64_t follow_limit(const struct track *t, struct follow_lead lead)
{
	uint64_t entries = t->started ? lead.entries : min_u64(lead.entries, FIRST_LEAD_ENTRIES);
	/* Only a little of the next epoch: on several nodes, most of it is another node's this epoch. */
	uint64_t overlap = max_u64((t->epoch_end - t->epoch_start) / 8, 16);

	return min_u64(min_u64(t->position + entries, t->epoch_end + overlap), t->published);
}

static uint64_t lead_bytes_allowed(const struct track *t, struct follow_lead lead)
{
	return min_u64(lead.bytes, t->started ? UNEARNED_LEAD_BYTES + t->earned_bytes : FIRST_LEAD_BYTES);
}

bool follow_wants_more(const struct track *t, struct follow_lead lead)
{
	uint64_t limit = follow_limit(t, lead), bytes = lead_bytes_allowed(t, lead);
	uint64_t burst = min_u64((limit - min_u64(limit, t->position)) / 8, 128);
	/* The position's moving won't bring the rest of a burst. */
	bool at_end =
	    limit < t->position + (t->started ? lead.entries : min_u64(lead.entries, FIRST_LEAD_ENTRIES));

	return t->refilling ||
	       (t->cursor + (at_end ? 0 : burst) < limit && t->lead_bytes <= bytes - bytes / 16);
}

uint32_t follow_next(struct track *t, const struct index *index, struct follow_lead lead)
{
	uint64_t limit = follow_limit(t, lead), bytes = lead_bytes_allowed(t, lead);

	if (!follow_wants_more(t, lead))
		return INDEX_NONE;
	t->refilling = true;
	while (t->cursor < limit && t->lead_bytes < bytes) {
		uint64_t place = t->cursor++;
		uint32_t node = follow_file_at(t, index, place);

		if (place >= t->position)
			t->lead_bytes += size_at(t, index, place);
		if (node != INDEX_NONE)
			return node;
	}
	t->refilling = false;
	return INDEX_NONE;
}

void follow_each_use(const struct track *t, const struct index *index,
                     void (*use)(void *context, uint32_t node), void *context)
{
	for (uint64_t at = max_u64(t->epoch_start, t->position - min_u64(t->position, FOLLOW_WINDOW));
	     at < t->published; at++) {
		uint32_t node = follow_file_at(t, index, at);

		if (node != INDEX_NONE)
			use(context, node);
		else if (at > t->epoch_end && is_marker(t->schedule->entries[at]))
			return;
	}
}
