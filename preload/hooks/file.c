/* Calls on a descriptor that size, lock or sync its file, and so may be what makes a copy of it. */
#include <stdio.h>

#include "preload/deferred.h"
#include "preload/descriptor.h"

#define SIZE_HOOKS(ftruncate, fallocate, posix_fallocate)                                                    \
	HOOK(int, ftruncate, int fd, off_t size)                                                             \
	{                                                                                                    \
		return DEFERRED_RETRY(fd, NEXT(ftruncate)(fd, size));                                        \
	}                                                                                                    \
	HOOK(int, fallocate, int fd, int mode, off_t offset, off_t size)                                     \
	{                                                                                                    \
		return DEFERRED_RETRY(fd, NEXT(fallocate)(fd, mode, offset, size));                          \
	}                                                                                                    \
	HOOK(int, posix_fallocate, int fd, off_t offset, off_t size)                                         \
	{                                                                                                    \
		KEEP_ERRNO;                                                                                  \
		int cause = NEXT(posix_fallocate)(fd, offset, size);                                         \
		errno = cause;                                                                               \
		if (cause != EBADF)                                                                          \
			return cause;                                                                        \
		return deferred_write(fd) ? NEXT(posix_fallocate)(fd, offset, size) : errno;                 \
	}

SIZE_HOOKS(ftruncate, fallocate, posix_fallocate)
SIZE_HOOKS(ftruncate64, fallocate64, posix_fallocate64)

HOOK(int, flock, int fd, int operation)
{
	return deferred_flock(NEXT(flock), fd, operation);
}

/* libc's own goes to its inner fcntl. */
#define LOCKF_HOOK(lockf)                                                                                    \
	HOOK(int, lockf, int fd, int command, off_t length)                                                  \
	{                                                                                                    \
		return DEFERRED_RETRY(fd, NEXT(lockf)(fd, command, length));                                 \
	}

LOCKF_HOOK(lockf)
LOCKF_HOOK(lockf64)

/* libc would find that a stand-in isn't open for writing. */
HOOK(FILE *, fdopen, int fd, const char *mode)
{
	const int no_writes = 8; /* glibc's _IO_NO_WRITES */
	bool writes = mode && *mode && (mode[0] != 'r' || strchr(mode, '+')) && deferred_access(fd);

	if (writes && mode[0] == 'a' && !deferred_write(fd))
		return NULL;
	if (!writes || mode[0] == 'a')
		return NEXT(fdopen)(fd, mode);
	FILE *stream = NEXT(fdopen)(fd, "r");
	if (stream)
		stream->_flags &= ~no_writes;
	return stream;
}

/* A folder's stand-in holds nothing. */
OWN_FRAME static int sync_folder(int fd)
{
	KEEP_ERRNO;
	struct target target;

	target_of_descriptor(&target, fd);
	return target.inside && target.changed && !target.error ? overlay_sync(&target.entry) : 0;
}

static int sync_with(int (*next)(int), int fd)
{
	deferred_follow(fd);
	int status = mounts.any_without_fuse ? sync_folder(fd) : 0;

	return status < 0 ? hook_fail(-status) : next(fd);
}

HOOK(int, fsync, int fd)
{
	return sync_with(NEXT(fsync), fd);
}

HOOK(int, fdatasync, int fd)
{
	return sync_with(NEXT(fdatasync), fd);
}
