#include "libmds/rehearsal/sandbox.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "libmds/rehearsal/calls.h"
#include "libmds/rehearsal/inherited.h"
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
#define ONLY_LOOK (WEXITED | WNOHANG | WNOWAIT)

static _Atomic int64_t *ending; /* its low half comes first; NULL in a rehearser */

static void *measure(void *spare)
{
	struct cgroup_memory memory = cgroup_memory("");

	*(uint64_t *)spare = minus_u64(memory.headroom, RESERVE(memory.limit));
	return NULL;
}

/* The process gives up its memory, threads and child, and stays for its parent to end. Not on a confined
 * thread. */
static _Noreturn void retire(int64_t status)
{
	*ending = status;
	prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
	KERNEL(execve, (long)"/bin/sleep", (long)(const char *[]){"sleep", "2000000000", NULL});
	if (status != ENOMEM) /* an image may have no such program; this thread takes no signal */
		pause();
	_exit(0);
}

static void *watch(void *context UNUSED)
{
	for (uint64_t spare; *ending < 0 && (measure(&spare), spare);) {
		uint64_t pause = clamp_u64(spare / BYTES_A_MICROSECOND, MIN_MICROSECONDS, MAX_MICROSECONDS);

		KERNEL(futex, (long)ending, FUTEX_WAIT, UINT32_MAX,
		       (long)&(struct timespec){0, (long)pause * 1000});
	}
	retire(*ending < 0 ? ENOMEM : *ending);
}

static void before_exit(void)
{
	while (ending) {
		*ending = 0;
		KERNEL(futex, (long)ending, FUTEX_WAKE, 1);
		pause();
	}
}

static bool enter(void *spared)
{
	static const uint64_t harmless = 1 << SIGCHLD | 1 << SIGCONT | 1 << SIGURG | 1 << SIGWINCH;
	pthread_t thread;

	if (!ending)
		return mds_trace_prepare() && mds_inherited_watch();
	if (mdsfs_preload_rehearse)
		mdsfs_preload_rehearse(mds_rehearsal_open);
	for (int number = 1; number < NSIG; number++)
		signal(number, number == SIGPIPE                       ? SIG_IGN
		               : number < 64 && harmless >> number & 1 ? SIG_DFL
		                                                       : _exit);
	/* To be the first that the kernel kills. Being cut off takes care of the descriptor. */
	KERNEL(write, open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), (long)"1000", 4);
	/* A crash is an expected way to fail. Where cores go to a program, no limit on their size holds. */
	prctl(PR_SET_DUMPABLE, 0L);
	/* The filter is this thread's and its descendants', so it leaves the watch alone. */
	return mds_inherited_cut_off(spared) && mds_trace_prepare() &&
	       pthread_create(&thread, NULL, watch, NULL) == 0 && mds_calls_confine(before_exit) == 0;
}

int mds_sandbox_fork(void *spared, _Atomic int64_t *own_ending)
{
	pid_t parent = getpid();
	uint64_t spare = !own_ending;
	pthread_t thread;
	sigset_t all, before;

	/* The caller's stack may be too small for that. */
	if (own_ending && pthread_create(&thread, NULL, measure, &spare) == 0)
		pthread_join(thread, NULL);
	if (!PyOS_BeforeFork || !spare)
		return PyOS_BeforeFork ? -ENOMEM : -ENOSYS;
	PyOS_BeforeFork();
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	pid_t pid = mds_calls_fork();
	/* So its own child ends with it, and is reaped where we inherit orphans, as process 1 does. */
	setpgid(pid, pid);
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
		ending = own_ending;
		if (getppid() != parent)
			_exit(0);
		if (!enter(spared))
			ending ? retire(ENOSYS) : _exit(0);
		KERNEL(rt_sigprocmask, SIG_SETMASK, (long)&(uint64_t){0}, 0, sizeof(uint64_t));
		PyOS_AfterFork_Child();
		return 0;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	PyOS_AfterFork_Parent();
	return pid;
}

int mds_sandbox_end(pid_t pid, bool even_if_alive)
{
	siginfo_t ended = {0}, earlier = {0}, scripts_own = {0};
	struct sigaction scripts, quiet;

	if (waitid(P_PID, (id_t)pid, &ended, ONLY_LOOK) < 0)
		return true;
	if (!ended.si_pid && !even_if_alive)
		return false;
	waitid(P_ALL, 0, &earlier, ONLY_LOOK);
	sigtimedwait(&(sigset_t){{1UL << (SIGCHLD - 1)}}, &scripts_own, &(struct timespec){0});
	sigaction(SIGCHLD, NULL, &scripts);
	quiet = scripts;
	quiet.sa_handler = scripts.sa_handler == SIG_IGN ? SIG_IGN : SIG_DFL;
	sigaction(SIGCHLD, &quiet, NULL);
	kill(-pid, SIGKILL);
	while (waitpid(-pid, NULL, 0) > 0 || errno == EINTR)
		continue;
	sigaction(SIGCHLD, &quiet, NULL); /* drops one that is blocked */
	sigaction(SIGCHLD, &scripts, NULL);
	/* The script gets the one that was on its way, or that of a child which has ended meanwhile. */
	if (scripts_own.si_pid || (waitid(P_ALL, 0, &scripts_own, ONLY_LOOK) == 0 && scripts_own.si_pid &&
	                           scripts_own.si_pid != earlier.si_pid))
		KERNEL(rt_sigqueueinfo, KERNEL(gettid, 0), SIGCHLD, (long)&scripts_own);
	return true;
}
