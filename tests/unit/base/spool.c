#include "base/spool.h"

#include <criterion/criterion.h>

Test(spool, lists_keep_their_order_across_spills)
{
	struct spool *spool = spool_new(1000);
	struct spool_list lists[7] = {0};

	for (uint32_t i = 0; i < 70000; i++)
		spool_add(spool, &lists[i % 7], &i, sizeof(i), "x", 1, 8);
	for (uint32_t first = 0; first < 7; first++) {
		AUTO_BUFFER struct buffer all = {0};

		cr_assert_eq(spool_take_all(spool, &lists[first], &all, NULL), 0);
		cr_assert_eq(all.size, 10000 * sizeof(uint64_t));
		for (size_t i = 0; i < 10000; i++)
			if (((uint32_t *)all.data)[2 * i] != first + 7 * i)
				cr_assert_fail("record %zu of list %u", i, first);
	}
	spool_free(spool);
}
