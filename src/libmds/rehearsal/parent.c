#include "libmds/rehearsal/parent.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "libmds/rehearsal/trap.h"

#if defined(__x86_64__)
#include <asm/prctl.h>
#define GET_STORAGE(pointer) KERNEL(arch_prctl, ARCH_GET_FS, (long)&(pointer))
#define SET_STORAGE(pointer) KERNEL(arch_prctl, ARCH_SET_FS, pointer)
#elif defined(__AARCH64EL__)
#define GET_STORAGE(pointer) __asm__ volatile("mrs %0, tpidr_el0" : "=r"(pointer))
#define SET_STORAGE(pointer) __asm__ volatile("msr tpidr_el0, %0" : : "r"(pointer) : "memory")
#else /* where the child fails to be cut off, and ends */
#define GET_STORAGE(pointer) (void)(pointer)
#define SET_STORAGE(pointer) (void)(pointer)
#endif

#define FRAME_ROOM 4096 /* below which the caller's stack is free, while it waits */

static ucontext_t caller, borrowed, own;
static long callers_storage, own_storage;
static _Atomic int is_lent;
static pid_t forked;

static void fork_as_caller(void)
{
	GET_STORAGE(own_storage);
	SET_STORAGE(callers_storage);
	if ((forked = fork()) == 0)
		setcontext(&caller);
	forked = forked < 0 ? -errno : forked;
	SET_STORAGE(own_storage);
}

static void *be_parent(void *ending)
{
	siginfo_t info;
	sigset_t wanted = {{1UL << (SIGCHLD - 1)}};
	int status = 0;

	while (!is_lent)
		sched_yield();
	swapcontext(&own, &borrowed);
	pid_t child = forked;
	is_lent = false;
	KERNEL(futex, (long)&is_lent, FUTEX_WAKE_PRIVATE, 1);
	/* Another child's signal comes here only while the script blocks it, and is passed on. */
	while (child > 0 && waitpid(child, &status, WNOHANG) == 0)
		if (sigtimedwait(&wanted, &info, &(struct timespec){10, 0}) > 0 && info.si_pid != child &&
		    KERNEL(rt_sigqueueinfo, KERNEL(gettid, 0), SIGCHLD, (long)&info) == 0)
			usleep(10000);
	*(_Atomic int *)ending = WEXITSTATUS(status);
	/* One that came just behind ours was merged with it. */
	if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid)
		KERNEL(rt_sigqueueinfo, KERNEL(gettid, 0), SIGCHLD, (long)&info);
	return NULL;
}

pid_t mds_parent_fork(_Atomic int *ending)
{
	pthread_t parent;

	if ((forked = -pthread_create(&parent, NULL, be_parent, ending)) < 0)
		return forked;
	pthread_detach(parent);
	getcontext(&borrowed);
	borrowed.uc_stack =
	    (stack_t){.ss_sp = (char *)__builtin_frame_address(0) - 2L * FRAME_ROOM, .ss_size = FRAME_ROOM};
	borrowed.uc_link = &own;
	makecontext(&borrowed, fork_as_caller, 0);
	GET_STORAGE(callers_storage);
	getcontext(&caller);
	/* The child goes on from here too, and finds it lent. Until it is back, libc mustn't be called. */
	if (!atomic_exchange(&is_lent, true))
		while (is_lent)
			KERNEL(futex, (long)&is_lent, FUTEX_WAIT_PRIVATE, true);
	return forked;
}
