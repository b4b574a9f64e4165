/* How large a dataset may be, for listing and packing alike. A few bytes on a disk can claim far more. */
#pragma once

#include "abi/index.h"

/* The largest file on ext4. What a mount keeps of a file grows with its size, even if it is all holes. */
#define MAX_FILE_SIZE (UINT64_C(1) << 44)
#define MAX_FILE_SIZE_TEXT "16 TiB"

#define MAX_FAN_OUT_TEXT "links to folders multiply it over 100 times, to over 10,000,000 files and folders"

/* `listed` counts a folder's contents for each way that leads to it, and `distinct` counts them once. */
static inline bool exceeds_fan_out(double distinct, double listed)
{
	return listed > 1e7 && listed > 100 * distinct;
}
