#include "preload/skeleton.h"

#include "preload/hook.h"
#include "preload/kernel.h"

static int make_folder(const char *path)
{
	return syscall(SYS_mkdirat, AT_FDCWD, path, 0700) == 0 || errno == EEXIST ? 0 : -errno;
}

int skeleton_make(const struct mount *mount, char path[PATH_MAX])
{
	KEEP_ERRNO;
	size_t length = strlen(path), root = mount->skeleton.length;

	if (root + length >= PATH_MAX)
		return -ENAMETOOLONG;
	memmove(path + root, path, length + 1);
	memcpy(path, mount->skeleton.text, root);
	int status = make_folder(path);
	if (status != -ENOENT)
		return status;
	/* Nothing above the skeleton is made: that is missing only once the daemon has ended. */
	for (char *slash = path + root; slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		status = make_folder(path);
		*slash = '/';
		if (status < 0)
			return status == -ENOENT ? -ENOTCONN : status;
	}
	return make_folder(path);
}

bool skeleton_strip(char *path)
{
	mount_for_each (mount) {
		const char *rest = mount_path_below(mount->skeleton, path);

		if (rest) {
			rest = *rest ? rest : "/";
			memmove(path, rest, strlen(rest) + 1);
			return true;
		}
	}
	return false;
}

int skeleton_kernel_path(const struct view *view, uint32_t node, char path[PATH_MAX])
{
	int length = view_path(view, node, path);

	if (length < 0)
		return length;
	return mount_has_fuse(view->mount) ? 0 : skeleton_make(view->mount, path);
}
