#include <criterion/criterion.h>

#include "base/clock.h"
#include "engine/prefetch/depth.h"

/* Keeps a link full for a while, and returns the share of its rate that the last round got. */
static double saturate(struct depth *depth, uint64_t delay, double reads_a_second)
{
	double rate = 0;

	depth_init(depth);
	for (uint64_t now = SECOND, round = 0; round < 200; round++) {
		uint64_t reads = depth->reads,
		         took = max_u64(delay, (uint64_t)((double)reads / reads_a_second * 1e9));

		depth_note_limited(depth);
		for (uint64_t i = 1; i <= reads; i++) {
			uint64_t end = now + took * i / reads;

			depth_note_limited(depth);
			depth_note_transfer(
			    depth, &(struct transfer){1000, end - (round ? took : delay), end, false, false});
		}
		now += took;
		rate = (double)reads / (double)took * 1e9;
	}
	return rate / reads_a_second;
}

Test(depth, it_grows_until_a_long_fast_link_is_full)
{
	struct depth depth;

	cr_assert_gt(saturate(&depth, 50 * MILLISECOND, 10000), 0.99);
	cr_assert(depth.reads >= 500 && depth.reads <= 1600, "%lu", depth.reads);
}

Test(depth, a_queue_on_a_slow_link_is_not_taken_for_distance)
{
	struct depth depth;

	cr_assert_gt(saturate(&depth, 10 * MILLISECOND, 100), 0.99);
	cr_assert_eq(depth.reads, 64);
}

/* Connections share a full link evenly, so a small file arrives long before the large ones beside it. */
Test(depth, a_queue_that_small_reads_pass_sooner_is_not_taken_for_jitter)
{
	const uint64_t gap = 10 * MILLISECOND;
	struct depth depth;

	depth_init(&depth);
	depth_note_transfer(&depth, &(struct transfer){KIB, SECOND, SECOND + gap, true, false});
	for (uint64_t i = 0, now = 1000 * SECOND; i < 20000; i++, now += gap) {
		uint64_t size = 1 + i % 3, took = depth.reads * gap * size / 2;

		depth_note_limited(&depth);
		depth_note_transfer(&depth,
		                    &(struct transfer){size * 50 * KIB, now - took, now, false, false});
	}
	cr_assert_leq(depth.reads * gap, SECOND, "%lu", depth.reads);
}
