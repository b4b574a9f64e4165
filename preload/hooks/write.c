/* Everything that changes a mount by a name, and calls on our descriptors that would otherwise reach a cache
 * file. */
#include <sys/time.h>
#include <utime.h>

#include "preload/cwd.h"
#include "preload/descriptor.h"
#include "preload/hooks/hooks.h"
#include "preload/write/change.h"

#define NOFOLLOW AT_SYMLINK_NOFOLLOW
#define PATH target.path

/* Each declares `target`, and gives libc's `call`, with PATH in place of `path`, unless `prepare` fails. */
#define ROUTE(folder, path, flags, keeps_entry, creates, prepare, call)                                      \
	({                                                                                                   \
		struct target target;                                                                        \
		target_locate(&target, folder, path, flags, keeps_entry, creates);                           \
		TARGET_ROUTE(&target, -1, hook_result(prepare) < 0 ? -1 : (call), call);                     \
	})
#define CREATE(folder, call) ROUTE(folder, path, NOFOLLOW, false, true, change_prepare_new(&target), call)
#define CHANGE(folder, flags, call)                                                                          \
	ROUTE(folder, path, flags, true, false, change_prepare(&target, UINT64_MAX), call)
#define XATTR(flags, call) ROUTE(AT_FDCWD, path, flags, false, false, refuse_xattr(&target), call)
/* For a hook with a parameter `fd`. */
#define CHANGE_DESCRIPTOR(by_path, call)                                                                     \
	BY_DESCRIPTOR(fd, hook_result(change_prepare(&target, UINT64_MAX)) < 0 ? -1 : (by_path), call)

static int prepare_truncation(struct target *target, off_t size)
{
	if (!target->error && (size < 0 || target_type(target) == S_IFDIR))
		return size < 0 ? -EINVAL : -EISDIR;
	return change_prepare(target, (uint64_t)size);
}

/* As under FUSE. A copy isn't worth making for what shutil.copystat tries in passing. */
static int refuse_xattr(struct target *target)
{
	return !target->error && view_changes(target->view)->writable ? -ENOTSUP : change_prepare(target, 0);
}

/* What was made or renamed may be a link, or the working directory, or above that. */
static int after_moving(int result)
{
	if (result == 0) {
		cwd_forget();
		target_forget_links();
	}
	return result;
}

FORWARD(int, mkdirat, (int at, const char *path, mode_t mode), CREATE(at, NEXT(mkdirat)(at, PATH, mode)));
FORWARD(int, mkdir, (const char *path, mode_t mode), hook_mkdirat(AT_FDCWD, path, mode));
FORWARD(int, mkfifoat, (int at, const char *path, mode_t mode), CREATE(at, NEXT(mkfifoat)(at, PATH, mode)));
FORWARD(int, mkfifo, (const char *path, mode_t mode), hook_mkfifoat(AT_FDCWD, path, mode));
FORWARD(int, mknodat, (int at, const char *path, mode_t mode, dev_t device),
        CREATE(at, NEXT(mknodat)(at, PATH, mode, device)));
FORWARD(int, mknod, (const char *path, mode_t mode, dev_t device),
        hook_mknodat(AT_FDCWD, path, mode, device));
FORWARD(int, symlinkat, (const char *text, int at, const char *path),
        after_moving(CREATE(at, NEXT(symlinkat)(text, at, PATH))));
FORWARD(int, symlink, (const char *text, const char *path), hook_symlinkat(text, AT_FDCWD, path));

HOOK(int, unlinkat, int at, const char *path, int flags)
{
	struct target target;

	target_find_entry(&target, at, path, NOFOLLOW, false);
	return TARGET_ROUTE(&target, -1, hook_result(change_remove(&target, flags & AT_REMOVEDIR)),
	                    NEXT(unlinkat)(at, PATH, flags));
}

FORWARD(int, unlink, (const char *path), hook_unlinkat(AT_FDCWD, path, 0));
FORWARD(int, rmdir, (const char *path), hook_unlinkat(AT_FDCWD, path, AT_REMOVEDIR));
FORWARD(int, remove, (const char *path),
        hook_unlink(path) == 0 ? 0
        : errno == EISDIR      ? hook_rmdir(path)
                               : -1);

FORWARD64(int, truncate, (const char *path, off_t size),
          ROUTE(AT_FDCWD, path, 0, true, false, prepare_truncation(&target, size),
                NEXT(truncate)(PATH, size)));
FORWARD(int, fchmodat, (int at, const char *path, mode_t mode, int flags),
        CHANGE(at, flags, NEXT(fchmodat)(at, PATH, mode, flags)));
FORWARD(int, chmod, (const char *path, mode_t mode), hook_fchmodat(AT_FDCWD, path, mode, 0));
FORWARD(int, lchmod, (const char *path, mode_t mode), hook_fchmodat(AT_FDCWD, path, mode, NOFOLLOW));
FORWARD(int, fchmod, (int fd, mode_t mode), CHANGE_DESCRIPTOR(chmod(PATH, mode), NEXT(fchmod)(fd, mode)));
FORWARD(int, fchownat, (int at, const char *path, uid_t owner, gid_t group, int flags),
        CHANGE(at, flags, NEXT(fchownat)(at, PATH, owner, group, flags)));
FORWARD(int, chown, (const char *path, uid_t user, gid_t group),
        hook_fchownat(AT_FDCWD, path, user, group, 0));
