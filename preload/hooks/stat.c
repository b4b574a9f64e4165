/* Asking about a file, or about its file system. glibc has stat from 2.33 on, and lets dlsym find __xstat
 * only before that, so what lies outside is asked of the kernel itself. */
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "preload/hooks/hooks.h"
#include "preload/write/swap.h"

static int stat_outside(struct target *target, struct stat *out)
{
	if (target_stat_outside(target, out) < 0)
		return -1;
	swap_keep_identity(target->view, target->folder, target->path, out);
	return target_uncover(target, out) ? hook_result(target_stat(target, out)) : 0;
}

OWN_FRAME static void stat_changed_folder(int fd, struct stat *out)
{
	struct target target;

	target_of_descriptor(&target, fd);
	if (target.inside)
		target_stat(&target, out);
}

/* cp, tar and others refuse a file whose fstat differs from its stat. */
HOOK64(int, fstat, int fd, struct stat *out)
{
	uint32_t node;
	/* The kernel has nothing to add about a sample's stand-in. */
	int result =
	    sample_is_held(fd) ? (*out = (struct stat){.st_mode = S_IFDIR}, 0) : kernel_fstat(fd, out);
	const struct view *view = result == 0 ? descriptor_find(fd, out, &node) : NULL;

	if (view && view_changes(view)->present && view_is_folder(view, node)) {
		stat_changed_folder(fd, out);
	} else if (view && !(swap_before_use(fd) && !descriptor_peek(fd, &node))) {
		index_stat(&view->client.index, node, out);
		view_claim(view, out);
	} else if (result == 0 && (!view || (result = kernel_fstat(fd, out)) == 0)) {
		swap_keep_identity(NULL, fd, "", out);
	}
	return result;
}

static bool means_descriptor(int folder, const char *path, int flags)
{
	return flags & AT_EMPTY_PATH && folder != AT_FDCWD && (!path || !*path);
}

FORWARD64(int, fstatat, (int folder, const char *path, struct stat *out, int flags),
          means_descriptor(folder, path, flags)
              ? hook_fstat(folder, out)
              : BY_PATH(folder, path, flags, -1, target_stat(&target, out), stat_outside(&target, out)));
FORWARD64(int, stat, (const char *path, struct stat *out), hook_fstatat(AT_FDCWD, path, out, 0));
FORWARD64(int, lstat, (const char *path, struct stat *out),
          hook_fstatat(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW));
FORWARD64(int, __xstat, (int version UNUSED, const char *path, struct stat *out), hook_stat(path, out));
FORWARD64(int, __lxstat, (int version UNUSED, const char *path, struct stat *out), hook_lstat(path, out));
FORWARD64(int, __fxstat, (int version UNUSED, int fd, struct stat *out), hook_fstat(fd, out));
FORWARD64(int, __fxstatat, (int version UNUSED, int folder, const char *path, struct stat *out, int flags),
          hook_fstatat(folder, path, out, flags));

static int statx_inside(const struct target *target, struct statx *out)
{
	struct stat info;

	if (hook_result(target_stat(target, &info)) != 0)
		return -1;
	*out = (struct statx){
	    .stx_mask = STATX_BASIC_STATS,
	    .stx_blksize = (uint32_t)info.st_blksize,
	    .stx_nlink = (uint32_t)info.st_nlink,
	    .stx_uid = info.st_uid,
	    .stx_gid = info.st_gid,
	    .stx_mode = (uint16_t)info.st_mode,
	    .stx_ino = info.st_ino,
	    .stx_size = (uint64_t)info.st_size,
	    .stx_blocks = (uint64_t)info.st_blocks,
	    .stx_mtime = {.tv_sec = info.st_mtim.tv_sec, .tv_nsec = (uint32_t)info.st_mtim.tv_nsec},
	    .stx_dev_major = major(info.st_dev),
	    .stx_dev_minor = minor(info.st_dev),
	};
	out->stx_atime = out->stx_ctime = out->stx_mtime;
	return 0;
}

static int amend_statx(struct target *target, struct statx *out)
{
	struct stat real = {.st_mode = out->stx_mode,
	                    .st_ino = out->stx_ino,
	                    .st_dev = makedev(out->stx_dev_major, out->stx_dev_minor)};

	swap_keep_identity(target->view, target->folder, target->path, &real);
	out->stx_ino = real.st_ino;
	out->stx_dev_major = major(real.st_dev);
	out->stx_dev_minor = minor(real.st_dev);
	return target_uncover(target, &real) ? statx_inside(target, out) : 0;
}

