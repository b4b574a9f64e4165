#include "libmds/rehearsal/parent.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/rseq.h>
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
#define RSEQ_SIGNATURE 0x53053053
#elif defined(__AARCH64EL__)
#define GET_STORAGE(pointer) __asm__ volatile("mrs %0, tpidr_el0" : "=r"(pointer))
#define SET_STORAGE(pointer) __asm__ volatile("msr tpidr_el0, %0" : : "r"(pointer) : "memory")
#define RSEQ_SIGNATURE 0xd428bc00
#else /* where the child fails to be cut off, and ends */
#define GET_STORAGE(pointer) (void)(pointer)
#define SET_STORAGE(pointer) (void)(pointer)
#define RSEQ_SIGNATURE 0
#endif

#define FRAME_ROOM 4096 /* below which the caller's stack is free, while it waits */

/* Since 2.35, glibc asks the kernel to keep a thread's processor number here in its storage. */
extern const ptrdiff_t rseq_offset __asm__("__rseq_offset") __attribute__((weak));
extern const unsigned rseq_size __asm__("__rseq_size") __attribute__((weak));

static uint64_t (*spare_memory)(void);
static ucontext_t caller, borrowed, own;
static long callers_storage, own_storage;
static _Atomic int is_lent;
static pid_t forked;

static void fork_as_caller(void)
{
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

	GET_STORAGE(own_storage);
	/* A child would inherit that request, and crash once libc had freed this thread's storage there. */
	if (&rseq_size)
		KERNEL(rseq, own_storage + rseq_offset, (long)max_u64(rseq_size, sizeof(struct rseq)),
		       RSEQ_FLAG_UNREGISTER, RSEQ_SIGNATURE);
	while (!is_lent)
		sched_yield();
	forked = -ENOMEM;
	if (spare_memory())
		swapcontext(&own, &borrowed);
	pid_t child = forked;
	is_lent = false;
	KERNEL(futex, (long)&is_lent, FUTEX_WAKE_PRIVATE, 1);
	/* No signal comes if the script ignores it, or in gVisor. Another child's comes here only while the
	 * script blocks it, and is passed on. */
	while (child > 0 && waitpid(child, &status, WNOHANG) == 0)
		if (sigtimedwait(&wanted, &info, &(struct timespec){.tv_nsec = 100000000}) > 0 &&
		    info.si_pid != child &&
		    KERNEL(rt_sigqueueinfo, KERNEL(gettid, 0), SIGCHLD, (long)&info) == 0)
			usleep(10000);
	*(_Atomic int *)ending = WEXITSTATUS(status);
	/* One that came just behind ours was merged with it. */
	if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid)
		KERNEL(rt_sigqueueinfo, KERNEL(gettid, 0), SIGCHLD, (long)&info);
	return NULL;
}

pid_t mds_parent_fork(_Atomic int *ending, uint64_t (*memory_to_spare)(void))
{
	pthread_t parent;

	spare_memory = memory_to_spare;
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
