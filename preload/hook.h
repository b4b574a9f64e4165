/* Standing in for a function of libc, and reaching the one that we hide.
 *
 * The library is a guest in other people's processes. It has no threads or output, and keeps no descriptor
 * that it can't do without (connection.h). Only lazy mappings need a signal handler (mapping.h) and a lock
 * (lock.h). It allocates only where libc's function would. A call that succeeds leaves errno alone. So each
 * hook is as safe after fork, or in a signal handler, as the function that it replaces.
 *
 * libc has many names for each call: with "64", with "at", for _FORTIFY_SOURCE, and older ones. The most
 * general is a HOOK, and each of the others is a FORWARD to that.
 */
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "base/macros.h"

/* Keeps a function's path buffers out of its caller's frame, for threads with small stacks. */
#define OWN_FRAME __attribute__((noinline))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

struct hook {
	const char *name, *version;
	void *_Atomic next;
};

/* The linker gathers those that NEXT uses. */
#define HOOK_RECORD static struct hook __attribute__((section("mdsfs_hooks"), aligned(8), unused))
/* Exports hook_OF as NAME. The C names keep it apart from what libc's headers say of NAME: inline bodies,
 * redirections, and promises that a pointer isn't NULL. */
#define EXPORT_AS(name, of)                                                                                  \
	extern __typeof__(hook_##of) export_##name __asm__(#name)                                            \
	    __attribute__((alias("hook_" #of), visibility("default")))

/* Starts the definition of hook_NAME, which is exported as NAME. */
#define HOOK(type, name, ...)                                                                                \
	HOOK_RECORD hidden_##name = {#name, NULL, NULL};                                                     \
	type hook_##name(__VA_ARGS__);                                                                       \
	EXPORT_AS(name, name);                                                                               \
	type hook_##name(__VA_ARGS__)
/* The same, and as NAME64. */
#define HOOK64(type, name, ...)                                                                              \
	type hook_##name(__VA_ARGS__);                                                                       \
	EXPORT_AS(name##64, name);                                                                           \
	HOOK(type, name, __VA_ARGS__)

/* A whole hook, which gives the value of `call`. */
#define FORWARD_BY(start, type, name, parameters, call)                                                      \
	start(type, name, HOOK_LIST parameters)                                                              \
	{                                                                                                    \
		return call;                                                                                 \
	}                                                                                                    \
	struct hook
#define HOOK_LIST(...) __VA_ARGS__
#define FORWARD(...) FORWARD_BY(HOOK, __VA_ARGS__)
#define FORWARD64(...) FORWARD_BY(HOOK64, __VA_ARGS__)

/* The function that hook_NAME hides. If this libc has none, one that fails with ENOSYS. */
#define NEXT(name) ((__typeof__(&hook_##name))hook_next(&hidden_##name))
/* The same for one that has been revised: before glibc 2.36, dlsym gives a function's oldest version. */
#define NEXT_SINCE(version, name)                                                                            \
	({                                                                                                   \
		HOOK_RECORD revised = {#name, "GLIBC_" version, NULL};                                       \
		(__typeof__(&hook_##name))hook_next(&revised);                                               \
	})
/* Calls the hidden function, or the system call of that name until the library's constructor has run. An
 * allocator that is starting up may call us before that, and dlsym may call the allocator. */
#define NEXT_OR_KERNEL(type, name, ...)                                                                      \
	(hook_ready ? NEXT(name)(__VA_ARGS__) : KERNEL(type, name, __VA_ARGS__))

/* The optional argument that follows `last`. */
#define ARGUMENT_AFTER(last, type)                                                                           \
	({                                                                                                   \
		va_list rest;                                                                                \
		va_start(rest, last);                                                                        \
		type given = va_arg(rest, type);                                                             \
		va_end(rest);                                                                                \
		given;                                                                                       \
	})

extern bool hook_ready;
extern pid_t hook_process;  /* getpid(), with no system call */
extern unsigned hook_forks; /* differs from that of any process whose memory this one has a copy of */

void *hook_next(struct hook *hook);
/* For the start, because dlsym takes a lock that a fork or a signal may find held. */
void hook_look_up_all(void);
/* False in the child of a vfork, which must not record its own state in its parent's memory. */
#define hook_owns_memory() (getpid() == hook_process)

static inline int hook_fail(int cause)
{
	errno = cause;
	return -1;
}

#define hook_fail_pointer(cause) (hook_fail(cause), NULL)
#define hook_fail_mapping(cause) (hook_fail(cause), MAP_FAILED)

/* From our convention, a result or -errno, to libc's. */
static inline int hook_result(int status)
{
	return status < 0 ? hook_fail(-status) : status;
}

static inline void hook_restore_errno(const int *saved)
{
	errno = *saved;
}

/* Puts errno back at the end of the scope. */
#define KEEP_ERRNO __attribute__((cleanup(hook_restore_errno), unused)) const int kept_errno = errno
