/* Checking a finished shard against the files that went into it. */
#pragma once

#include "base/error.h"

/* Reads the shard back from the disk as a mount would. It must hold `files` files, each with the bytes of the
 * file at the same path in `folder`. */
int verify_shard(const char *shard, const char *format, const char *folder, uint64_t files,
                 struct error *error);
