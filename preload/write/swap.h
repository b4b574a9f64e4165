/* Putting a source file's copy in place of this process's descriptors and mappings of the file, with their
 * positions, flags and locks; overlay/sharing.h calls that following. Any thread may call, also from a signal
 * handler.
 *
 * An open file that processes share has one position, which only one of them can take to the copy. So an
 * inherited descriptor stays behind until its process *claims* it, by using one. Whoever comes second can't
 * know the position, and is *unplaced*: it is refused the calls that go by that.
 *
 * With no FUSE, a file that is open for writing and has no copy yet has a stand-in, which the kernel refuses
 * to write. So the first write comes to a hook, and has the copy made.
 */
#pragma once

#include "overlay/sharing.h"
#include "preload/descriptor.h"

/* These three give 0 or -errno, and a signal may end their waits. */

/* Waits until the mount may be changed. If it is read-only, gives -EROFS and notes `path`, which may be NULL.
 */
int swap_begin(const struct view *view, const char *path);
/* Gives the entry's source file a copy, follows that, and finds the entry again; or fails as overlay_install
 * does. Bytes beyond `limit` are left out. `opens` counts it as an open. */
int swap_copy(const struct view *view, struct overlay_entry *entry, uint64_t limit, bool opens);
/* The same for a file that is open, wherever it is. -ESTALE if it has been removed, and -EBUSY if this
 * process can't follow. */
int swap_copy_node(const struct view *view, uint32_t node, uint64_t limit);

/* The rest keep errno, unless they say otherwise. */

/* Goes through this process's descriptors of a source's file that have yet to follow. */
#define swap_each_descriptor(fd, view, node)                                                                 \
	for (int fd = -1; ((fd) = swap_next_descriptor(fd, view, node)) >= 0;)
int swap_next_descriptor(int fd, const struct view *view, uint32_t node);

enum {
	SWAP_SURELY = 1, /* look for other machines' copies too */
	SWAP_CLAIMS = 2,
};
#define swap_claims(fd) (descriptor_may_be_inherited(fd) ? SWAP_CLAIMS : 0)

/* Follows all the copies that have been made, with no system call if there are no new ones. A file on which
 * this process has locks that the writer couldn't see keeps the source's bytes until it has none. True if any
 * was swapped. */
bool swap_catch_up(const struct view *view, int how);
/* The same, for a caller who holds the guard. */
bool swap_follow_all(const struct view *view, int how);
/* Follows and claims in each mount. That comes before a child, which then shares the new positions; and
 * before an fcntl lock, which following later would drop. */
void swap_claim_all(void);

/* Call before using a descriptor's bytes, size or position. */
static inline bool swap_before_use(int fd)
{
	uint32_t node;
	const struct view *view = descriptor_find_once(fd, &node);

	return view && view_changes(view)->present && swap_catch_up(view, swap_claims(fd));
}

/* After a call that names its position has failed: a new open file for an unplaced descriptor, which takes
 * that one's number or is the caller's to close. Negative for any other. */
int swap_reopen_unplaced(int fd, bool for_good);
/* After the kernel has refused to write: true if the call should be made again. If the file can't be copied,
 * sets errno. */
bool swap_for_write(int fd, uint64_t limit);
/* Amends the kernel's stat of a path. A file that was open when it was copied keeps its device and inode
 * numbers in this process, or SQLite would take it for another. `view` is of a mount that the path led to, or
 * NULL. */
void swap_keep_identity(const struct view *view, int folder, const char *path, struct stat *real);

/* Evaluates `call`, and once more if it failed only because the file had yet to be copied. */
#define SWAP_RETRY(fd, limit, call)                                                                          \
	({                                                                                                   \
		const int errno_at_first = errno;                                                            \
		__typeof__(call) retried = (call);                                                           \
                                                                                                             \
		if (retried < 0 && (errno == EBADF || errno == EINVAL || errno == EISDIR) &&                 \
		    swap_for_write(fd, limit)) {                                                             \
			errno = errno_at_first;                                                              \
			retried = (call);                                                                    \
		}                                                                                            \
		retried;                                                                                     \
	})
