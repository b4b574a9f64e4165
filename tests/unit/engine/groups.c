#include "engine/prefetch/groups.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define GROUPS 100
#define PAGE (4 * KIB)

enum {
	LABEL,
	IMAGE,
	TEXT,
	MASK,
	COLUMNS
};

static uint64_t starts[GROUPS * COLUMNS + 1];
static const struct landmarks chunks = {starts, .count = ARRAY_SIZE(starts), .columns = COLUMNS};
static struct groups groups;

/* A label is a few bytes, and the other chunks are from 0.2 to 4.2 MiB. */
static void lay_out(void)
{
	unsigned seed = 1;

	starts[0] = 4;
	for (size_t i = 1; i < ARRAY_SIZE(starts); i++)
		starts[i] =
		    starts[i - 1] +
		    ((i - 1) % COLUMNS == LABEL ? 90 : 200 * KIB + (uint64_t)rand_r(&seed) % (4 * MIB));
}

TestSuite(groups, .init = lay_out);

static struct span pages_of(size_t group, size_t first, size_t last)
{
	return (struct span){.start = starts[group * COLUMNS + first] / PAGE * PAGE,
	                     .end = divide_up(starts[group * COLUMNS + last + 1], PAGE) * PAGE};
}

static struct spans expected(void)
{
	struct spans all = {0};
	struct span part;

	for (unsigned i = 0; span_length(part = groups_part(&groups, &chunks, i)) && i < SPANS_MAX; i++)
		spans_add(&all, part, 0);
	return all;
}

/* Returns whether it was expected. */
static bool read_run(struct span run)
{
	struct spans before = expected();

	groups_note_run(&groups, &chunks, run);
	return !span_length(spans_first_gap(&before, run));
}

Test(groups, a_ranks_columns_are_expected_from_its_third_group_on_and_nothing_else)
{
	for (size_t group = 2; group < GROUPS; group += 3) {
		cr_assert_eq(read_run(pages_of(group, LABEL, IMAGE)), group > 5, "group %zu", group);
		cr_assert_eq(read_run(pages_of(group, MASK, MASK)), group > 2, "group %zu", group);
		struct spans all = expected();

		for (size_t other = 0; other < GROUPS; other++) {
			for (size_t column = IMAGE; column < COLUMNS; column++) {
				struct span inside = pages_of(other, column, column);

				inside.start += 4 * PAGE;
				inside.end -= 4 * PAGE;
				if (other % 3 != 2 || column == TEXT)
					cr_assert_eq(span_length(spans_first_gap(&all, inside)),
					             span_length(inside));
			}
		}
	}
}

Test(groups, nothing_is_expected_of_groups_in_no_order)
{
	static const size_t order[] = {40, 70, 3, 9, 88, 87, 86, 20, 31, 43};

	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		read_run(pages_of(order[i], LABEL, MASK));
		cr_assert_eq(expected().count, 0, "group %zu", order[i]);
	}
}

/* Where fetching would end, once so much has been read from that chunk on. */
static uint64_t reach(size_t column, uint64_t length, uint64_t window)
{
	struct span run = pages_of(5, column, column);

	run.end = run.start + length;
	return run.end + groups_window(&chunks, run, window);
}

Test(groups, a_run_takes_its_chunk_whole_and_stops_at_the_groups_end_unless_it_streams_on)
{
	const uint64_t *group = starts + (size_t)5 * COLUMNS, size = group[COLUMNS] - group[0];

	cr_assert_eq(reach(TEXT, 128 * KIB, 0), group[MASK] + CACHE_BLOCK);
	cr_assert_eq(reach(TEXT, 128 * KIB, GIB), group[COLUMNS] + CACHE_BLOCK);
	cr_assert_lt(reach(LABEL, 32 * KIB, 0), group[IMAGE] + 32 * KIB, "a label brings no image");
	cr_assert_lt(reach(LABEL, size + PAGE, GIB), group[COLUMNS] + 2 * PAGE);
	cr_assert_gt(reach(LABEL, size + MIB, GIB), GIB);
}
