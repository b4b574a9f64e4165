/* tar: V7, ustar, GNU and pax; plain, or compressed as a whole with gzip, zstd, bzip2, xz or lz4. */
#pragma once

#include "archive/format.h"

#define TAR_BLOCK 512

struct tar_header {
	char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, target[100];
	char magic[6], version[2], user[32], group[32], device[16], prefix[155], unused[12];
};

_Static_assert(sizeof(struct tar_header) == TAR_BLOCK, "a stored format");
