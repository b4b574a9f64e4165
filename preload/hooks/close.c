/* Closing and copying descriptors, which keeps their table true. */
#include <stdarg.h>

#include "preload/deferred.h"
#include "preload/descriptor.h"
#include "preload/hook.h"
#include "preload/kernel.h"

/* Entries go before the descriptor does, since another thread may be given its number at once. */
HOOK(int, close, int fd)
{
	return hook_ready ? NEXT(close)(descriptor_forget(fd)) : kernel_close(fd);
}

HOOK(int, close_range, unsigned first, unsigned last, int flags)
{
	descriptor_forget_range(first, last);
	return NEXT(close_range)(first, last, flags);
}

HOOK(void, closefrom, int first)
{
	descriptor_forget_range(first < 0 ? 0 : (unsigned)first, UINT_MAX);
	NEXT(closefrom)(first);
}

HOOK(int, dup, int fd)
{
	return descriptor_note_copy(NEXT(dup)(fd), fd);
}

/* A shell is about to write, or to have children write, who must share its position. */
static int before_redirecting(int fd, int copy)
{
	KEEP_ERRNO;

	if (copy == STDOUT_FILENO && deferred_access(fd) && hook_owns_memory())
		deferred_write(fd);
	return fd;
}

/* These forget rather than copy: a vfork's child calls them, and has its parent's table. */
HOOK(int, dup2, int fd, int copy)
{
	return descriptor_forget(NEXT(dup2)(before_redirecting(fd, copy), copy));
}

HOOK(int, dup3, int fd, int copy, int flags)
{
	return descriptor_forget(NEXT(dup3)(before_redirecting(fd, copy), copy, flags));
}

/* A lock "to the end" would take in the byte that pins a cache file, and unlocking it would drop the pin. */
static void *spare_pin(int fd, struct flock *lock, struct flock *copy)
{
	uint32_t node;

	if (!lock || lock->l_len || lock->l_whence != SEEK_SET || lock->l_start < 0 ||
	    !descriptor_find(fd, NULL, &node))
		return lock;
	*copy = *lock;
	copy->l_len = CACHE_PIN_OFFSET - lock->l_start;
	return copy;
}

static int control(int (*next)(int, int, ...), int fd, int command, void *argument)
{
	struct flock lock;

	if (command == F_OFD_SETLK || command == F_OFD_SETLKW)
		argument = spare_pin(fd, argument, &lock);
	if (next &&
	    (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK || command == F_OFD_SETLKW))
		return deferred_lock(next, fd, command, argument);
	if (command == F_GETLK || command == F_OFD_GETLK)
		deferred_follow(fd);
	int result = next ? next(fd, command, argument) : (int)syscall(SYS_fcntl, fd, command, argument);
	if (command == F_GETFL && result >= 0 && (result & O_ACCMODE) == O_RDONLY)
		return result | deferred_access(fd);
	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? descriptor_note_copy(result, fd) : result;
}

#define CONTROL_HOOK(fcntl)                                                                                  \
	HOOK(int, fcntl, int fd, int command, ...)                                                           \
	{                                                                                                    \
		va_list rest;                                                                                \
		va_start(rest, command);                                                                     \
		void *argument = va_arg(rest, void *);                                                       \
		va_end(rest);                                                                                \
		return control(hook_ready && HAS_NEXT(fcntl) ? NEXT(fcntl) : NULL, fd, command, argument);   \
	}

CONTROL_HOOK(fcntl)
CONTROL_HOOK(fcntl64)
