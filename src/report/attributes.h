/* The stats as extended attributes of a mount's root. */
#pragma once

#include "stats/record.h"

/* The value of "user.mdsfs." + `key`, for "stats" and each top-level number or word in it; or -ENODATA. */
int attributes_add_value(struct buffer *out, const struct record *record, const char *key);
/* Their full names, each followed by a NUL. */
void attributes_add_names(struct buffer *out, const struct record *record);
