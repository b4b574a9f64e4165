#include "source/http/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"

#define TIME_LIMIT (60 * SECOND)
#define LONGEST_OUTPUT MIB
#define POLL_MILLISECONDS 10
#define NOT_FOUND 127

static void close_from(int first)
{
	struct rlimit limit = {0};

#ifdef SYS_close_range
	if (syscall(SYS_close_range, first, ~0U, 0) == 0)
		return;
#endif
	getrlimit(RLIMIT_NOFILE, &limit);
	for (int fd = first; (rlim_t)fd < limit.rlim_cur; fd++)
		close(fd);
}

/* In the child of a process with threads, so only calls that are safe in a signal handler. */
static _Noreturn void become(const char *command, const char *folder, int output)
{
	int null = open("/dev/null", O_RDWR);
	sigset_t none;

	setsid();
	dup2(output, STDOUT_FILENO);
	dup2(null, STDIN_FILENO);
	dup2(null, STDERR_FILENO);
	close_from(STDERR_FILENO + 1);
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (chdir(folder) == 0 || chdir("/") == 0)
		execl("/bin/sh", "sh", "-c", command, (char *)NULL);
	_exit(NOT_FOUND);
}

/* Waits a moment for output, and says whether any came. At the pipe's end it stops watching. */
static bool take_output(struct pollfd *pipe, struct buffer *output)
{
	char chunk[4096];

	if (poll(pipe, 1, POLL_MILLISECONDS) <= 0)
		return false;
	ssize_t size = read(pipe->fd, chunk, sizeof(chunk));

	if (size > 0)
		buffer_add(output, chunk, (size_t)size);
	else
		pipe->fd = -1;
	return size > 0;
}

/* The child's end decides, not the pipe's, which an agent that it started may hold open. */
static int await(pid_t child, int fd, const atomic_bool *stop, struct buffer *output, struct error *error)
{
	struct pollfd pipe = {.fd = fd, .events = POLLIN};
	uint64_t deadline = clock_now() + TIME_LIMIT;
	bool ended = false;
	int how = 0;

	while (!*stop && clock_now() < deadline && output->size <= LONGEST_OUTPUT) {
		if (take_output(&pipe, output))
			continue;
		if (!ended)
			ended = waitpid(child, &how, WNOHANG) != 0;
		else if (WIFSIGNALED(how))
			return error_set(error, -EIO, "was killed by signal %d", WTERMSIG(how));
		else if (WEXITSTATUS(how) == NOT_FOUND)
			return error_set(error, -ENOENT, "names a command that can't be found");
		else
			return how ? error_set(error, -EIO, "failed with status %d", WEXITSTATUS(how)) : 0;
	}
	if (!ended) {
		kill(child, SIGKILL);
		kill(-child, SIGKILL);
		waitpid(child, NULL, 0);
	}
	return error_set(error, -EIO,
	                 output->size > LONGEST_OUTPUT ? "printed too much" : "didn't finish in a minute");
}

int process_capture(const char *command, const char *folder, const atomic_bool *stop, struct buffer *output,
                    struct error *error)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(error, -errno, "can't be started: %m");
	AUTO_CLOSE int reading = ends[0];
	pid_t child = fork();

	if (child == 0)
		become(command, folder, ends[1]);
	int status = child < 0 ? error_set(error, -errno, "can't be started: %m") : 0;

	close(ends[1]);
	return status < 0 ? status : await(child, reading, stop, output, error);
}
