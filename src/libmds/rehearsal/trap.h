/* Catching page faults, and system calls with seccomp, for good. Only calls through mds_trap_pass escape. */
#pragma once

#include <errno.h>
#include <stdint.h>
#include <sys/syscall.h>

#include "abi/rehearsal.h"
#include "base/macros.h"

struct call {
	long number; /* or TRAP_FAULT, with what mds_mapping_fill takes; if that fails, the process ends */
	union {
		long arguments[6];
		void *pointers[6];
	};
	uintptr_t stack;
	void *context; /* the signal handler's */
};

/* Returns the call's result, -errno, or REHEARSAL_CARRY_ON to have it made as it is. It runs in a signal
 * handler, on the caller's stack, and may be nested. The caller may be malloc, so it must not allocate, nor
 * use this library's thread-local storage, which does.
 */
typedef long trap_handler(const struct call *call);

/* Each list of system calls ends with TRAP_END. Any other call fails with ENOSYS, on which libraries try an
 * older way. The start of a thread and a mapping of no file are never `caught`. Those `feigned` do nothing,
 * and seem to succeed. Returns 0 or -errno. */
int mds_trap_install(const int *allowed, const int *caught, const int *feigned, trap_handler *handler);
/* Makes the call, past libc and the preload library. Returns its result or -errno. */
long mds_trap_pass(const struct call *call);

#define TRAP_END (-1)
#define TRAP_FAULT (-2)
#define KERNEL(name, ...) mds_trap_pass(&(struct call){.number = SYS_##name, .arguments = {__VA_ARGS__}})
