/* A user's list of files, one path a line, as editors and shells save it. For the commands; not in libmds. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"
#include "libmds/mds.h"

/* Reads the file `list`, or standard input for "-", and appends each path's uint32_t number to `files`.
 * With `null`, paths end in NUL and are taken exactly as they are. -ENOENT names the first line that isn't a
 * file in the dataset; -ENODATA means that there is no path at all. */
int path_list_read(struct buffer *files, struct mds_folder *folder, const char *list, bool null,
                   struct error *error);
/* The same, for a list that is in memory already and is called `name`. */
int path_list_parse(struct buffer *files, struct mds_folder *folder, const void *data, size_t size,
                    const char *name, bool null, struct error *error);
