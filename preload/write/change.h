/* Changing what is in a mount. Targets are inside, results are 0 or -errno, and errno is kept. On a read-only
 * mount these fail as on a read-only file system, and note what was refused.
 *
 * A file in the changes folder is used directly, so that its flags, locks and pages are the kernel's own.
 * Under FUSE, folders and the files that FUSE has open are left to that.
 */
#pragma once

#include "preload/target.h"

/* After this, libc may be given the target's path, to create what is missing. */
int change_prepare_new(struct target *target);

/* The rest take targets from target_find_entry. */

/* The same, to change what is there. Bytes beyond `limit` aren't worth copying. */
int change_prepare(struct target *target, uint64_t limit);

/* open, for reading too. Returns the descriptor. */
int change_open(struct target *target, int flags, mode_t mode);

/* `flags` are unlinkat's. */
int change_remove(struct target *target, int flags);
/* Of these two's targets, one may be outside. */
int change_rename(struct target *from, struct target *to, unsigned flags);
/* The kernel knows whether one from outside can be linked, as a file from O_TMPFILE can. */
int change_link(struct target *from, struct target *to, int flags);
