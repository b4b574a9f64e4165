/* The library's own system calls, which must not pass through its hooks. They return -1 and set errno. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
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

static inline ssize_t kernel_pread(int fd, void *out, size_t size, uint64_t offset)
{
	return syscall(SYS_pread64, fd, out, size, offset);
}

static inline off_t kernel_seek(int fd, off_t offset, int whence)
{
	return syscall(SYS_lseek, fd, offset, whence);
}

/* NOLINTBEGIN(performance-no-int-to-ptr): syscall returns addresses as numbers */
static inline void *kernel_map(void *address, size_t length, int protection, int flags, int fd,
                               uint64_t offset)
{
	return (void *)syscall(SYS_mmap, address, length, (long)protection, (long)flags, (long)fd, offset);
}

static inline void *kernel_remap(void *address, size_t length, size_t new_length, int flags,
                                 void *new_address)
{
	return (void *)syscall(SYS_mremap, address, length, new_length, (long)flags, new_address);
}
/* NOLINTEND(performance-no-int-to-ptr) */

static inline int kernel_unmap(void *address, size_t length)
{
	return (int)syscall(SYS_munmap, address, length);
}

static inline int kernel_protect(void *address, size_t length, int protection)
{
	return (int)syscall(SYS_mprotect, address, length, (long)protection);
}

static inline void kernel_mask_signals(int how, const sigset_t *set, sigset_t *old)
{
	syscall(SYS_rt_sigprocmask, how, set, old, (size_t)(NSIG / 8));
}

/* These two touch an aligned word without changing it, and raise no signal if they can't. */
static inline bool kernel_can_read(void *word)
{
	return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, 0) >= 0 || errno != EFAULT;
}

static inline bool kernel_can_write(void *word)
{
	int nobody = 0;

	return syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
	               FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
}
