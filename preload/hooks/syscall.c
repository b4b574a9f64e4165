/* libc's syscall(), through which libuv, Rust and gnulib make the calls that an older libc has no function
 * for. With no FUSE, those that name a file go to the hook of the same name. */
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "preload/hooks/hooks.h"
#include "preload/rehearsal.h"

#ifdef SYS_fork
#define IS_FORK(number) ((number) == SYS_fork)
#else
#define IS_FORK(number) false
#endif
#define MAX_ERRNO 4095
#define FIRST_OF_IO_URING 425 /* on every architecture; clone3 comes later */
#define TAKE_ARGUMENTS(last)                                                                                 \
	va_list rest;                                                                                        \
	va_start(rest, last);                                                                                \
	long a = va_arg(rest, long), b = va_arg(rest, long), c = va_arg(rest, long), d = va_arg(rest, long), \
	     e = va_arg(rest, long), f = va_arg(rest, long);                                                 \
	va_end(rest)

/* Another library's function of one of these names may itself be a call of syscall(). */
static THREAD_LOCAL bool routing;

#define ROUTE(name, call)                                                                                    \
	case SYS_##name:                                                                                     \
		return call

/* Fails with ENOSYS for any other call, as do the hooks whose function this libc lacks. */
static long route(long number, long a, long b, long c, long d, long e, long f)
{
	switch (number) {
#ifdef SYS_open
		ROUTE(open, hook_openat(AT_FDCWD, (char *)a, (int)b, (mode_t)c));
		ROUTE(stat, hook_fstatat(AT_FDCWD, (char *)a, (void *)b, 0));
		ROUTE(lstat, hook_fstatat(AT_FDCWD, (char *)a, (void *)b, AT_SYMLINK_NOFOLLOW));
		ROUTE(access, access((char *)a, (int)b));
#endif
		ROUTE(openat, hook_openat((int)a, (char *)b, (int)c, (mode_t)d));
		ROUTE(statx, statx((int)a, (char *)b, (int)c, (unsigned)d, (void *)e));
		ROUTE(newfstatat, hook_fstatat((int)a, (char *)b, (void *)c, (int)d));
		ROUTE(fstat, hook_fstatat((int)a, "", (void *)b, AT_EMPTY_PATH));
		ROUTE(faccessat, faccessat((int)a, (char *)b, (int)c, 0));
		ROUTE(readlinkat, readlinkat((int)a, (char *)b, (char *)c, (size_t)d));
		ROUTE(getdents64, hook_getdents64((int)a, (void *)b, (size_t)c));
		ROUTE(renameat2, renameat2((int)a, (char *)b, (int)c, (char *)d, (unsigned)e));
		ROUTE(read, hook_read((int)a, (void *)b, (size_t)c));
		ROUTE(pread64, pread((int)a, (void *)b, (size_t)c, d));
		ROUTE(preadv, preadv((int)a, (void *)b, (int)c, d));
		ROUTE(lseek, hook_lseek((int)a, b, (int)c));
		ROUTE(sendfile, sendfile((int)a, (int)b, (void *)c, (size_t)d));
		ROUTE(copy_file_range,
		      copy_file_range((int)a, (void *)b, (int)c, (void *)d, (size_t)e, (unsigned)f));
	}
	return hook_fail(ENOSYS);
}

HOOK(long, syscall, long number, ...)
{
	TAKE_ARGUMENTS(number);

	/* Wherever a call may have a descriptor; and the calls that can reach any. */
	for (int i = 0; number != SYS_futex && i < 3; i++)
		sample_make_real((int)(long[]){a, b, e}[i]);
	if (number == SYS_io_setup || number == FIRST_OF_IO_URING)
		sample_forgo();
	if (number == SYS_clone || number == SYS_execve || number == SYS_execveat || IS_FORK(number))
		hook_before_child();
	if (number == SYS_sendmsg || number == SYS_sendmmsg || number == SYS_io_submit ||
	    number >= FIRST_OF_IO_URING)
		sample_make_all_real();
	if (hook_ready && mounts.any_without_fuse && !routing && !rehearsal_is_on()) {
		const int errno_before = errno;

		routing = true;
		long result = route(number, a, b, c, d, e, f);
		routing = false;
		if (result != -1 || errno != ENOSYS)
			return result;
		errno = errno_before;
	}
	return kernel_call(number, a, b, c, d, e, f);
}

/* Without libc where we can, for an allocator that is starting up, which dlsym would call again. */
long kernel_call(long number, ...)
{
	TAKE_ARGUMENTS(number);
#if defined(__x86_64__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
	long result = number;

	__asm__ volatile("syscall"
	                 : "+a"(result)
	                 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
	                 : "rcx", "r11", "memory");
#elif defined(__aarch64__)
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
	                 x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
	                 x5 __asm__("x5") = f;

	__asm__ volatile("svc 0"
	                 : "+r"(x0)
	                 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
	                 : "memory");
	long result = x0;
#else
	long result = NEXT(syscall)(number, a, b, c, d, e, f);

	result = result == -1 ? -errno : result;
#endif
	return result < 0 && result >= -MAX_ERRNO ? hook_fail((int)-result) : result;
}
