/* What is mounted at DIR, found without touching it: it may be a dead mount. Paths are absolute, with no
 * links. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum mountpoint_kind {
	MOUNTPOINT_UNMOUNTED, /* or the root of an ordinary file system */
	MOUNTPOINT_MDSFS,
	MOUNTPOINT_OTHER_FUSE,
};

enum mountpoint_kind mountpoint_kind(const char *path);
/* -EBUSY if files are open, unless `lazily`. */
int mountpoint_unmount(const char *path, bool lazily, struct error *error);
