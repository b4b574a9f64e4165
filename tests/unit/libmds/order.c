/* The system tests compare with PyTorch itself. */
#include <criterion/criterion.h>
#include <errno.h>

#include "libmds/mds.h"

Test(libmds, a_permutation_is_pytorchs)
{
	static const uint32_t seed_0[] = {4, 1, 7, 5, 3, 9, 0, 8, 6, 2};
	uint32_t order[10];

	cr_assert_eq(mds_randperm(order, 10, UINT64_C(1) << 32), 0);
	cr_assert_arr_eq(order, seed_0, sizeof(seed_0));
	cr_assert_eq(mds_randperm(order, MDS_MAX_SHUFFLE + 1, 0), -ERANGE);
}

Test(libmds, ranks_are_padded_from_the_start_or_cut)
{
	struct mds_sampler sampler = {.count = 7, .rank = 2, .world_size = 3, .flags = MDS_NO_SHUFFLE};
	uint32_t order[3];

	cr_assert_eq(mds_sampler_length(&sampler), 3);
	cr_assert_eq(mds_sampler_order(&sampler, 0, order), 0);
	cr_assert(order[0] == 2 && order[1] == 5 && order[2] == 1);
	sampler.flags |= MDS_DROP_LAST;
	cr_assert_eq(mds_sampler_length(&sampler), 2);
	sampler.rank = 3;
	cr_assert_eq(mds_sampler_order(&sampler, 0, order), -EINVAL);
}
