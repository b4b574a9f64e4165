/* Reading extended attributes, by which mds-schedule, mdsfs stats and the Python hook find a mount. */
#include "preload/hooks/hooks.h"
#include "preload/request.h"

#define OUR_NAMES "user.mdsfs."

/* With `size` 0, only the length is wanted. */
static int give_text(const char *text, void *out, size_t size)
{
	size_t length = strlen(text);

	if (size >= length)
		memcpy(out, text, length);
	return size && size < length ? -ERANGE : (int)length;
}

static int ask_server(const struct target *target, const char *name, void *out, size_t size)
{
	KEEP_ERRNO;
	struct control_message request = {.code = CONTROL_GETXATTR, .values = {target->node}};
	struct stat info = {0};

	if (strlen(name) > XATTR_NAME_MAX)
		return -ERANGE;
	stpcpy(request.text, name);
	int fd = request_file(target->view, &request);
	if (fd < 0)
		return fd;
	kernel_fstat(fd, &info);
	ssize_t length = !size                         ? info.st_size
	                 : size < (size_t)info.st_size ? -ERANGE
	                                               : kernel_pread(fd, out, size, 0);
	kernel_close(fd);
	return length == -1 ? -EIO : (int)length;
}

/* With no `name`, gives the list of names. */
static int get_inside(const struct target *target, const char *name, void *out, size_t size)
{
	char number[16];

	if (target->error)
		return -target->error;
	if (!name)
		return target->node == INDEX_NONE ? 0 : ask_server(target, "", out, size);
	if (strcmp(name, CONTROL_XATTR) == 0)
		return give_text(target->view->client.socket_path, out, size);
	/* ls -l asks every file for its ACL and its label. */
	if (target->node == INDEX_NONE || strncmp(name, OUR_NAMES, strlen(OUR_NAMES)) != 0)
		return -ENODATA;
	digits_decimal(number, target->node);
	return strcmp(name, CONTROL_NODE_XATTR) == 0 ? give_text(number, out, size)
	                                             : ask_server(target, name, out, size);
}

/* A link may lead to the real folder that a mount hides, where libc would find none of our names. */
static bool uncover(struct target *target, const char *name)
{
	if (mounts.any_covering && (!name || strncmp(name, OUR_NAMES, strlen(OUR_NAMES)) == 0))
		target_settle(target);
	return target->inside;
}

#define OURS(name) hook_result(get_inside(&target, name, out, size))
#define XATTR_HOOKS(get, list, flags)                                                                        \
	FORWARD(ssize_t, get, (const char *path, const char *name, void *out, size_t size),                  \
	        BY_PATH(AT_FDCWD, path, flags, -1, OURS(name),                                               \
	                uncover(&target, name) ? OURS(name) : NEXT(get)(target.path, name, out, size)));     \
	FORWARD(ssize_t, list, (const char *path, char *out, size_t size),                                   \
	        BY_PATH(AT_FDCWD, path, flags, -1, OURS(NULL),                                               \
	                uncover(&target, NULL) ? OURS(NULL) : NEXT(list)(target.path, out, size)))

XATTR_HOOKS(getxattr, listxattr, 0);
XATTR_HOOKS(lgetxattr, llistxattr, AT_SYMLINK_NOFOLLOW);
FORWARD(ssize_t, fgetxattr, (int fd, const char *name, void *out, size_t size),
        BY_DESCRIPTOR(fd, OURS(name), NEXT(fgetxattr)(fd, name, out, size)));
FORWARD(ssize_t, flistxattr, (int fd, char *out, size_t size),
        BY_DESCRIPTOR(fd, OURS(NULL), NEXT(flistxattr)(fd, out, size)));
