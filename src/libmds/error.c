#include <errno.h>

#include "libmds/internal.h"

struct error *mds_last_error(void)
{
	static _Thread_local struct error error;

	return &error;
}

const char *mds_error(void)
{
	return mds_last_error()->text;
}

int mds_out_of_memory(void)
{
	return error_set(mds_last_error(), -ENOMEM, "out of memory");
}

int mds_check_rank(uint32_t rank, uint32_t world_size)
{
	if (rank < world_size)
		return 0;
	return error_set(mds_last_error(), -EINVAL,
	                 "rank %u is outside a world size of %u; ranks count from 0 and stay below it", rank,
	                 world_size);
}
