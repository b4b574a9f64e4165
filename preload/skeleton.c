#include "preload/skeleton.h"

#include "preload/hook.h"
#include "preload/kernel.h"

static int make_folder(const char *path)
{
	return syscall(SYS_mkdirat, AT_FDCWD, path, 0700) == 0 || errno == EEXIST ? 0 : -errno;
}

/* The daemon makes its runtime folder again for whoever finds it deleted. */
OWN_FRAME static void ask_for_runtime_folder(const struct mount *mount)
{
	struct control_message request = {.code = CONTROL_ATTACH}, reply;

	control_call(mount->socket_path, &request, &reply);
	control_close_fds(&reply);
}

void skeleton_make_root(const struct mount *mount)
{
	if (!mount->skeleton.text || make_folder(mount->skeleton.text) != -ENOENT)
		return;
	ask_for_runtime_folder(mount);
	make_folder(mount->skeleton.text);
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
	skeleton_make_root(mount);
	/* Nothing above the skeleton is made: that would be left behind, if the daemon has ended. */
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
