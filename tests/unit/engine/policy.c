#include <criterion/criterion.h>

#include "engine/residency/policy.h"
#include "flat.h"

#define FILES 20000

static struct policy policy;
static _Atomic uint8_t states[FILES + 1];
static uint32_t order[FILES], next_order[FILES];
static uint32_t space, writes;

static void prepare(void)
{
	policy_grow(&policy, FILES + 1);
}

static void clean(void)
{
	policy_free(&policy);
}

TestSuite(policy, .init = prepare, .fini = clean);

/* Returns the hits. */
static uint32_t read_files(const uint32_t *files, uint32_t count)
{
	uint32_t hits = 0;

	for (uint32_t i = 0; i < count; i++) {
		policy_note_open(&policy, files[i], files[i]);
		if (states[files[i]] == OBJECT_READY) {
			hits++;
			continue;
		}
		uint32_t victim = space ? INDEX_NONE : policy_victim(&policy, states, files[i]);
		if (victim != INDEX_NONE) {
			states[victim] = OBJECT_ABSENT;
			space++;
		}
		if (space) {
			states[files[i]] = OBJECT_READY;
			space--;
			writes++;
		}
	}
	return hits;
}

static void schedule_two_epochs(uint32_t count)
{
	policy_clear_uses(&policy);
	for (uint32_t i = 0; i < count; i++) {
		policy_note_use(&policy, order[i]);
		policy_note_use(&policy, next_order[i]);
	}
}

static void check_fixed_set(bool scheduled)
{
	space = FILES / 4;
	for (unsigned epoch = 0; epoch < 6; epoch++) {
		flat_shuffle(order, FILES, epoch + 1);
		flat_shuffle(next_order, FILES, epoch + 2);
		schedule_two_epochs(scheduled ? FILES : 0);
		cr_assert_eq(read_files(order, FILES), epoch ? FILES / 4 : 0);
	}
	cr_assert_eq(writes, FILES / 4);
}

Test(policy, a_shuffle_reuses_the_whole_cache_and_never_rewrites_it)
{
	check_fixed_set(false);
}

Test(policy, so_does_a_scheduled_one)
{
	check_fixed_set(true);
}

Test(policy, a_node_with_a_share_of_the_ranks_keeps_what_its_next_epoch_needs)
{
	uint32_t share = FILES / 4, hits = 0;

	space = FILES / 4;
	for (unsigned epoch = 0; epoch < 6; epoch++) {
		flat_shuffle(order, FILES, epoch + 1);
		flat_shuffle(next_order, FILES, epoch + 2);
		schedule_two_epochs(share);
		hits = read_files(order, share);
	}
	cr_assert_gt(hits, share * 0.38, "a fixed set would get a quarter, and this got %u of %u", hits,
	             share);
}

Test(policy, files_that_are_no_longer_read_make_way)
{
	uint32_t hits = 0;

	space = 1000;
	flat_shuffle(order, FILES, 1);
	read_files(order, 1000);
	for (int epoch = 0; epoch < 7; epoch++)
		hits = read_files(order + 1000, 1000);
	cr_assert_eq(hits, 1000);
}

Test(policy, forced_space_spares_what_is_protected)
{
	states[1] = states[2] = OBJECT_READY;
	uint32_t mark = policy_mark(&policy);
	policy_protect(&policy, 1);
	cr_assert_eq(policy_any_victim(&policy, states, mark), 2);
	states[2] = OBJECT_ABSENT;
	cr_assert_eq(policy_any_victim(&policy, states, mark), INDEX_NONE);
}
