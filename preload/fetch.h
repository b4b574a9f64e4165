/* A real, read-only descriptor for a node. */
#pragma once

#include "preload/target.h"

/* open, for a target that is inside. Returns the descriptor or -errno; keeps errno. */
int fetch_open(const struct target *target, int flags);
/* The same for a folder. */
int fetch_folder(const struct view *view, uint32_t node, int flags);
/* A stand-in for a file, with no FUSE: an empty folder, whose reads the kernel refuses and the hooks answer.
 * The kernel keeps its position and its locks. This open isn't counted. */
int fetch_stand_in(const struct view *view, uint32_t node, int flags);
