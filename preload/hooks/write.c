/* Everything that would change a mount fails as on a read-only file system. That includes calls on our
 * descriptors, which would otherwise reach a cache file. */
#include <sys/time.h>
#include <utime.h>

#include "preload/cwd.h"
#include "preload/descriptor.h"
#include "preload/target.h"

#define FOLLOW 0
#define NOFOLLOW AT_SYMLINK_NOFOLLOW

static int refuse_change(const struct target *target)
{
	return hook_fail(target->error ? target->error : EROFS);
}

static int refuse_creation(const struct target *target)
{
	return hook_fail(!target->error ? EEXIST : target->creatable ? EROFS : target->error);
}

static int refuse_removal(const struct target *target)
{
	return hook_fail(!target->error || target->creatable ? EROFS : target->error);
}

/* A hook with a parameter `path`. `arguments` are for libc's function, and have PATH in its place. */
#define PATH target.path
#define FIND_FOR_creation target_find_new
#define FIND_FOR_removal target_find
#define FIND_FOR_change target_find
#define REFUSE(what, name, folder, flags, arguments, ...)                                                    \
	HOOK(int, name, __VA_ARGS__)                                                                         \
	{                                                                                                    \
		struct target target;                                                                        \
		FIND_FOR_##what(&target, folder, path, flags);                                               \
		return TARGET_ROUTE(&target, -1, refuse_##what(&target), NEXT(name) arguments);              \
	}

/* A hook with a parameter `fd`. */
#define REFUSE_DESCRIPTOR(name, arguments, ...)                                                              \
	HOOK(int, name, __VA_ARGS__)                                                                         \
	{                                                                                                    \
		struct target target;                                                                        \
		target_of_descriptor(&target, fd);                                                           \
		return target.inside ? hook_fail(EROFS) : NEXT(name) arguments;                              \
	}

static int after_linking(int result)
{
	target_forget_links();
	return result;
}

HOOK(int, symlink, const char *text, const char *path)
{
	struct target target;

	target_find_new(&target, AT_FDCWD, path, NOFOLLOW);
	return after_linking(TARGET_ROUTE(&target, -1, refuse_creation(&target), NEXT(symlink)(text, PATH)));
}

HOOK(int, symlinkat, const char *text, int at, const char *path)
{
	struct target target;

	target_find_new(&target, at, path, NOFOLLOW);
	return after_linking(
	    TARGET_ROUTE(&target, -1, refuse_creation(&target), NEXT(symlinkat)(text, at, PATH)));
}

/* clang-format off */
REFUSE(creation, mkdir, AT_FDCWD, NOFOLLOW, (PATH, mode), const char *path, mode_t mode)
REFUSE(creation, mkdirat, at, NOFOLLOW, (at, PATH, mode), int at, const char *path, mode_t mode)
REFUSE(creation, mkfifo, AT_FDCWD, NOFOLLOW, (PATH, mode), const char *path, mode_t mode)
REFUSE(creation, mkfifoat, at, NOFOLLOW, (at, PATH, mode), int at, const char *path, mode_t mode)
REFUSE(creation, mknod, AT_FDCWD, NOFOLLOW, (PATH, mode, device), const char *path, mode_t mode, dev_t device)
REFUSE(creation, mknodat, at, NOFOLLOW, (at, PATH, mode, device),
       int at, const char *path, mode_t mode, dev_t device)

REFUSE(removal, unlink, AT_FDCWD, NOFOLLOW, (PATH), const char *path)
REFUSE(removal, unlinkat, at, NOFOLLOW, (at, PATH, flags), int at, const char *path, int flags)
REFUSE(removal, rmdir, AT_FDCWD, NOFOLLOW, (PATH), const char *path)
REFUSE(removal, remove, AT_FDCWD, NOFOLLOW, (PATH), const char *path)

REFUSE(change, truncate, AT_FDCWD, FOLLOW, (PATH, size), const char *path, off_t size)
REFUSE(change, truncate64, AT_FDCWD, FOLLOW, (PATH, size), const char *path, off_t size)
REFUSE(change, chmod, AT_FDCWD, FOLLOW, (PATH, mode), const char *path, mode_t mode)
REFUSE(change, lchmod, AT_FDCWD, NOFOLLOW, (PATH, mode), const char *path, mode_t mode)
REFUSE(change, fchmodat, at, flags, (at, PATH, mode, flags), int at, const char *path, mode_t mode, int flags)
REFUSE(change, chown, AT_FDCWD, FOLLOW, (PATH, owner, group), const char *path, uid_t owner, gid_t group)
REFUSE(change, lchown, AT_FDCWD, NOFOLLOW, (PATH, owner, group), const char *path, uid_t owner, gid_t group)
REFUSE(change, fchownat, at, flags, (at, PATH, owner, group, flags),
       int at, const char *path, uid_t owner, gid_t group, int flags)
REFUSE(change, utime, AT_FDCWD, FOLLOW, (PATH, times), const char *path, const struct utimbuf *times)
REFUSE(change, utimes, AT_FDCWD, FOLLOW, (PATH, times), const char *path, const struct timeval *times)
REFUSE(change, lutimes, AT_FDCWD, NOFOLLOW, (PATH, times), const char *path, const struct timeval *times)
REFUSE(change, futimesat, at, path ? FOLLOW : AT_EMPTY_PATH, (at, PATH, times),
       int at, const char *path, const struct timeval *times)
REFUSE(change, utimensat, at, flags, (at, PATH, times, flags),
       int at, const char *path, const struct timespec *times, int flags)
REFUSE(change, setxattr, AT_FDCWD, FOLLOW, (PATH, name, value, size, flags),
       const char *path, const char *name, const void *value, size_t size, int flags)
REFUSE(change, lsetxattr, AT_FDCWD, NOFOLLOW, (PATH, name, value, size, flags),
       const char *path, const char *name, const void *value, size_t size, int flags)
REFUSE(change, removexattr, AT_FDCWD, FOLLOW, (PATH, name), const char *path, const char *name)
REFUSE(change, lremovexattr, AT_FDCWD, NOFOLLOW, (PATH, name), const char *path, const char *name)

REFUSE_DESCRIPTOR(fchmod, (fd, mode), int fd, mode_t mode)
REFUSE_DESCRIPTOR(fchown, (fd, owner, group), int fd, uid_t owner, gid_t group)
REFUSE_DESCRIPTOR(futimes, (fd, times), int fd, const struct timeval *times)
REFUSE_DESCRIPTOR(futimens, (fd, times), int fd, const struct timespec *times)
REFUSE_DESCRIPTOR(fremovexattr, (fd, name), int fd, const char *name)
REFUSE_DESCRIPTOR(fsetxattr, (fd, name, value, size, flags),
                  int fd, const char *name, const void *value, size_t size, int flags)
/* clang-format on */

/* EXDEV makes mv, and tools that link when they can, copy instead. */
static int refuse_move(const struct target *from, const struct target *to)
{
	if (from->inside && from->error)
		return hook_fail(from->error);
	if (to->inside && to->error && !to->creatable)
		return hook_fail(to->error);
	return hook_fail(from->inside && to->inside && from->view->mount == to->view->mount ? EROFS : EXDEV);
}

static int amend_move(int result, const struct target *from, struct target *to)
{
	return result < 0 && target_reconsider(to) && to->inside ? refuse_move(from, to) : result;
}

/* The body of a hook with parameters `old` and `new`. `call` is libc's, on from.path and to.path. */
#define MOVE(old_folder, old_flags, new_folder, call)                                                        \
	struct target from, to;                                                                              \
	target_find(&from, old_folder, old, old_flags);                                                      \
	target_find_new(&to, new_folder, new, NOFOLLOW);                                                     \
	return TARGET_ROUTE(&from, -1, refuse_move(&from, &to),                                              \
	                    to.inside ? refuse_move(&from, &to) : amend_move(call, &from, &to))

/* What was renamed may be the working directory, or above it, or a link. */
static int after_renaming(int result)
{
	if (result == 0) {
		cwd_forget();
		target_forget_links();
	}
	return result;
}

HOOK(int, rename, const char *old, const char *new)
{
	MOVE(AT_FDCWD, NOFOLLOW, AT_FDCWD, after_renaming(NEXT(rename)(from.path, to.path)));
}

HOOK(int, renameat, int old_at, const char *old, int new_at, const char *new)
{
	MOVE(old_at, NOFOLLOW, new_at, after_renaming(NEXT(renameat)(old_at, from.path, new_at, to.path)));
}

HOOK(int, renameat2, int old_at, const char *old, int new_at, const char *new, unsigned flags)
{
	MOVE(old_at, NOFOLLOW, new_at,
	     after_renaming(NEXT(renameat2)(old_at, from.path, new_at, to.path, flags)));
}

HOOK(int, link, const char *old, const char *new)
{
	MOVE(AT_FDCWD, NOFOLLOW, AT_FDCWD, NEXT(link)(from.path, to.path));
}

HOOK(int, linkat, int old_at, const char *old, int new_at, const char *new, int flags)
{
	MOVE(old_at, flags & AT_SYMLINK_FOLLOW ? flags : flags | NOFOLLOW, new_at,
	     NEXT(linkat)(old_at, from.path, new_at, to.path, flags));
}

/* If libc filled in our copy of a template, the name that it chose goes back into the caller's. */
static void return_name(const struct target *target, char *template)
{
	const char *slash = strrchr(template, '/');
	char *name = slash ? template + (slash - template) + 1 : template;
	size_t length = strlen(name), whole = strlen(target->path);

	if (target->path != template && whole >= length)
		memcpy(name, target->path + whole - length, length);
}

#define TEMPLATE (char *)target.path
#define REFUSE_TEMPORARY(name, arguments, ...)                                                               \
	HOOK(int, name, __VA_ARGS__)                                                                         \
	{                                                                                                    \
		struct target target;                                                                        \
		target_find_new(&target, AT_FDCWD, template, NOFOLLOW);                                      \
		if (target.inside)                                                                           \
			return refuse_removal(&target);                                                      \
		int fd = NEXT(name) arguments;                                                               \
		if (fd < 0 && target_reconsider(&target) && target.inside)                                   \
			return refuse_removal(&target);                                                      \
		return_name(&target, template);                                                              \
		return descriptor_note_foreign(fd);                                                          \
	}

#define TEMPORARY_HOOKS(suffix)                                                                              \
	REFUSE_TEMPORARY(mkstemp##suffix, (TEMPLATE), char *template)                                        \
	REFUSE_TEMPORARY(mkostemp##suffix, (TEMPLATE, flags), char *template, int flags)                     \
	REFUSE_TEMPORARY(mkstemps##suffix, (TEMPLATE, kept), char *template, int kept)                       \
	REFUSE_TEMPORARY(mkostemps##suffix, (TEMPLATE, kept, flags), char *template, int kept, int flags)

TEMPORARY_HOOKS()
TEMPORARY_HOOKS(64)

HOOK(char *, mkdtemp, char *template)
{
	struct target target;

	target_find_new(&target, AT_FDCWD, template, NOFOLLOW);
	if (!target.inside && NEXT(mkdtemp)(TEMPLATE)) {
		return_name(&target, template);
		return template;
	}
	target_reconsider(&target);
	if (target.inside)
		refuse_removal(&target);
	return NULL;
}
