/* Real, empty folders that stand in for a mount's when there is no FUSE, so that the kernel carries folder
 * descriptors and the working directory across dup, fork and exec.
 *
 * The stand-in for /data/set/train is SKELETON/data/set/train, so the folders above a mount have one too, for
 * when they don't exist. Each is made when it is first needed, which keeps the skeleton right after a
 * refresh. Nothing is ever listed from it.
 */
#pragma once

#include "preload/mount.h"

/* Makes the folder that holds the stand-ins, if it is missing. */
void skeleton_make_root(const struct mount *mount);
/* Turns an absolute path into its stand-in's, in place, and makes that. 0 or -errno; keeps errno. */
int skeleton_make(const struct mount *mount, char path[PATH_MAX]);
/* If `path` is a stand-in's, turns it into the path that it stands for, and returns true. */
bool skeleton_strip(char *path);
/* The path at which the kernel has this node: under FUSE its own, or else (for a folder) its stand-in's. */
int skeleton_kernel_path(const struct view *view, uint32_t node, char path[PATH_MAX]);
