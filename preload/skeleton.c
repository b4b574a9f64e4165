#include "preload/skeleton.h"

#define NANO_BITS 29
#define LAST_MARK (1 << 30) /* a real access time is later */

static int make_folder(const char *path)
{
	return syscall(SYS_mkdirat, AT_FDCWD, path, 0700) == 0 || errno == EEXIST ? 0 : -errno;
}

OWN_FRAME void skeleton_make_root(const struct mount *mount)
{
	struct control_message reply;

	if (!mount->skeleton.text || make_folder(mount->skeleton.text) != -ENOENT)
		return;
	/* The daemon makes its runtime folder again for whoever finds it deleted. */
	control_call(mount->socket_path, &(struct control_message){.code = CONTROL_ATTACH}, &reply);
	control_close_fds(&reply);
	make_folder(mount->skeleton.text);
}

static int make_path(const struct mount *mount, char path[PATH_MAX])
{
	int status = mount_path_join(path, mount->skeleton, path) ?: make_folder(path);

	if (status != -ENOENT)
		return status;
	skeleton_make_root(mount);
	/* Nothing above the skeleton is made: that would be left behind, if the daemon has ended. */
	for (char *slash = path + mount->skeleton.length; slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		status = make_folder(path);
		*slash = '/';
		if (status < 0)
			return status == -ENOENT ? -ENOTCONN : status;
	}
	return make_folder(path);
}

static uint64_t read_mark(int folder, const char *path)
{
	struct stat real;

	if (kernel_stat(folder, path, &real, AT_EMPTY_PATH) < 0 || real.st_atim.tv_sec >= LAST_MARK)
		return 0;
	uint64_t mark = (uint64_t)real.st_atim.tv_sec << NANO_BITS | (uint64_t)real.st_atim.tv_nsec;
	return mark >> 1 | (mark & 1 ? OVERLAY_OWN_INODE : 0);
}

/* Whoever is in it will find its folder by the mark. No folder can have the name that it gets. */
OWN_FRAME static void move_aside(const struct mount *mount, const char *path)
{
	char aside[2 * PATH_MAX + 64];
	struct stat real = {0};
	char *end =
	    stpcpy(stpcpy(stpcpy(aside, mount->skeleton.text), mount->point.text), "/" CHANGES_ORIGIN);

	make_folder(aside);
	kernel_stat(AT_FDCWD, path, &real, 0);
	digits_hex64(stpcpy(end, "/"), real.st_ino);
	syscall(SYS_renameat2, AT_FDCWD, path, AT_FDCWD, aside, 0);
}

int skeleton_make(const struct mount *mount, char path[PATH_MAX], uint64_t inode)
{
	KEEP_ERRNO;
	int status = make_path(mount, path);
	uint64_t earlier = status == 0 && inode ? read_mark(AT_FDCWD, path) : inode;
	uint64_t mark = inode % OVERLAY_OWN_INODE << 1 | (inode >= OVERLAY_OWN_INODE);
	const struct timespec times[] = {{(time_t)(mark >> NANO_BITS), mark % (1 << NANO_BITS)},
	                                 {0, UTIME_OMIT}};

	if (earlier == inode)
		return status;
	if (earlier) {
		move_aside(mount, path);
		status = make_folder(path);
	}
	syscall(SYS_utimensat, AT_FDCWD, path, times, 0);
	return status;
}

uint64_t skeleton_inode(const struct mount *mount, int fd)
{
	struct statx info;

	if (!mount_has_fuse(mount))
		return read_mark(fd, "");
	return syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &info) == 0
	           ? info.stx_ino
	           : 0;
}

OWN_FRAME void skeleton_move(const struct mount *mount, int fd, const char *relative)
{
	char from[PATH_MAX] = "/proc/self/cwd", to[PATH_MAX];

	if (mount_path_join(to, mount->point, relative) < 0)
		return;
	/* The kernel moves its own idea of a folder when it meets that under another name. */
	if (mount_has_fuse(mount)) {
		kernel_stat(AT_FDCWD, to, &(struct stat){0}, 0);
		return;
	}
	if (fd != AT_FDCWD)
		proc_descriptor_link(fd, from);
	ssize_t length = kernel_readlink(AT_FDCWD, from, from, sizeof(from) - 1);
	if (length < 0 || make_path(mount, to) < 0)
		return;
	from[length] = '\0';
	move_aside(mount, to);
	syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

bool skeleton_strip(char *path)
{
	mount_for_each (mount) {
		const char *rest = mount_path_below(mount->skeleton, path);

		if (rest)
			return mount_path_join(path, (struct mount_path){"/", !*rest}, rest) == 0;
	}
	return false;
}
