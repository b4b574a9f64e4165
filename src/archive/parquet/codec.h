/* The compression of Parquet's pages. parquet_decode_page, in records.h, undoes it. */
#pragma once

#include "archive/records.h"

/* Sets the codec of a page whose `length` and `size` are set, or fails if it can't or mustn't be decoded. */
int parquet_choose_codec(int64_t compression, struct archive_extent *page, struct error *error);
