/* mdsfs cache list|verify|clear --shared-cache ... */
#pragma once

#include "source/tier/tier.h"

/* Whether what the user typed is this dataset's ID, or its SOURCE but for final slashes. */
bool cache_is_named(const char *name, const char *id, const char *source);
/* `only` is a dataset's SOURCE or ID, or NULL. Returns as a command does. */
int cache_shared_run(const struct tier_options *options, const char *verb, const char *only,
                     struct error *error);
