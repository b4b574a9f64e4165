/* Making OUTPUT appear whole or not at all. It is built inside the locked folder .OUTPUT.partial beside it,
 * and renamed out of that. What a killed pack leaves there is cleared by the next one. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

struct staging {
	char *output, *folder;
	char *path;       /* where to build OUTPUT; nothing is there at first */
	struct stat info; /* of `folder` */
	int lock;
};

/* OUTPUT must not exist, though if it `is_folder` it may be an empty one. Call staging_end either way. */
int staging_begin(struct staging *s, const char *output, bool is_folder, struct error *error);
/* Sends the names in a folder to the disk, if its file system can. */
void staging_sync_folder(const char *path);
/* Puts what is at `path` in OUTPUT's place, unless something has appeared there. */
int staging_commit(struct staging *s, struct error *error);
/* Removes whatever wasn't committed. */
void staging_end(struct staging *s);
