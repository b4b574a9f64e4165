/* Source files that are open for writing with no FUSE, and haven't been written yet.
 *
 * The descriptor is the file's stand-in, tagged with how it was opened. The kernel refuses to read or write
 * it, so every use comes to a hook. At the first write the server copies the file, and the copy takes the
 * place of this process's descriptors and shared mappings of it, with their positions and locks. Other
 * processes follow at their next call on a descriptor. Any thread may call, and all of these keep errno
 * unless they say otherwise.
 */
#pragma once

#include "preload/target.h"

/* Returns the descriptor, or -errno. */
int deferred_open(const struct target *target, int flags);
/* The access mode that a descriptor was opened with, if it is one of these; or else 0. */
int deferred_access(int fd);

/* After the kernel has refused to write: true if the call should be made again. If the file can't be copied,
 * sets errno. */
bool deferred_write(int fd);
/* True if the descriptor has just become one of the copy, which somebody else has made. */
bool deferred_follow(int fd);
/* Does that for all descriptors of a node, given its copy. */
void deferred_follow_all(const struct view *view, uint32_t node, const struct overlay_entry *copy);
/* For a fault in a writable shared mapping, on any stack: true if the copy is mapped there now. */
bool deferred_fault(const struct view *view, uint32_t node, bool writes);

/* Says that `fd` is open for writing on a copy, whose stand-in others may still have locks on. */
void deferred_note_copy(const struct view *view, const struct overlay_entry *copy, int fd);
/* A file that became its copy keeps its device and inode numbers in this process, or SQLite would refuse it.
 */
void deferred_keep_identity(dev_t *device, ino_t *inode);

/* In place of the system calls, for the commands that set a lock. These set errno. */
int deferred_lock(int (*next)(int, int, ...), int fd, int command, struct flock *lock);
int deferred_flock(int (*next)(int, int), int fd, int operation);

/* Evaluates `call`, and once more if it failed only because the file had yet to be copied. */
#define DEFERRED_RETRY(fd, call)                                                                             \
	({                                                                                                   \
		const int errno_at_first = errno;                                                            \
		__typeof__(call) retried = (call);                                                           \
                                                                                                             \
		if (retried < 0 && (errno == EBADF || errno == EINVAL || errno == EISDIR) &&                 \
		    deferred_write(fd)) {                                                                    \
			errno = errno_at_first;                                                              \
			retried = (call);                                                                    \
		}                                                                                            \
		retried;                                                                                     \
	})
