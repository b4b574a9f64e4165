#include "preload/write/change.h"

#include "preload/fetch.h"
#include "preload/rehearsal.h"
#include "preload/write/swap.h"

/* Gives the target an entry, which one found before the first change lacks. */
static int begin(struct target *target)
{
	int status = swap_begin(target->view, target->given);

	if (status < 0)
		return status;
	if (!target->changed)
		target_find_again(target);
	if (!target->inside || !target->changed)
		return -ESTALE;
	target->path = target->buffer;
	return target->creatable ? 0 : -target->error;
}

static int copy(struct target *target, uint64_t limit)
{
	int status = swap_copy(target->view, &target->entry, limit, false);

	return overlay_explain(target->entry.overlay, target->entry.covered, status);
}

int change_prepare_new(struct target *target)
{
	KEEP_ERRNO;
	int status = target->creatable ? begin(target) : target->error ? -target->error : -EEXIST;

	return status < 0 ? status : target->entry.type ? -EEXIST : overlay_prepare(&target->entry);
}

int change_prepare(struct target *target, uint64_t limit)
{
	KEEP_ERRNO;
	uint32_t node = target->node;
	bool by_descriptor = !target->error && !target->changed && !(target->given && *target->given);
	int status = target->error ? -target->error : begin(target);

	/* A descriptor's file is found by its name, which may be another's by now. */
	if (status == 0 && by_descriptor && target->entry.type != S_IFDIR && target->entry.node != node &&
	    !(target->entry.covered == node && overlay_is_copy(&target->entry))) {
		overlay_refuse_node(target->entry.overlay, CHANGES_NEEDS_COPY, node);
		return -ESTALE;
	}
	if (status == 0 && target->entry.type != S_IFDIR && target_is_for_kernel(target))
		return target_name(target);
	while (status == 0 && (status = overlay_own(&target->entry)) == OVERLAY_NEEDS_COPY)
		status = copy(target, limit);
	return status;
}

/* What the target's buffer names, if `status` is from putting that there. */
static int open_buffer(const struct target *target, int status, int flags, mode_t mode)
{
	return status < 0
	           ? status
	           : descriptor_note_foreign(OVERLAY_CALL(openat, AT_FDCWD, target->buffer, flags, mode));
}

static int open_uncopied(struct target *target, int flags)
{
	if (!mount_has_fuse(target->view->mount))
		return fetch_stand_in(target->view, target->node, flags);
	int fd = open_buffer(target, target_name(target), flags | CHANGES_OPEN_WATCHED, 0);
	if (fd >= 0)
		fcntl(fd, F_SETFL, flags);
	return fd == -EPERM ? open_buffer(target, 0, flags, 0) : fd;
}

static int open_own(const struct view *view, struct overlay_entry *entry, int flags, mode_t mode)
{
	int status = 0;

	if (entry->own && entry->type == S_IFREG) {
		int lock = overlay_open_lock_file(entry->overlay.state);

		status = overlay_check_unmapped(entry, lock, flags & (O_ACCMODE | O_TRUNC));
		kernel_close(lock);
	}
	/* First, because that closes descriptors of the copy, and so drops this process's locks on it. */
	if (entry->own && entry->covered != INDEX_NONE)
		swap_catch_up(view, SWAP_SURELY);
	return status < 0 ? status : overlay_open(entry, flags, mode);
}

static int open_entry(struct target *target, int flags, mode_t mode)
{
	struct overlay_entry *entry = &target->entry;
	/* gVisor lists no locks, so there none could move to a copy. */
	bool can_wait =
	    entry->type == S_IFREG && !entry->own && overlay_can_wait(flags) && proc_lists_locks();
	bool for_kernel = target_is_for_kernel(target);
	int fd = OVERLAY_PINNED;

	if (!for_kernel && !(can_wait && overlay_is_large(entry->overlay.index, entry->node)))
		while ((fd = open_own(target->view, entry, flags, mode)) == OVERLAY_NEEDS_COPY &&
		       (fd = swap_copy(target->view, entry, flags & O_TRUNC ? 0 : UINT64_MAX, true)) == 0)
			continue;
	if (can_wait && overlay_is_pinned(fd))
		return open_uncopied(target, flags & ~O_CREAT);
	/* FUSE may have opened it during the copy. */
	if (overlay_is_pinned(fd) && (for_kernel || target_is_for_kernel(target)))
		return open_buffer(target, target_name(target), flags, mode);
	return descriptor_note_foreign(overlay_explain(entry->overlay, entry->covered, fd));
}

static int open_folder(struct target *target, int flags, mode_t mode)
{
	if ((flags & O_TMPFILE) == O_TMPFILE) {
		int status = swap_begin(target->view, target->given);

		stpcpy(stpcpy(target->buffer, view_changes(target->view)->folder), "/" CHANGES_WORK);
		return open_buffer(target, status, flags, mode);
	}
	int fd = open_buffer(target, target_kernel_path(target), flags, mode);
	/* Once there are changes a folder is known by its path, so any folder's node will do. */
	return mount_has_fuse(target->view->mount)
	           ? fd
	           : descriptor_note(fd, target->view, target->changed ? INDEX_ROOT : target->node);
}

