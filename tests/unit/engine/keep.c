#include <criterion/criterion.h>

#include "engine/keep.h"
#include "flat.h"

#define FILES 20000

static struct keep keep;
static _Atomic uint8_t states[FILES + 1];
static uint32_t order[FILES], next_order[FILES];
static uint32_t room, writes;

static void prepare(void)
{
	keep_grow(&keep, FILES + 1);
}

static void clean(void)
{
	keep_free(&keep);
}

TestSuite(keep, .init = prepare, .fini = clean);

/* Returns the hits. */
static uint32_t read_files(const uint32_t *files, uint32_t count)
{
	uint32_t hits = 0;

	for (uint32_t i = 0; i < count; i++) {
		keep_note_open(&keep, files[i], files[i]);
		if (states[files[i]] == OBJECT_READY) {
			hits++;
			continue;
		}
		uint32_t victim = room ? INDEX_NONE : keep_victim(&keep, states, files[i]);
		if (victim != INDEX_NONE) {
			states[victim] = OBJECT_ABSENT;
			room++;
		}
		if (room) {
			states[files[i]] = OBJECT_READY;
			room--;
			writes++;
		}
	}
	return hits;
}

static void schedule_two_epochs(uint32_t count)
{
	keep_clear_uses(&keep);
	for (uint32_t i = 0; i < count; i++) {
		keep_note_use(&keep, order[i]);
		keep_note_use(&keep, next_order[i]);
	}
}

static void check_fixed_set(bool scheduled)
{
	room = FILES / 4;
	for (unsigned epoch = 0; epoch < 6; epoch++) {
		flat_shuffle(order, FILES, epoch + 1);
		flat_shuffle(next_order, FILES, epoch + 2);
		schedule_two_epochs(scheduled ? FILES : 0);
		cr_assert_eq(read_files(order, FILES), epoch ? FILES / 4 : 0);
	}
	cr_assert_eq(writes, FILES / 4);
}

Test(keep, a_shuffle_reuses_the_whole_cache_and_never_rewrites_it)
{
	check_fixed_set(false);
}

Test(keep, so_does_a_scheduled_one)
{
	check_fixed_set(true);
}

Test(keep, a_node_with_a_share_of_the_ranks_keeps_what_its_next_epoch_needs)
{
	uint32_t share = FILES / 4, hits = 0;

	room = FILES / 4;
	for (unsigned epoch = 0; epoch < 6; epoch++) {
		flat_shuffle(order, FILES, epoch + 1);
		flat_shuffle(next_order, FILES, epoch + 2);
		schedule_two_epochs(share);
		hits = read_files(order, share);
	}
	cr_assert_gt(hits, share * 0.38, "a fixed set would get a quarter, and this got %u of %u", hits,
	             share);
}

Test(keep, files_that_are_no_longer_read_make_way)
{
	uint32_t hits = 0;

	room = 1000;
	flat_shuffle(order, FILES, 1);
	read_files(order, 1000);
	for (int epoch = 0; epoch < 7; epoch++)
		hits = read_files(order + 1000, 1000);
	cr_assert_eq(hits, 1000);
}

Test(keep, forced_room_spares_what_is_protected)
{
	states[1] = states[2] = OBJECT_READY;
	uint32_t mark = keep_mark(&keep);
	keep_protect(&keep, 1);
	cr_assert_eq(keep_any_victim(&keep, states, mark), 2);
	states[2] = OBJECT_ABSENT;
	cr_assert_eq(keep_any_victim(&keep, states, mark), INDEX_NONE);
}

Test(keep, forced_room_spares_what_is_pinned)
{
	states[1] = OBJECT_READY;
	keep.pins[1] = 1;
	cr_assert_eq(keep_any_victim(&keep, states, keep_mark(&keep)), INDEX_NONE);
	keep.pins[1] = 0;
	cr_assert_eq(keep_any_victim(&keep, states, keep_mark(&keep)), 1);
}
