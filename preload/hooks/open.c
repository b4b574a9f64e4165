/* Opening files, as descriptors and as streams. */
#include <stdio.h>

#include "preload/hooks/hooks.h"
#include "preload/write/change.h"
#include "preload/write/sharing.h"
#include "preload/write/swap.h"

#define TAKES_MODE(flags) ((flags)&O_CREAT || ((flags)&O_TMPFILE) == O_TMPFILE)
#define MODE_AFTER(flags) (TAKES_MODE(flags) ? ARGUMENT_AFTER(flags, mode_t) : 0)
#define CALLER __builtin_return_address(0)
#define OPEN(...) open_for(CALLER, __VA_ARGS__)

static int open_for(const void *caller, int folder, const char *path, int flags, mode_t mode);

FORWARD64(int, openat, (int folder, const char *path, int flags, ...),
          OPEN(folder, path, flags, MODE_AFTER(flags)));

static int open_for(const void *caller, int folder, const char *path, int flags, mode_t mode)
{
	struct target target;

	sample_note_opener(caller);
	target_find_for_open(&target, folder, path, flags);
	return TARGET_ROUTE(
	    &target, -1, hook_result(change_open(&target, flags, mode)),
	    descriptor_note_foreign(NEXT_OR_KERNEL(int, openat, folder, target.path, flags, mode)));
}

FORWARD64(int, open, (const char *path, int flags, ...), OPEN(AT_FDCWD, path, flags, MODE_AFTER(flags)));
FORWARD64(int, creat, (const char *path, mode_t mode), hook_open(path, O_CREAT | O_WRONLY | O_TRUNC, mode));
/* What _FORTIFY_SOURCE compiles a call with no mode into. libc's reports that one is needed. */
FORWARD(int, __openat_2, (int folder, const char *path, int flags),
        TAKES_MODE(flags) ? NEXT(__openat_2)(folder, path, flags) : OPEN(folder, path, flags, 0));
FORWARD(int, __open_2, (const char *path, int flags),
        TAKES_MODE(flags) ? NEXT(__open_2)(path, flags) : OPEN(AT_FDCWD, path, flags, 0));
EXPORT_AS(__openat64_2, __openat_2);
EXPORT_AS(__open64_2, __open_2);

/* open's flags for fopen's mode, or -EINVAL. */
static int stream_flags(const char *mode)
{
	if (mode[0] != 'r' && mode[0] != 'w' && mode[0] != 'a')
		return -EINVAL;
	int flags = mode[0] == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (mode[0] == 'a' ? O_APPEND : O_TRUNC);
	for (const char *at = mode + 1; *at && *at != ','; at++) {
		flags = *at == '+' ? (flags & ~O_ACCMODE) | O_RDWR : flags;
		flags |= *at == 'e' ? O_CLOEXEC : *at == 'x' ? O_EXCL : 0;
	}
	return flags;
}

/* Returns -1 with errno set. */
static int open_for_stream(struct target *target, int flags)
{
	int fd = hook_result(flags < 0 ? flags : change_open(target, flags, DEFFILEMODE));

	if (fd >= 0 && (flags & (O_ACCMODE | O_APPEND)) == (O_WRONLY | O_APPEND))
		kernel_seek(fd, 0, SEEK_END);
	return fd;
}

static FILE *open_stream(struct target *target, const char *mode)
{
	int fd = open_for_stream(target, stream_flags(mode));
	FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);

	if (fd >= 0 && !stream)
		hook_close(fd);
	return stream;
}

/* -1 for a stream in memory, or none. */
static int stream_descriptor(FILE *stream)
{
	KEEP_ERRNO;

	return stream ? fileno_unlocked(stream) : -1;
}

static FILE *note_foreign_stream(FILE *stream)
{
	descriptor_note_foreign(stream_descriptor(stream));
	return stream;
}

HOOK64(FILE *, fopen, const char *path, const char *mode)
{
	struct target target;

	sample_note_opener(CALLER);
	target_find_for_open(&target, AT_FDCWD, path, stream_flags(mode));
	return TARGET_ROUTE(&target, NULL, open_stream(&target, mode),
	                    note_foreign_stream(NEXT(fopen)(target.path, mode)));
}

/* A failed freopen closes the stream, so there is only one try. */
HOOK64(FILE *, freopen, const char *path, const char *mode, FILE *stream)
{
	struct target target;

	sample_note_opener(NULL); /* libc opens the descriptor again, so it must be real */
	if (path)
		target_find_for_open(&target, AT_FDCWD, path, stream_flags(mode));
	else
		target_of_descriptor(&target, stream_descriptor(stream));
	target_settle(&target);
	descriptor_forget(sharing_before_closing(stream_descriptor(stream)));
	if (!target.inside)
		return note_foreign_stream(NEXT(freopen)(path ? target.path : NULL, mode, stream));
	int flags = stream_flags(mode), fd = open_for_stream(&target, flags);
	if (fd < 0 || (descriptor_is_uncopied(fd) && !swap_for_write(fd, UINT64_MAX))) {
		KEEP_ERRNO;

		hook_close(fd);
		return NEXT(freopen)("", "r", stream);
	}
	/* The file exists by now, so the mode's "x" would fail. */
	stream = NEXT(freopen)(PROC_LINK(fd), !(flags & O_EXCL) ? mode : flags & O_RDWR ? "w+" : "w", stream);
	/* The stream opened the file afresh, and only our descriptor pins it. */
	if (stream)
		dup3(fd, stream_descriptor(stream), flags & O_CLOEXEC);
	hook_close(fd);
	return stream;
}

/* libc would find that a stand-in isn't open for writing. */
HOOK(FILE *, fdopen, int fd, const char *mode)
{
	const int no_writes = 8; /* glibc's _IO_NO_WRITES */

	/* A stream that may be mapped seeks through a table of its own, which stdio.c can't reach. */
	if (mode && strchr(mode, 'm'))
		sample_make_real(fd);
	if (!mode || stream_flags(mode) < 0 || !(stream_flags(mode) & O_ACCMODE) ||
	    !descriptor_is_uncopied(fd))
		return NEXT(fdopen)(fd, mode);
	if (mode[0] == 'a')
		return swap_for_write(fd, UINT64_MAX) ? NEXT(fdopen)(fd, mode) : NULL;
	FILE *stream = NEXT(fdopen)(fd, "r");
	if (stream)
		stream->_flags &= ~no_writes;
	return stream;
}

HOOK(int, fclose, FILE *stream)
{
	descriptor_forget(sharing_before_closing(stream_descriptor(stream)));
	return NEXT(fclose)(stream);
}