FORWARD(int, lchown, (const char *path, uid_t user, gid_t group),
        hook_fchownat(AT_FDCWD, path, user, group, NOFOLLOW));
FORWARD(int, fchown, (int fd, uid_t user, gid_t group),
        CHANGE_DESCRIPTOR(NEXT(fchownat)(AT_FDCWD, PATH, user, group, 0), NEXT(fchown)(fd, user, group)));
FORWARD(int, utimensat, (int at, const char *path, const struct timespec *times, int flags),
        CHANGE(at, flags, NEXT(utimensat)(at, PATH, times, flags)));
FORWARD(int, futimens, (int fd, const struct timespec *times),
        CHANGE_DESCRIPTOR(NEXT(utimensat)(AT_FDCWD, PATH, times, 0), NEXT(futimens)(fd, times)));
FORWARD(int, futimesat, (int at, const char *path, const struct timeval *times),
        CHANGE(at, path ? 0 : AT_EMPTY_PATH, NEXT(futimesat)(at, PATH, times)));
FORWARD(int, futimes, (int fd, const struct timeval *times), hook_futimesat(fd, NULL, times));
FORWARD(int, utimes, (const char *path, const struct timeval *times), hook_futimesat(AT_FDCWD, path, times));
FORWARD(int, lutimes, (const char *path, const struct timeval *times),
        CHANGE(AT_FDCWD, NOFOLLOW, NEXT(lutimes)(PATH, times)));
FORWARD(int, utime, (const char *path, const struct utimbuf *times),
        CHANGE(AT_FDCWD, 0, NEXT(utime)(PATH, times)));

FORWARD(int, setxattr, (const char *path, const char *name, const void *value, size_t size, int flags),
        XATTR(0, NEXT(setxattr)(PATH, name, value, size, flags)));
FORWARD(int, lsetxattr, (const char *path, const char *name, const void *value, size_t size, int flags),
        XATTR(NOFOLLOW, NEXT(lsetxattr)(PATH, name, value, size, flags)));
FORWARD(int, fsetxattr, (int fd, const char *name, const void *value, size_t size, int flags),
        BY_DESCRIPTOR(fd, hook_result(refuse_xattr(&target)), NEXT(fsetxattr)(fd, name, value, size, flags)));
FORWARD(int, removexattr, (const char *path, const char *name), XATTR(0, NEXT(removexattr)(PATH, name)));
FORWARD(int, lremovexattr, (const char *path, const char *name),
        XATTR(NOFOLLOW, NEXT(lremovexattr)(PATH, name)));
FORWARD(int, fremovexattr, (int fd, const char *name),
        BY_DESCRIPTOR(fd, hook_result(refuse_xattr(&target)), NEXT(fremovexattr)(fd, name)));

/* Links, or else renames. */
static int move(bool links, int old_at, const char *old, int new_at, const char *new, int flags);

FORWARD(int, renameat2, (int old_at, const char *old, int new_at, const char *new, int flags),
        after_moving(move(false, old_at, old, new_at, new, flags)));
FORWARD(int, renameat, (int old_at, const char *old, int at, const char *new),
        hook_renameat2(old_at, old, at, new, 0));
FORWARD(int, rename, (const char *old, const char *new), hook_renameat2(AT_FDCWD, old, AT_FDCWD, new, 0));
FORWARD(int, linkat, (int old_at, const char *old, int at, const char *new, int flags),
        move(true, old_at, old, at, new, flags));
FORWARD(int, link, (const char *old, const char *new), move(true, AT_FDCWD, old, AT_FDCWD, new, 0));

static int move(bool links, int old_at, const char *old, int new_at, const char *new, int flags)
{
	const int errno_before = errno;
	struct target from, to;

	target_find_entry(&from, old_at, old,
	                  (links ? flags : 0) | (links && flags & AT_SYMLINK_FOLLOW ? 0 : NOFOLLOW), false);
	target_find_entry(&to, new_at, new, NOFOLLOW, true);
	while (!from.inside && !to.inside) {
		int result =
		    (links ? NEXT(linkat) : NEXT(renameat2))(old_at, from.path, new_at, to.path, flags);

		if (result == 0 || (!target_reconsider(&from) && !target_reconsider(&to)))
			return result;
		errno = errno_before;
	}
	return hook_result(links ? change_link(&from, &to, flags)
	                         : change_rename(&from, &to, (unsigned)flags));
}

/* If libc filled in our copy of a template, the name that it chose goes back into the caller's. */
static int return_name(int result, const char *filled, char *template)
{
	char *slash = strrchr(template, '/'), *name = slash ? slash + 1 : template;
	size_t length = strlen(name), whole = strlen(filled);

	if (result >= 0 && filled != template && whole >= length)
		memcpy(name, filled + whole - length, length);
	return result;
}

FORWARD64(int, mkostemps, (char *path, int kept, int flags),
          descriptor_note_foreign(CREATE(AT_FDCWD, return_name(NEXT(mkostemps)((char *)PATH, kept, flags),
                                                               PATH, path))));
FORWARD64(int, mkostemp, (char *path, int flags), hook_mkostemps(path, 0, flags));
FORWARD64(int, mkstemps, (char *path, int kept), hook_mkostemps(path, kept, 0));
FORWARD64(int, mkstemp, (char *path), hook_mkostemps(path, 0, 0));
FORWARD(char *, mkdtemp, (char *path),
        CREATE(AT_FDCWD, return_name(NEXT(mkdtemp)((char *)PATH) ? 0 : -1, PATH, path)) < 0 ? NULL : path);
