#include "libmds/rehearsal/calls.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <ucontext.h>
#include <unistd.h>

#include "abi/environment.h"
#include "libmds/rehearsal/reads.h"
#include "libmds/rehearsal/trace.h"
#include "libmds/rehearsal/trap.h"

/* How the address of a mount's socket ends. */
#define CONTROL_NAME "/control"
#define CONTROL_FOLDER_LENGTH 12

/* clang-format off */
/* None of these reaches beyond the process, given the descriptors and the memory that it is left with. */
static const int allowed[] = {
	SYS_futex, SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_lseek, SYS_close, SYS_dup, SYS_dup3,
	SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_sendfile, SYS_memfd_create, SYS_pipe2, SYS_eventfd2,
	SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_readlinkat, SYS_getdents64,
	SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask,
	SYS_brk, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_membarrier, SYS_get_mempolicy,
	SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait,
	SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg, SYS_getsockopt, SYS_setsockopt, SYS_getsockname,
	SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_nanosleep, SYS_clock_nanosleep, SYS_setitimer,
	SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall, SYS_set_robust_list, SYS_rseq, SYS_prctl,
	SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_getpriority,
	SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_getcpu, SYS_getrusage, SYS_times, SYS_sysinfo,
	SYS_uname, SYS_getrandom, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid,
	SYS_getegid, SYS_getgroups, SYS_wait4, SYS_exit,
#ifdef SYS_open
	SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_epoll_create,
	SYS_epoll_wait, SYS_alarm, SYS_pause, SYS_time, SYS_arch_prctl,
#endif
	TRAP_END
};
/* So that a dataset that keeps a log, a cache or a lock still gets to its reads. */
static const int feigned[] = {
	SYS_flock, SYS_fsync, SYS_fdatasync, SYS_msync, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat,
	SYS_fchmod, SYS_fchmodat, SYS_utimensat, SYS_sched_setaffinity, SYS_setpriority,
#ifdef SYS_renameat
	SYS_renameat,
#endif
#ifdef SYS_open
	SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_link, SYS_symlink, SYS_chmod,
#endif
	TRAP_END
};
static const int caught[] = {
	SYS_openat, SYS_mkdirat, SYS_mmap, SYS_fcntl, SYS_ioctl, SYS_socket, SYS_socketpair, SYS_connect, SYS_clone,
	SYS_kill, SYS_tgkill, SYS_prlimit64, SYS_rt_sigaction, SYS_rt_sigprocmask,
	SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2, SYS_munmap, SYS_exit_group,
#ifdef SYS_open
	SYS_open,
#endif
	TRAP_END
};
/* clang-format on */

static bool is_forking;
static pid_t child;
static void (*before_exit)(void);

static long allow_if(bool is_harmless)
{
	return is_harmless ? REHEARSAL_CARRY_ON : -EPERM;
}

static bool is_a_mounts_socket(const struct sockaddr_un *address, size_t size)
{
	size_t tail = 1 + CONTROL_FOLDER_LENGTH + sizeof(CONTROL_NAME);
	const char *end = (const char *)address + size;

	return size >= offsetof(struct sockaddr_un, sun_path) + tail && *(end - tail) == '/' &&
	       memcmp(end - sizeof(CONTROL_NAME), CONTROL_NAME, sizeof(CONTROL_NAME)) == 0;
}

/* With no FUSE, the preload library makes a folder there for each one that is opened. */
static bool is_in_skeleton(const char *path)
{
	for (char **variable = environ; *variable; variable++) {
		const char *value = strchr(*variable, '=');

		if (value && strncmp(*variable, PRELOAD_SKELETON, strlen(PRELOAD_SKELETON)) == 0 &&
		    strncmp(path, value + 1, strlen(value + 1)) == 0)
			return true;
	}
	return false;
}

/* A lock would be kept from the workers, so it only seems to be granted. */
static long control_file(long command, struct flock *lock)
{
	if (command == F_GETLK || command == F_OFD_GETLK)
		lock->l_type = F_UNLCK;
	if ((command >= F_GETLK && command <= F_SETLKW) ||
	    (command >= F_OFD_GETLK && command <= F_OFD_SETLKW))
		return 0;
	return allow_if(command <= F_SETFL || command == F_DUPFD_CLOEXEC || command == F_ADD_SEALS ||
	                command == F_GET_SEALS);
}

/* A caught call or a fault would end a thread that has blocked its signal. */
static long mask_signals(const struct call *call)
{
	uint64_t ours = UINT64_C(1) << (SIGSYS - 1) | UINT64_C(1) << (SIGSEGV - 1);
	long result = mds_trap_pass(call);

	KERNEL(rt_sigprocmask, SIG_UNBLOCK, (long)&ours, 0, sizeof(ours));
	KERNEL(rt_sigprocmask, SIG_BLOCK, 0, (long)&((ucontext_t *)call->context)->uc_sigmask, sizeof(ours));
	return result;
}

/* Those named here may wait, or be made by a thread that has the trace's lock, so they don't take it. */
static long on_call(const struct call *call)
{
	const long *a = call->arguments;
	int type = (int)a[1] & ~(SOCK_CLOEXEC | SOCK_NONBLOCK), first = (int)a[0];

	switch (call->number) {
	case SYS_fcntl:
		return control_file((int)a[1], call->pointers[2]);
	case SYS_ioctl:
		return a[1] == FIOCLEX || a[1] == FIONCLEX || a[1] == FIONBIO || a[1] == FIONREAD ||
		               a[1] == TIOCOUTQ
		           ? REHEARSAL_CARRY_ON
		           : -ENOTTY;
	case SYS_mkdirat:
		return is_in_skeleton(call->pointers[1]) ? REHEARSAL_CARRY_ON : 0;
	case SYS_socket:
		return allow_if(first == AF_UNIX && type == SOCK_SEQPACKET);
	case SYS_socketpair: /* one for datagrams could send to any address */
		return allow_if(type == SOCK_STREAM);
	case SYS_connect:
		return allow_if(is_a_mounts_socket(call->pointers[1], (socklen_t)a[2]));
	case SYS_clone:
		return allow_if(is_forking);
	case SYS_kill:
	case SYS_tgkill:
		return allow_if(first > 0 && (first == getpid() || first == child));
	case SYS_exit_group:
		before_exit();
		return mds_trap_pass(call);
	case SYS_prlimit64:
		return allow_if(first == 0);
	case SYS_rt_sigaction:
		return first == SIGSYS || first == SIGSEGV ? KERNEL(rt_sigaction, first, 0, a[2], a[3])
		                                           : REHEARSAL_CARRY_ON;
	case SYS_rt_sigprocmask:
		return mask_signals(call);
	default:
		if (!mds_trace_lock())
			return REHEARSAL_CARRY_ON;
		long result = mds_reads_handle(call);
		mds_trace_unlock();
		return result;
	}
}

int mds_calls_confine(void (*at_exit)(void))
{
	before_exit = at_exit;
	return mds_trap_install(allowed, caught, feigned, on_call);
}

pid_t mds_calls_fork(void)
{
	is_forking = true;
	pid_t pid = child = fork();
	is_forking = false;
	return pid < 0 ? -errno : pid;
}
