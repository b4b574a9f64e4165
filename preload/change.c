#include "preload/change.h"

#include <stdio.h>

#include "preload/deferred.h"
#include "preload/descriptor.h"
#include "preload/fetch.h"
#include "preload/kernel.h"
#include "preload/rehearsal.h"
#include "preload/request.h"

static int refuse(struct changes_state *state, const char *path)
{
	size_t length = path ? strlen(path) : 0, space = sizeof(state->refused_paths[0]) - 1;
	const char *tail = length > space ? path + length - space : path;

	state->refused++;
	for (uint32_t i = 0; length && i < min_u64(state->named, CHANGES_MAX_NAMED); i++)
		if (strncmp(state->refused_paths[i], tail, space) == 0)
			return -EROFS;
	uint32_t place = length && state->named < CHANGES_MAX_NAMED ? state->named++ : CHANGES_MAX_NAMED;
	if (place < CHANGES_MAX_NAMED)
		memcpy(state->refused_paths[place], tail, min_u64(length, space));
	return -EROFS;
}

static int check_writable(const struct view *view, const char *path)
{
	if (rehearsal_is_on())
		return -EROFS;
	return view_changes(view)->writable ? 0 : refuse(view_changes(view), path);
}

int change_begin(const struct view *view, const char *path)
{
	int status = check_writable(view, path);

	if (status < 0 || view_changes(view)->begun)
		return status;
	return request_change(view, &(struct control_message){.code = CONTROL_BEGIN_CHANGES});
}

int change_copy(const struct view *view, const struct overlay_entry *entry, uint64_t limit)
{
	const char *path = overlay_relative(entry);
	int fd = memfd_create("mdsfs-path", MFD_CLOEXEC);

	if (fd < 0)
		return -errno;
	int status = syscall(SYS_write, fd, path, strlen(path)) < 0
	                 ? -errno
	                 : request_change(view, &(struct control_message){.code = CONTROL_COPY,
	                                                                  .values = {entry->node, limit},
	                                                                  .fd_count = 1,
	                                                                  .fds = {fd}});
	kernel_close(fd);
	return status;
}

static int copy_up(struct target *target, uint64_t limit)
{
	uint32_t node = target->entry.node;
	int status = change_copy(target->view, &target->entry, limit);

	if (status == 0)
		status = overlay_reload(&target->entry);
	if (status == 0)
		deferred_follow_all(target->view, node, &target->entry);
	return status;
}

/* Gives the target an entry, which one found before the first change lacks. */
static int begin(struct target *target)
{
	int status = change_begin(target->view, target->given);

	if (status < 0)
		return status;
	if (!target->changed)
		target_find_again(target);
	if (!target->inside || !target->changed)
		return -ESTALE;
	return target->creatable ? 0 : -target->error;
}

static int use_entry(struct target *target, int status)
{
	target->path = target->buffer;
	return status;
}

int change_prepare_new(struct target *target)
{
	KEEP_ERRNO;

	if (!target->creatable)
		return target->error ? -target->error : -EEXIST;
	int status = begin(target);
	if (status < 0 || target->entry.type)
		return status < 0 ? status : -EEXIST;
	return use_entry(target, target_is_for_kernel(target) ? target_name(target)
	                                                      : overlay_prepare(&target->entry));
}

int change_prepare(struct target *target, uint64_t limit)
{
	KEEP_ERRNO;
	int status = target->error ? -target->error : begin(target);

	if (status == 0 && target_is_for_kernel(target))
		return use_entry(target, target_name(target));
	while (status == 0 && (status = overlay_own(&target->entry)) == OVERLAY_NEEDS_COPY)
		status = copy_up(target, limit);
	return use_entry(target, status);
}

static int open_foreign(const char *path, int flags, mode_t mode)
{
	int fd = kernel_open(AT_FDCWD, path, flags, mode);

	return fd < 0 ? -errno : descriptor_note_foreign(fd);
}

static int open_by_kernel(struct target *target, int flags, mode_t mode)
{
	int status = target_name(target);

	return status < 0 ? status : open_foreign(target->buffer, flags, mode);
}

static int open_entry(struct target *target, int flags, mode_t mode)
{
	struct overlay_entry *entry = &target->entry;
	int status = 0;

	if (target_is_for_kernel(target))
		return open_by_kernel(target, flags, mode);
	/* First, because that closes descriptors of the copy, and so drops this process's locks on it. */
	if (entry->own)
		deferred_follow_all(target->view, entry->covered, entry);
	while (status == 0) {
		int fd = overlay_open(entry, flags, mode);

		if (fd >= 0 && entry->covered != INDEX_NONE && (flags & O_ACCMODE) != O_RDONLY)
			deferred_note_copy(target->view, entry, fd);
		if (fd != OVERLAY_NEEDS_COPY)
			return fd < 0 ? fd : descriptor_note_foreign(fd);
		status = copy_up(target, UINT64_MAX);
	}
	return status;
}

OWN_FRAME static int open_unnamed(struct target *target, int flags, mode_t mode)
{
	int status = change_begin(target->view, target->given);

	stpcpy(stpcpy(target->buffer, view_changes(target->view)->folder), "/" CHANGES_WORK);
	return status < 0 ? status : open_foreign(target->buffer, flags, mode);
}

