/* The stats as one JSON object, in valid UTF-8 whatever the names hold. */
#pragma once

#include "stats/record.h"

/* Leaves room, under the kernel's 64 KiB, for the padding that the front ends add to an xattr's size. */
#define JSON_XATTR_LIMIT (58 * KIB)

/* If `bounded`, lists are cut short to stay within JSON_XATTR_LIMIT, and "omitted" counts what was cut. */
void json_add_stats(struct buffer *out, const struct record *record, bool bounded);
