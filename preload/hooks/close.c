/* Closing and copying descriptors, which keeps their table true, and locking them. */
#include <sys/ioctl.h>

#include "preload/descriptor.h"
#include "preload/hooks/hooks.h"
#include "preload/write/sharing.h"

/* Entries go before the descriptor does, since another thread may be given its number at once. */
FORWARD(int, close, (int fd), NEXT_OR_KERNEL(int, close, descriptor_forget(sharing_before_closing(fd))));

HOOK(int, close_range, unsigned first, unsigned last, int flags)
{
	descriptor_forget_range(first, last, flags ? NULL : sharing_before_closing);
	return NEXT(close_range)(first, last, flags);
}

HOOK(void, closefrom, int first)
{
	descriptor_forget_range(first < 0 ? 0 : (unsigned)first, UINT_MAX, sharing_before_closing);
	NEXT(closefrom)(first);
}

FORWARD(int, dup, (int fd), descriptor_note_copy(NEXT(dup)(sample_make_real(fd)), fd));
/* These forget rather than copy: a vfork's child calls them, and has its parent's table. */
FORWARD(int, dup2, (int fd, int copy),
        descriptor_forget(NEXT(dup2)(sample_make_real(fd), fd == copy ? fd : sharing_before_closing(copy))));
FORWARD(int, dup3, (int fd, int copy, int flags),
        descriptor_forget(NEXT(dup3)(sample_make_real(fd), fd == copy ? fd : sharing_before_closing(copy),
                                     flags)));

/* As sharing_lock, for any of fcntl's commands. */
static int lock_range(int fd, int command, struct flock *range)
{
	int at_once = command == F_SETLKW ? F_SETLK : command == F_OFD_SETLKW ? F_OFD_SETLK : command;
	bool asks = command == F_GETLK || command == F_OFD_GETLK;

	if (!range || !(asks || at_once == F_SETLK || at_once == F_OFD_SETLK))
		return SHARING_NOT_OURS;
	struct overlay_lock lock = {fd, at_once, *range};
	int status = sharing_lock(&lock, at_once != command);
	if (status == 0 && asks)
		*range = lock.range;
	return status;
}

HOOK64(int, fcntl, int fd, int command, ...)
{
	void *argument = ARGUMENT_AFTER(command, void *);

	if (command != F_GETFD && command != F_SETFD && command != F_GETFL)
		sample_make_real(fd);
	int result = lock_range(fd, command, argument);
	if (result != SHARING_NOT_OURS)
		return hook_result(result);
	result = NEXT_OR_KERNEL(int, fcntl, fd, command, argument);
	if (command == F_GETFL && result >= 0 && (result & O_ACCMODE) == O_RDONLY &&
	    descriptor_is_uncopied(fd))
		return descriptor_amend_flags(fd, result);
	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? descriptor_note_copy(result, fd) : result;
}

/* A sample's stand-in can't count its unread bytes, and shares its flags with the others. */
HOOK(int, ioctl, int fd, unsigned long request, ...)
{
	void *argument = ARGUMENT_AFTER(request, void *);

	if (request == FIONREAD || request == FIONBIO)
		sample_make_real(fd);
	return NEXT_OR_KERNEL(int, ioctl, fd, request, argument);
}

HOOK(int, flock, int fd, int how)
{
	struct overlay_lock lock = {sample_make_real(fd), OVERLAY_FLOCK, overlay_flock_range(how)};
	int kind = how & ~LOCK_NB;
	int status = kind == LOCK_SH || kind == LOCK_EX || kind == LOCK_UN
	                 ? sharing_lock(&lock, !(how & LOCK_NB))
	                 : SHARING_NOT_OURS;

	return status == SHARING_NOT_OURS ? NEXT(flock)(fd, how) : hook_result(status);
}

/* libc's own goes to its inner fcntl. */
HOOK64(int, lockf, int fd, int command, off_t length)
{
	static const int commands[] = {
	    [F_ULOCK] = F_SETLK, [F_LOCK] = F_SETLKW, [F_TLOCK] = F_SETLK, [F_TEST] = F_GETLK};
	short type = command == F_ULOCK ? F_UNLCK : command == F_TEST ? F_RDLCK : F_WRLCK;
	struct flock range = {type, SEEK_CUR, 0, length, 0};
	int result =
	    (unsigned)command > F_TEST ? hook_fail(EINVAL) : hook_fcntl(fd, commands[command], &range);

	return result == 0 && command == F_TEST && range.l_type != F_UNLCK ? hook_fail(EACCES) : result;
}