static int open_to_read(struct target *target, int flags)
{
	if (target->changed && target->entry.own)
		return open_entry(target, flags, 0);
	if (flags & O_DIRECTORY || target_type(target) == S_IFLNK)
		return flags & O_DIRECTORY ? -ENOTDIR : -ELOOP;
	return target->changed && target->entry.moved && mount_has_fuse(target->view->mount)
	           ? open_buffer(target, target_name(target), flags, 0)
	           : fetch_open(target->view, target->node, flags);
}

int change_open(struct target *target, int flags, mode_t mode)
{
	KEEP_ERRNO;

	if (flags & O_PATH)
		flags &= O_PATH | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW;
	if (target->error && !(target->creatable && flags & O_CREAT))
		return -target->error;
	if (target->error && *target->given && target->given[strlen(target->given) - 1] == '/')
		return -EISDIR;
	if (!target->error && flags & O_CREAT && flags & O_EXCL)
		return -EEXIST;
	if (!target->error && target_type(target) == S_IFDIR)
		return open_folder(target, flags, mode);
	/* Many a library that only reads asks to write too, as np.memmap does unless it is told otherwise. */
	if (rehearsal_is_on() && (flags & (O_ACCMODE | O_APPEND)) == O_RDWR)
		flags &= ~O_ACCMODE;
	if (!target->error && ((flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY || flags & O_DIRECTORY ||
	                       target_type(target) == S_IFLNK))
		return open_to_read(target, flags & ~O_CREAT);
	int status = begin(target);
	return status < 0 ? status : open_entry(target, flags, mode);
}

/* A folder can't be removed or renamed by the name "." or "..". */
static bool ends_in_dots(const char *path)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

	return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

int change_remove(struct target *target, int flags)
{
	KEEP_ERRNO;

	if (target->error && (!target->creatable || view_changes(target->view)->writable))
		return -target->error;
	int status = begin(target);
	if (status < 0 || (flags && ends_in_dots(target->given)))
		return status < 0 ? status : -EINVAL;
	if (!target_is_for_kernel(target))
		return flags ? overlay_rmdir(&target->entry) : overlay_unlink(&target->entry);
	status = target_name(target);
	return status < 0 ? status : OVERLAY_CALL(unlinkat, AT_FDCWD, target->buffer, flags);
}

/* Begins both. 1 if they are left to FUSE, and then their paths are the program's. */
static int begin_both(struct target *from, struct target *to)
{
	int status = begin(from);

	if (status < 0 || (status = begin(to)) < 0 ||
	    !(target_is_for_kernel(from) || target_is_for_kernel(to)))
		return status;
	return target_name(from) < 0 || target_name(to) < 0 ? -ENAMETOOLONG : 1;
}

/* EXDEV makes mv, and tools that link when they can, copy instead. */
static int check_move(struct target *from, struct target *to)
{
	/* One of the two may have been found, and the other lie behind a link. */
	errno = ENOENT;
	target_reconsider(from);
	target_reconsider(to);
	/* As in the kernel, both ways are followed before either last name is looked for. */
	if (to->inside && to->error && !to->creatable && !(from->inside && from->error && !from->creatable))
		return -to->error;
	if (from->inside && from->error)
		return -from->error;
	return from->inside && to->inside && from->view->mount == to->view->mount ? 0 : -EXDEV;
}

int change_rename(struct target *from, struct target *to, unsigned flags)
{
	KEEP_ERRNO;
	int status = check_move(from, to) ?: begin_both(from, to);

	if (status >= 0 && (ends_in_dots(from->given) || ends_in_dots(to->given)))
		return -EBUSY;
	if (status > 0)
		return OVERLAY_CALL(renameat2, AT_FDCWD, from->path, AT_FDCWD, to->path, flags);
	while (status == 0 &&
	       (status = overlay_rename(&from->entry, &to->entry, flags)) == OVERLAY_NEEDS_COPY)
		if ((status = copy(from, UINT64_MAX)) == 0)
			status = overlay_reload(&to->entry);
	return status;
}

int change_link(struct target *from, struct target *to, int flags)
{
	KEEP_ERRNO;
	int status = check_move(from, to);

	if (status < 0 && (from->inside || status != -EXDEV || !view_changes(to->view)->writable))
		return status;
	if (!to->error)
		return view_changes(to->view)->writable ? -EEXIST : -EROFS;
	status = !from->inside ? 0 : target_type(from) == S_IFDIR ? -EPERM : begin_both(from, to);
	if (status == 0 && (!from->inside || (status = change_prepare(from, UINT64_MAX)) == 0))
		status = change_prepare_new(to);
	return status < 0 ? status
	                  : OVERLAY_CALL(linkat, from->folder, from->path, to->folder, to->path, flags);
}
