/* Catching system calls with seccomp, for good. Those made through libc's syscall() are never caught, which
 * is how a handler makes the real call. A thread that makes a caught call with SIGSYS blocked ends the
 * process.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct call {
	long number, arguments[6];
	uintptr_t stack;
};

/* Returns the call's result or -errno. It runs in a signal handler, on the caller's stack, and may be nested.
 */
typedef long trap_handler(const struct call *call);

/* Adds these calls, of which mmap is caught only for files. One handler serves all. Returns 0 or -errno. */
int mds_trap_calls(const long *numbers, size_t count, trap_handler *handler);
/* These calls fail with `error` from now on. Returns 0 or -errno. */
int mds_trap_refuse(const long *numbers, size_t count, int error);
/* Makes the call as it was. */
long mds_trap_pass(const struct call *call);
/* The stack pointer in a signal handler's third argument. */
uintptr_t mds_trap_stack(const void *context);
