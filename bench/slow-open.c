/* For LD_PRELOAD in an SFTP server: a disk that takes 5 ms to find each file. */
#undef _FILE_OFFSET_BITS /* which would rename open */
#include <fcntl.h>
#include <stdarg.h>

#include "base/clock.h"

int open(const char *path, int flags, ...)
{
	va_list arguments;

	va_start(arguments, flags);
	mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	clock_sleep(5 * MILLISECOND);
	return openat(AT_FDCWD, path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
