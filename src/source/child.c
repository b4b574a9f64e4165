#include "source/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"

#define CLOSE_RANGE_ON_EXEC 4

static bool is_replaced(const char *variable, const struct buffer *settings)
{
	for (size_t at = 0; at < settings->size; at += strlen(settings->data + at) + 1) {
		const char *setting = settings->data + at;
		size_t length = strcspn(setting, "=");

		if (!strncmp(variable, setting, length + (setting[length] == '=')))
			return true;
	}
	return false;
}

/* The caller frees the array, which points into `settings`. */
static char **environment_for(const struct child_plan *plan, struct buffer *settings)
{
	/* BatchMode doesn't reach the ssh of a jump host, which would otherwise open a dialog. */
	static const char never_ask[] = "SSH_ASKPASS\0SSH_ASKPASS_REQUIRE=never";
	struct buffer variables = {0};

	if (!plan->interactive)
		buffer_add(settings, never_ask, sizeof(never_ask));
	if (plan->settings)
		buffer_add(settings, plan->settings->data, plan->settings->size);
	for (char **variable = environ; *variable; variable++)
		if (!is_replaced(*variable, settings))
			buffer_add(&variables, variable, sizeof(*variable));
	for (size_t at = 0; at < settings->size; at += strlen(settings->data + at) + 1)
		if (strchr(settings->data + at, '='))
			buffer_add(&variables, &(char *){settings->data + at}, sizeof(char *));
	buffer_add(&variables, &(char *){NULL}, sizeof(char *));
	return (char **)variables.data;
}

static void reset_signals(void)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static int arrange_descriptors(const struct child_plan *plan)
{
	int wanted[] = {plan->input, plan->output, plan->errors};

	/* Moved out of the way first, in case one of them is itself 0, 1 or 2. */
	for (int i = 0; i < 3; i++)
		wanted[i] =
		    fcntl(wanted[i] >= 0 ? wanted[i] : open("/dev/null", O_RDWR | O_CLOEXEC), F_DUPFD, 3);
	for (int i = 0; i < 3; i++)
		if (wanted[i] < 0 || dup2(wanted[i], i) < 0)
			return -1;
	if (syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_ON_EXEC) < 0)
		for (int fd = (int)min_u64(sysconf(_SC_OPEN_MAX), 65536); fd > 2; fd--)
			fcntl(fd, F_SETFD, FD_CLOEXEC);
	return 0;
}

/* Between fork and exec, so only system calls. Returns only on failure, with errno set. */
static void become(const struct child_plan *plan, char **environment, pid_t parent)
{
	if (!plan->interactive &&
	    (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
		return;
	if (arrange_descriptors(plan) < 0 || (plan->folder && chdir(plan->folder) < 0 && chdir("/") < 0))
		return;
	reset_signals();
	execvpe(plan->arguments[0], plan->arguments, environment);
}

static int collect(pid_t child)
{
	int status = 0;

	while (waitpid(child, &status, 0) < 0 && errno == EINTR)
		continue;
	return status;
}

pid_t child_start(const struct child_plan *plan)
{
	AUTO_BUFFER struct buffer settings = {0};
	AUTO_FREE char **environment = environment_for(plan, &settings);
	pid_t parent = getpid();
	int report[2], failure = 0;

	if (pipe2(report, O_CLOEXEC) < 0)
		return -errno;
	pid_t child = fork();

	if (child == 0) {
		become(plan, environment, parent);
		failure = errno;
		file_write(report[1], &failure, sizeof(failure));
		_exit(127);
	}
	failure = child < 0 ? errno : 0;
	close(report[1]);
	while (child > 0 && read(report[0], &failure, sizeof(failure)) < 0 && errno == EINTR)
		continue;
	close(report[0]);
	if (failure && child > 0)
		collect(child);
	return failure ? -failure : child;
}

void child_end(pid_t child)
{
	kill(-child, SIGKILL);
	collect(child);
}

static bool has_exited(pid_t child)
{
	siginfo_t info = {0};

	return waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid == child;
}

/* The pipe may outlast the child, in something that it left running. Returns false at a limit. */
static bool follow_output(pid_t child, int fd, bool show, const struct child_limits *limits,
                          struct buffer *output)
{
	struct pollfd readable = {.fd = fd, .events = POLLIN};
	char text[4096];

	for (uint64_t start = clock_now(); clock_now() - start < limits->timeout;) {
		if ((limits->stop && *limits->stop) || (limits->enough && limits->enough(output)))
			break;
		bool exited = has_exited(child);
		int ready = poll(&readable, 1, exited ? 0 : readable.fd < 0 ? 1 : 50);
		ssize_t got = ready > 0 ? read(fd, text, sizeof(text)) : 0;

		if (got > 0 && show)
			file_write(STDERR_FILENO, text, got);
		if (got > 0 && output->size < CHILD_MAX_OUTPUT)
			buffer_add(output, text, got);
		if (got <= 0 && exited)
			return true;
		if (got <= 0 && ready > 0)
			readable.fd = -1;
	}
	return false;
}

int child_run(struct child_plan plan, struct child_limits limits, struct buffer *output)
{
	int ends[2];

	buffer_add_text(output, "");
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	AUTO_CLOSE int ours = ends[0];

	plan.output = ends[1];
	plan.errors = limits.drop_errors ? -1 : ends[1];
	pid_t child = child_start(&plan);

	close(ends[1]);
	if (child < 0)
		return child;
	if (!follow_output(child, ours, plan.interactive && isatty(STDERR_FILENO), &limits, output)) {
		kill(child, SIGKILL);
		child_end(child);
		return -ETIMEDOUT;
	}
	int status = collect(child);

	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
