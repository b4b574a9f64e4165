/* What --include and --exclude choose. Globs read as rsync's do: one matches the end of a path, whole names
 * at a time; a leading slash ties it to the root, a trailing slash to folders; "**" stands for any number of
 * names. A match on a folder covers all in it, and --exclude wins. Any thread may call. */
#pragma once

#include "scan/snapshot.h"

enum filter_verdict {
	FILTER_DROP,
	FILTER_SEARCH, /* not included itself, but something in this folder or archive may be */
	FILTER_KEEP,
};

struct filter;

struct filter *filter_new(const struct snapshot_options *options);
void filter_free(struct filter *filter); /* takes NULL */

/* With no globs, everything is kept. */
bool filter_is_empty(const struct filter *filter);
/* The verdict on the root. */
enum filter_verdict filter_root(const struct filter *filter);
/* `path` is from the root and within the index's limits; `above` is the verdict on its folder. */
enum filter_verdict filter_judge(const struct filter *filter, const char *path, bool is_folder,
                                 enum filter_verdict above);
