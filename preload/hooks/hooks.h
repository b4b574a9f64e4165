/* What the hooks share. One that acts for the program calls these, which are ours, and so doesn't go through
 * the libraries that were loaded before this one. */
#pragma once

#include "preload/sample.h"
#include "preload/target.h"

#define AT_POSITION (-1) /* as an offset: the descriptor's own, which moves */
#define ONE_PART(data, size) (&(struct iovec){(void *)(data), (size)})

/* The body of a hook that asks about something. Declares `target`, finds it, and gives `theirs` if it is
 * outside, or `ours` if it is inside and exists. Otherwise it sets errno, and gives `failure`. */
#define BY_PATH(folder, path, flags, failure, ours, theirs)                                                  \
	({                                                                                                   \
		struct target target;                                                                        \
		target_find(&target, folder, path, flags);                                                   \
		TARGET_ROUTE(&target, failure, target.error ? (errno = target.error, failure) : (ours),      \
		             theirs);                                                                        \
	})
/* The same for a descriptor, but `ours` must see to the target's error. */
#define BY_DESCRIPTOR(fd, ours, theirs)                                                                      \
	({                                                                                                   \
		struct target target;                                                                        \
		target_of_descriptor(&target, fd);                                                           \
		target.inside ? (ours) : (theirs);                                                           \
	})

int hook_openat(int folder, const char *path, int flags, ...);
int hook_close(int fd);
int hook_fcntl(int fd, int command, ...);
int hook_fstatat(int folder, const char *path, struct stat *out, int flags);
ssize_t hook_getdents64(int fd, void *out, size_t size);
ssize_t hook_read(int fd, void *out, size_t size);
off_t hook_lseek(int fd, off_t offset, int whence);
ssize_t hook_write(int fd, const void *data, size_t size);

/* Call before anything that may give this process's descriptors to another. */
void hook_before_child(void);
/* Makes glibc's FILE streams use hook_read, hook_lseek and hook_write. */
void hook_redirect_stdio(void);
/* Call before pages of a lazy mapping get this protection. From then on their faults go to mapping_resolve
 * first, and the program goes on seeing, setting and getting its own handlers. */
void hook_catch_faults(int protection);

/* For the names that end in _chk, which _FORTIFY_SOURCE compiles a call into: `size`, or libc's report of an
 * overflow. */
#define WITHIN(room, size) ((size) > (room) ? __chk_fail() : (void)0, (size))
_Noreturn void __chk_fail(void);
