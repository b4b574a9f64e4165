/* The working directory, links and real paths. None of these may show where a stand-in or a cache file is. */
#include <stdlib.h>

#include "preload/cwd.h"
#include "preload/descriptor.h"
#include "preload/hooks/hooks.h"
#include "preload/skeleton.h"

static int after_moving(int result)
{
	cwd_forget();
	return result;
}

/* Puts the path that the kernel has for a folder into the target's buffer. -1, with errno, if it can't. */
static int find_stand_in(struct target *target)
{
	return hook_result(target_type(target) == S_IFDIR ? target_kernel_path(target) : -ENOTDIR);
}

FORWARD(int, chdir, (const char *path),
        after_moving(BY_PATH(AT_FDCWD, path, 0, -1, find_stand_in(&target) ?: NEXT(chdir)(target.buffer),
                             NEXT(chdir)(target.path))));
FORWARD(int, fchdir, (int fd),
        descriptor_find_stand_in(fd, &(uint32_t){0}) ? hook_fail(ENOTDIR) : after_moving(NEXT(fchdir)(fd)));

/* As getcwd does: with no buffer it allocates one, of `size` bytes or as many as are needed. */
static char *give_path(const char *path, char *out, size_t size)
{
	size_t needed = strlen(path) + 1;

	if (out && !size)
		return hook_fail_pointer(EINVAL);
	if (size && size < needed)
		return hook_fail_pointer(ERANGE);
	out = out ? out : malloc(size ? size : needed);
	return out ? memcpy(out, path, needed) : NULL;
}

static char *give_name(struct target *target, char *out, size_t size)
{
	return hook_result(target->error ? -target->error : target_name(target)) < 0
	           ? NULL
	           : give_path(target->buffer, out, size);
}

/* There libc would give a stand-in's path, or an old name. */
#define is_in_mount(path) (mounts.count && cwd_get(path) >= CWD_MOUNTED)

HOOK(char *, getcwd, char *out, size_t size)
{
	struct target target;
	char path[PATH_MAX];

	if (!is_in_mount(path))
		return NEXT(getcwd)(out, size);
	target_find(&target, AT_FDCWD, ".", 0);
	return target.inside && target.changed ? give_name(&target, out, size) : give_path(path, out, size);
}

FORWARD(char *, __getcwd_chk, (char *out, size_t size, size_t room), hook_getcwd(out, WITHIN(room, size)));
FORWARD(char *, get_current_dir_name, (void),
        is_in_mount((char[PATH_MAX]){0}) ? hook_getcwd(NULL, 0) : NEXT(get_current_dir_name)());

HOOK(char *, realpath, const char *path, char *out)
{
	struct target target;

	target_find_entry(&target, AT_FDCWD, path, 0, false);
	char *real = TARGET_ROUTE(&target, NULL, give_name(&target, out, out ? PATH_MAX : 0),
	                          NEXT_SINCE("2.3", realpath)(target.path, out));
	if (real)
		skeleton_strip(real);
	return real;
}

FORWARD(char *, __realpath_chk, (const char *path, char *out, size_t room),
        room < PATH_MAX ? NEXT(__realpath_chk)(path, out, room) : hook_realpath(path, out));
FORWARD(char *, canonicalize_file_name, (const char *path), hook_realpath(path, NULL));

static ssize_t give_link(const char *text, char *out, size_t size)
{
	return (char *)mempcpy(out, text, strnlen(text, size)) - out;
}

OWN_FRAME static ssize_t amend_link(ssize_t result, const char *path, char *out, size_t size)
{
	char text[PATH_MAX];

	return result > 0 && mounts.count && target_is_descriptor_link(path) &&
	               descriptor_read_link(path, text) >= 0
	           ? give_link(text, out, size)
	           : result;
}

FORWARD(ssize_t, readlinkat, (int folder, const char *path, char *out, size_t size),
        BY_PATH(folder, path, AT_SYMLINK_NOFOLLOW, -1,
                target_type(&target) == S_IFLNK ? give_link(INDEX_BROKEN_TARGET, out, size)
                                                : hook_fail(EINVAL),
                amend_link(NEXT_OR_KERNEL(ssize_t, readlinkat, folder, target.path, out, size), target.path,
                           out, size)));
FORWARD(ssize_t, readlink, (const char *path, char *out, size_t size),
        hook_readlinkat(AT_FDCWD, path, out, size));
FORWARD(ssize_t, __readlink_chk, (const char *path, char *out, size_t size, size_t room),
        hook_readlink(path, out, WITHIN(room, size)));
FORWARD(ssize_t, __readlinkat_chk, (int folder, const char *path, char *out, size_t size, size_t room),
        hook_readlinkat(folder, path, out, WITHIN(room, size)));
