/* tar: V7, ustar, GNU and pax; plain, or compressed as a whole with gzip or zstd. */
#pragma once

#include "archive/format.h"

extern const struct archive_format tar_format;
