#include "run/job.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/mem.h"
#include "run/witness.h"

#define STATUS_NOT_EXECUTABLE 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNAL 128

static int report_failure(const char *name, int cause)
{
	if (cause == ENOENT)
		log_line("%s: command not found; check its name, and PATH", name);
	else
		log_line("%s: can't run it: %s; check that it is an executable file", name, strerror(cause));
	return cause == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
}

int job_check(const char *name)
{
	const char *folders = getenv("PATH");
	struct stat info;

	if (strchr(name, '/'))
		return access(name, X_OK) == 0 ? 0 : report_failure(name, errno);
	while (folders) {
		size_t length = strcspn(folders, ":");
		AUTO_FREE char *path = mem_printf("%.*s%s%s", (int)length, folders, length ? "/" : "", name);

		if (stat(path, &info) == 0)
			return 0;
		if (!folders[length])
			return report_failure(name, ENOENT);
		folders += length + 1;
	}
	return 0;
}

static void exit_on_signal(int number)
{
	_exit(STATUS_SIGNAL + number);
}

void job_obey_signals_as_init(void)
{
	if (getpid() != 1)
		return;
	signal(SIGTERM, exit_on_signal);
	signal(SIGINT, exit_on_signal);
}

/* All but those that stop and continue a job, and those that report our own faults. */
static sigset_t signals_to_take(void)
{
	static const int left[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGSEGV,
	                           SIGBUS,  SIGFPE,  SIGILL,  SIGTRAP, SIGSYS};
	sigset_t signals;

	sigfillset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(left); i++)
		sigdelset(&signals, left[i]);
	return signals;
}

/* A terminal signals its whole foreground group, so the command has had that one. But when it hangs up, it
 * tells only the session's leader. */
static bool is_from_terminal(const siginfo_t *info)
{
	if (info->si_signo == SIGHUP && getsid(0) == getpid())
		return false;
	return info->si_code == SI_KERNEL && info->si_signo != SIGALRM;
}

static bool command_had_it(const siginfo_t *info, pid_t child, struct witness *witness)
{
	return (witness_saw(witness, info->si_signo) || is_from_terminal(info)) &&
	       getpgid(child) == getpgrp();
}

/* As process 1 we inherit every orphan, and must reap those too. */
static bool reap(pid_t child, int *wait_status)
{
	bool ended = false;
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		if (pid == child) {
			*wait_status = status;
			ended = true;
		}
	}
	return ended;
}

static void relay_signals(const sigset_t *signals, pid_t child, struct witness *witness, int *wait_status)
{
	siginfo_t info;

	while (!reap(child, wait_status)) {
		int number = sigtimedwait(signals, &info, &(struct timespec){.tv_sec = 1});

		if (number < 0)
			witness_forget_old(witness);
		else if (number != SIGCHLD && !command_had_it(&info, child, witness))
			kill(child, number);
	}
}

int job_run(char **command, int *wait_status, struct error *error)
{
	sigset_t signals = signals_to_take(), old_mask;
	struct sigaction old_action;
	struct witness witness = {0};
	pid_t launcher = getpid();

	sigprocmask(SIG_BLOCK, &signals, &old_mask);
	/* If SIGCHLD came to us ignored, the command's status would be thrown away. */
	sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &old_action);
	witness_start(&witness);
	fflush(NULL);
	pid_t child = fork();
	if (child < 0) {
		int cause = errno;

		witness_stop(&witness);
		return error_set(error, -cause, "can't start %s: %s", command[0], strerror(cause));
	}
	if (child == 0) {
		/* Its data goes with us, and a script that went on might take that for an empty dataset. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (getppid() != launcher)
			_exit(STATUS_SIGNAL + SIGKILL);
		witness_catch_up(&witness);
		sigaction(SIGCHLD, &old_action, NULL);
		sigprocmask(SIG_SETMASK, &old_mask, NULL);
		execvp(command[0], command);
		_exit(report_failure(command[0], errno));
	}
	relay_signals(&signals, child, &witness, wait_status);
	witness_stop(&witness);
	return 0;
}

int job_pass_on_status(int wait_status)
{
	sigset_t only;

	if (!WIFSIGNALED(wait_status))
		return WEXITSTATUS(wait_status);
	int number = WTERMSIG(wait_status);
	/* A shell ends a loop only if its child really died of SIGINT. Our core would replace the command's.
	 */
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	prctl(PR_SET_DUMPABLE, 0);
	signal(number, SIG_DFL);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	kill(getpid(), number);
	return STATUS_SIGNAL + number;
}
