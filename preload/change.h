/* Changing what is in a mount. Targets are inside, results are 0 or -errno, and errno is kept. On a read-only
 * mount these fail as on a read-only file system, and note what was refused.
 *
 * Under FUSE, whatever has a name that the source has too is left to the kernel, which then has one inode,
 * with one set of locks and pages, for the file before and after it is copied. New files are used directly.
 */
#pragma once

#include "preload/target.h"

/* After these, libc may be given the target's path, to create what is missing or change what is there. Bytes
 * beyond `limit` aren't worth copying. */
int change_prepare_new(struct target *target);
int change_prepare(struct target *target, uint64_t limit);

/* The rest take targets from target_find_entry. */

/* open, for reading too. Returns the descriptor. */
int change_open(struct target *target, int flags, mode_t mode);

#define CHANGE_REMOVE_ANY (-1)
/* `flags` are unlinkat's, or CHANGE_REMOVE_ANY. */
int change_remove(struct target *target, int flags);
int change_rename(struct target *from, struct target *to, unsigned flags);
/* `from` may be outside, as a file from O_TMPFILE is; the kernel knows whether that can be linked. */
int change_link(struct target *from, struct target *to, int flags);

/* Has the server copy up the source file of this entry, which is then out of date. */
int change_copy(const struct view *view, const struct overlay_entry *entry, uint64_t limit);
/* Waits until the mount may be changed. `path` is for the note of a refusal. */
int change_begin(const struct view *view, const char *path);
