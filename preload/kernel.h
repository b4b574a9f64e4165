/* The library's own system calls, which must not pass through its hooks. They return -1 and set errno. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(sizeof(long) == 8, "the hooks take struct stat64 and struct stat to be the same");

static inline int kernel_open(int folder, const char *path, int flags, mode_t mode)
{
	return (int)syscall(SYS_openat, folder, path, flags, mode);
}

static inline int kernel_close(int fd)
{
	return (int)syscall(SYS_close, fd);
}

static inline int kernel_stat(int folder, const char *path, struct stat *out, int flags)
{
	return (int)syscall(SYS_newfstatat, folder, path, out, flags);
}

static inline int kernel_fstat(int fd, struct stat *out)
{
	return (int)syscall(SYS_fstat, fd, out);
}

static inline ssize_t kernel_readlink(int folder, const char *path, char *text, size_t size)
{
	return syscall(SYS_readlinkat, folder, path, text, size);
}