static int open_folder(struct target *target, int flags, mode_t mode)
{
	if ((flags & O_TMPFILE) == O_TMPFILE)
		return open_unnamed(target, flags, mode);
	if (!target->changed)
		return fetch_open(target, flags);
	int status = target_kernel_path(target);
	int fd = status < 0 ? status : open_foreign(target->buffer, flags, mode);
	/* Once there are changes a folder is known by its path, so any folder's node will do. */
	return fd < 0 || mount_has_fuse(target->view->mount) ? fd
	                                                     : descriptor_note(fd, target->view, INDEX_ROOT);
}

static int open_to_read(struct target *target, int flags)
{
	if (!target->changed)
		return fetch_open(target, flags);
	if (target->entry.own)
		return open_entry(target, flags, 0);
	return target->entry.moved && target_is_for_kernel(target) ? open_by_kernel(target, flags, 0)
	                                                           : fetch_open(target, flags);
}

/* Nothing is copied yet, unless the write can't be far off, or couldn't find the file from its node. */
static bool can_wait(const struct target *target, int flags)
{
	return !target->error && !(flags & (O_TRUNC | O_APPEND)) &&
	       !(target->changed && (target->entry.own || target->entry.moved));
}

static bool ends_in_slash(const char *path)
{
	return *path && path[strlen(path) - 1] == '/';
}

int change_open(struct target *target, int flags, mode_t mode)
{
	KEEP_ERRNO;

	if (flags & O_PATH)
		flags &= O_PATH | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW;
	if (target->error && !(target->creatable && flags & O_CREAT))
		return -target->error;
	if (target->error && ends_in_slash(target->given))
		return -EISDIR;
	if (!target->error && flags & O_CREAT && flags & O_EXCL)
		return -EEXIST;
	if (!target->error && target_type(target) == S_IFDIR)
		return open_folder(target, flags, mode);
	if (!target->error && ((flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY || flags & O_DIRECTORY ||
	                       target_type(target) == S_IFLNK))
		return open_to_read(target, flags & ~O_CREAT);
	bool waits = can_wait(target, flags);
	int status = waits ? check_writable(target->view, target->given) : begin(target);
	if (status < 0 || !waits)
		return status < 0 ? status : open_entry(target, flags, mode);
	return mount_has_fuse(target->view->mount) ? open_by_kernel(target, flags, mode)
	                                           : deferred_open(target, flags);
}

/* A folder can't be removed or renamed by the name "." or "..". */
static bool ends_in_dots(const char *path)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

	return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static int kernel_result(long result)
{
	return result < 0 ? -errno : 0;
}

int change_remove(struct target *target, int flags)
{
	KEEP_ERRNO;

	if (target->error && (!target->creatable || view_changes(target->view)->writable))
		return -target->error;
	int status = begin(target);
	if (status < 0)
		return status;
	if (flags == CHANGE_REMOVE_ANY)
		flags = target->entry.type == S_IFDIR ? AT_REMOVEDIR : 0;
	if (flags && ends_in_dots(target->given))
		return -EINVAL;
	if (target_is_for_kernel(target))
		return (status = target_name(target)) < 0
		           ? status
		           : kernel_result(syscall(SYS_unlinkat, AT_FDCWD, target->buffer, flags));
	status = flags ? overlay_rmdir(&target->entry) : overlay_unlink(&target->entry);
	if (status == 0 && flags && target_kernel_path(target) == 0)
		syscall(SYS_unlinkat, AT_FDCWD, target->buffer, AT_REMOVEDIR);
	return status;
}

static int rename_by_kernel(struct target *from, struct target *to, unsigned flags)
{
	int status = target_kernel_path(from);

	if (status == 0)
		status = target_kernel_path(to);
	return status < 0 ? status
	                  : kernel_result(
	                        syscall(SYS_renameat2, AT_FDCWD, from->buffer, AT_FDCWD, to->buffer, flags));
}

int change_rename(struct target *from, struct target *to, unsigned flags)
{
	KEEP_ERRNO;
	int status = begin(from);

	if (status == 0)
		status = begin(to);
	if (status == 0 && (ends_in_dots(from->given) || ends_in_dots(to->given)))
		return -EBUSY;
	if (status == 0 && (target_is_for_kernel(from) || target_is_for_kernel(to)))
		return rename_by_kernel(from, to, flags);
	while (status == 0 &&
	       (status = overlay_rename(&from->entry, &to->entry, flags)) == OVERLAY_NEEDS_COPY)
		if ((status = copy_up(from, UINT64_MAX)) == 0)
			status = overlay_reload(&to->entry);
	/* The stand-in goes too, and takes along the descriptors and working directories that are in it. */
	if (status == 0 && from->entry.type == S_IFDIR)
		rename_by_kernel(from, to, 0);
	return status;
}

int change_link(struct target *from, struct target *to, int flags)
{
	KEEP_ERRNO;
	int status = begin(to);

	if (status == 0 && from->inside)
		status = begin(from);
	if (status == 0 && from->inside && (target_is_for_kernel(from) || target_is_for_kernel(to))) {
		status = use_entry(from, target_name(from));
		status = status < 0 ? status : use_entry(to, target_name(to));
	} else if (status == 0) {
		status = from->inside ? change_prepare(from, UINT64_MAX) : 0;
		status = status < 0 ? status : change_prepare_new(to);
	}
	return status < 0 ? status
	                  : kernel_result(
	                        syscall(SYS_linkat, from->folder, from->path, to->folder, to->path, flags));
}