HOOK(int, statx, int folder, const char *path, int flags, unsigned mask, struct statx *out)
{
	if (means_descriptor(folder, path, flags))
		swap_before_use(folder);
	return BY_PATH(folder, path, flags, -1, statx_inside(&target, out),
	               NEXT(statx)(folder, target.path, flags, mask, out) ?: amend_statx(&target, out));
}

static int access_inside(const struct target *target, int mode)
{
	struct stat info = {.st_mode = S_IXUSR};

	if (target->changed && target->entry.own)
		return KERNEL(int, faccessat, AT_FDCWD, target->entry.path, mode);
	if (mode & W_OK && !view_changes(target->view)->writable)
		return hook_fail(EROFS);
	if (mode & X_OK)
		target_stat(target, &info);
	return info.st_mode & S_IXUSR ? 0 : hook_fail(EACCES);
}

/* Not libc's faccessat, which starts with a newer system call that older containers refuse. */
static int access_outside(struct target *target, int mode)
{
	return mode == F_OK && target_is_missing(target)
	           ? hook_fail(ENOENT)
	           : KERNEL(int, faccessat, target->folder, target->path, mode);
}

HOOK(int, faccessat, int folder, const char *path, int mode, int flags)
{
	if (mode & ~(R_OK | W_OK | X_OK))
		return hook_fail(EINVAL);
	return BY_PATH(folder, path, flags, -1, access_inside(&target, mode),
	               flags ? NEXT(faccessat)(folder, target.path, mode, flags)
	                     : access_outside(&target, mode));
}

FORWARD(int, access, (const char *path, int mode), hook_faccessat(AT_FDCWD, path, mode, 0));
FORWARD(int, eaccess, (const char *path, int mode),
        hook_faccessat(AT_FDCWD, path, mode,
                       getuid() == geteuid() && getgid() == getegid() ? 0 : AT_EACCESS));
EXPORT_AS(euidaccess, eaccess);

/* Points the target's path at where writes go, or else at the mount's root, as the kernel has it. -1, with
 * errno, if it can't. */
static int find_file_system(struct target *target)
{
	if (target->error)
		return hook_fail(target->error);
	target->path = target->buffer;
	if (!view_changes(target->view)->writable || mount_has_fuse(target->view->mount)) {
		target->node = INDEX_ROOT;
		target->changed = false;
		return hook_result(target_kernel_path(target));
	}
	KEEP_ERRNO;
	memcpy(target->buffer, view_changes(target->view)->folder, PATH_MAX);
	while (stat(target->path, &(struct stat){0}) < 0 && strrchr(target->buffer + 1, '/'))
		*strrchr(target->buffer, '/') = '\0';
	return 0;
}

#define FILE_SYSTEM_HOOKS(name, flags)                                                                       \
	static int name##_inside(struct target *target, struct name *out);                                   \
	FORWARD64(                                                                                           \
	    int, name, (const char *path, struct name *out),                                                 \
	    BY_PATH(AT_FDCWD, path, 0, -1, name##_inside(&target, out), NEXT(name)(target.path, out)));      \
	FORWARD64(int, f##name, (int fd, struct name *out),                                                  \
	          BY_DESCRIPTOR(fd, name##_inside(&target, out), NEXT(f##name)(fd, out)));                   \
	static int name##_inside(struct target *target, struct name *out)                                    \
	{                                                                                                    \
		if (find_file_system(target) < 0 || NEXT(name)(target->path, out) < 0)                       \
			return -1;                                                                           \
		out->flags |= view_changes(target->view)->writable ? 0 : ST_RDONLY;                          \
		return 0;                                                                                    \
	}

FILE_SYSTEM_HOOKS(statfs, f_flags)
FILE_SYSTEM_HOOKS(statvfs, f_flag)

FORWARD(long, pathconf, (const char *path, int name),
        BY_PATH(AT_FDCWD, path, 0, -1, find_file_system(&target) ?: NEXT(pathconf)(target.path, name),
                NEXT(pathconf)(target.path, name)));
