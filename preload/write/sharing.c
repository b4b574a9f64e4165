#include "preload/write/sharing.h"

#include <poll.h>

#include "preload/mapping.h"
#include "preload/rehearsal.h"
#include "preload/target.h"
#include "preload/write/swap.h"

#define POLL_MS 4

/* Whether this process may have an fcntl lock on a file with no copy: on any, and by a hash of the node. */
static atomic_bool has_ranges, ranges[4096];
#define MAY_HAVE_RANGES(node) ranges[(node) % ARRAY_SIZE(ranges)]

/* Each job has its own stand-in for a folder, or its own FUSE, so their locks meet as pins. */
OWN_FRAME static int lock_folder(struct overlay_lock *lock)
{
	struct target target;

	target_find(&target, AT_FDCWD, PROC_LINK(lock->fd), 0);
	if (!target.inside || target.error)
		return SHARING_NOT_OURS;
	struct changes_state *state = view_changes(target.view);
	uint64_t subject = target.node == INDEX_NONE
	                       ? index_key_of_file("", 0, target.entry.real.st_ino, state->salt).low
	                       : overlay_subject(view_overlay(target.view), target.node);
	if (state->writable && lock->range.l_type == F_WRLCK && swap_begin(target.view, NULL) == -EINTR)
		return -EINTR;
	OVERLAY_GUARD(state, overlay_has_lock_file(state) ? F_WRLCK : F_UNLCK);
	return overlay_lock_source(state, subject, lock, &guard);
}

/* Without waiting. */
static int lock_file(const struct view *view, uint32_t node, struct overlay_lock *lock)
{
	struct overlay overlay = view_overlay(view);
	/* The program `flock 9` locks its shell's open file, and then ends. A copy would be its own. */
	bool for_another = lock->command == OVERLAY_FLOCK && descriptor_may_be_inherited(lock->fd);
	int status = 0;

	if (overlay.state->writable && overlay_is_exclusive(lock) &&
	    (lock->command == OVERLAY_FLOCK || descriptor_may_write(lock->fd)) &&
	    (status = swap_begin(view, NULL)) == 0 && overlay_copies_to_lock(overlay, node, lock))
		status = !for_another            ? swap_copy_node(view, node, UINT64_MAX)
		         : overlay.state->polled ? -EBUSY
		                                 : 0;
	if ((status = overlay_explain_lock(overlay, node, lock, status)) < 0)
		return status;
	swap_catch_up(view, SWAP_SURELY | swap_claims(lock->fd));
	OVERLAY_GUARD(overlay.state, overlay_has_lock_file(overlay.state) ? F_WRLCK : F_UNLCK);
	swap_follow_all(view, SWAP_SURELY | swap_claims(lock->fd));
	if (lock->command == F_SETLK)
		has_ranges = MAY_HAVE_RANGES(node) = true;
	return descriptor_peek(lock->fd, &node)
	           ? overlay_lock_source(overlay.state, overlay_subject(overlay, node), lock, &guard)
	           : SHARING_NOT_OURS;
}

int sharing_lock(struct overlay_lock *lock, bool waits)
{
	KEEP_ERRNO;
	struct flock *range = &lock->range;
	struct stat real;
	uint32_t node;

	if (lock->command == F_SETLK)
		swap_claim_all();
	while (mounts.count && !rehearsal_is_on() && (unsigned)range->l_whence <= SEEK_END) {
		const struct view *view = descriptor_find(lock->fd, NULL, &node);
		int status = SHARING_NOT_OURS;

		if (view && !view_is_folder(view, node)) {
			range->l_start += range->l_whence == SEEK_CUR   ? kernel_seek(lock->fd, 0, SEEK_CUR)
			                  : range->l_whence == SEEK_END ? (off_t)view_node(view, node)->size
			                                                : 0;
			range->l_whence = SEEK_SET;
			status = lock_file(view, node, lock);
		} else if (lock->command == OVERLAY_FLOCK && kernel_fstat(lock->fd, &real) == 0 &&
		           S_ISDIR(real.st_mode)) {
			status = lock_folder(lock);
		}
		if (status != -EAGAIN || !waits)
			return status;
		if (poll(NULL, 0, POLL_MS) < 0)
			return -errno;
	}
	return SHARING_NOT_OURS;
}

int sharing_before_closing(int fd)
{
	KEEP_ERRNO;
	uint32_t node;
	const struct view *view = has_ranges ? descriptor_peek(fd, &node) : NULL;

	if (!view || !MAY_HAVE_RANGES(node) || !hook_owns_memory())
		return fd;
	/* The pin of a lock that is a parent's must stay. So does that of an open file's, given a length. */
	swap_each_descriptor (other, view, node)
		if (overlay_has_locks(other) || !proc_lists_locks())
			overlay_lock_source(
			    view_changes(view), overlay_subject(view_overlay(view), node),
			    &(struct overlay_lock){other, F_SETLK, {F_UNLCK, .l_len = INT64_MAX}}, NULL);
	return fd;
}

/* FUSE's pages of a changed file wouldn't show what is written through a mapping outside, or the reverse. */
OWN_FRAME static int check_unpaged(struct changes_state *state, int fd, ino_t inode, bool writes)
{
	char path[PATH_MAX] = "";
	int lock = overlay_open_lock_file(state);
	bool paged = overlay_is_byte_locked(lock, changes_paged_byte(inode, !writes));

	kernel_close(lock);
	if (!paged || kernel_readlink(AT_FDCWD, PROC_LINK(fd), path, PATH_MAX - 1) < 0)
		return 0;
	return overlay_refuse(state, CHANGES_MAPPING, path + strlen(state->folder) + sizeof(CHANGES_FILES));
}

int sharing_before_mapping(int fd, int protection, int flags)
{
	KEEP_ERRNO;
	struct stat real;
	uint32_t node;
	const struct view *view = descriptor_find(fd, NULL, &node);

	if (rehearsal_is_on())
		return 0;
	if (view) {
		mapping_pin(view, node, fd, protection, flags);
		swap_catch_up(view, SWAP_SURELY | swap_claims(fd));
	}
	mount_for_each (mount) {
		if (!(flags & MAP_SHARED) || !mount->view || !(view = mount_view(mount)) ||
		    !view_changes(view)->present)
			continue;
		if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR || kernel_fstat(fd, &real) < 0)
			return 0;
		if (real.st_dev == view->device)
			return syscall(SYS_ioctl, fd, CHANGES_IOCTL_MAP) < 0 && errno != ENOTTY ? -errno : 0;
		if (real.st_dev == view_changes(view)->device &&
		    check_unpaged(view_changes(view), fd, real.st_ino, protection & PROT_WRITE) < 0)
			return -EBUSY;
	}
	return 0;
}
