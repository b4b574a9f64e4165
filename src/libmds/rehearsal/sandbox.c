#include "libmds/rehearsal/sandbox.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "libmds/rehearsal/calls.h"
#include "libmds/rehearsal/inherited.h"
#include "libmds/rehearsal/parent.h"
#include "libmds/rehearsal/trace.h"
#include "libmds/rehearsal/trap.h"

/* The interpreter's. They may run a script's functions and finalisers. */
__attribute__((weak)) void PyOS_BeforeFork(void), PyOS_AfterFork_Parent(void), PyOS_AfterFork_Child(void);
#pragma weak mdsfs_preload_rehearse

/* Each page that training rewrites is held twice while its fork lives, and a container that runs out of
 * memory is killed whole. So this much stays free, and the watch comes back before several ranks could have
 * filled the rest. */
#define RESERVE(limit) min_u64((limit) / 8, GIB)
#define BYTES_A_MICROSECOND (16 * KIB)
#define MIN_MICROSECONDS 10000
#define MAX_MICROSECONDS 500000

static bool is_inside;

static uint64_t memory_to_spare(void)
{
	struct cgroup_memory memory = cgroup_memory("");

	return minus_u64(memory.headroom, RESERVE(memory.limit));
}

static void *watch_memory(void *context UNUSED)
{
	for (uint64_t spare; (spare = memory_to_spare());)
		usleep(
		    (useconds_t)clamp_u64(spare / BYTES_A_MICROSECOND, MIN_MICROSECONDS, MAX_MICROSECONDS));
	_exit(ENOMEM);
}

static bool enter(void *spared)
{
	pthread_t watch;

	if (is_inside)
		return mds_trace_prepare() && mds_inherited_watch();
	is_inside = true;
	if (mdsfs_preload_rehearse)
		mdsfs_preload_rehearse(mds_rehearsal_open);
	for (int number = 1; number < NSIG; number++)
		signal(number, number == SIGPIPE ? SIG_IGN : SIG_DFL);
	/* To be the first that the kernel kills. Being cut off takes care of the descriptor. */
	KERNEL(write, open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), (long)"1000", 4);
	/* A crash is an expected way to fail. Where cores go to a program, no limit on their size holds. */
	prctl(PR_SET_DUMPABLE, 0L);
	/* The filter is this thread's and its descendants', so it leaves the watch alone. */
	return mds_inherited_cut_off(spared) && mds_file_prepare() && mds_trace_prepare() &&
	       pthread_create(&watch, NULL, watch_memory, NULL) == 0 && mds_calls_confine() == 0;
}

int mds_sandbox_fork(void *spared, _Atomic int *ending)
{
	pid_t parent = getpid();
	sigset_t all, before;

	if (!PyOS_BeforeFork)
		return -ENOSYS;
	PyOS_BeforeFork();
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	pid_t pid = ending ? mds_parent_fork(ending, memory_to_spare) : mds_calls_fork();
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
		if (getppid() != parent || !enter(spared))
			_exit(ENOSYS);
		KERNEL(rt_sigprocmask, SIG_SETMASK, (long)&(uint64_t){0}, 0, sizeof(uint64_t));
		PyOS_AfterFork_Child();
		return 0;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	PyOS_AfterFork_Parent();
	return pid;
}
