#include "run/witness.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"

#define LAST_SIGNAL 64
/* A batch system signals a job's processes one after another. */
#define SIGNAL_TIMEOUT (50 * MILLISECOND)

static uint64_t bit(int number)
{
	return number <= LAST_SIGNAL ? PROCESS_SIGNAL(number) : 0;
}

void witness_start(struct witness *witness)
{
	char *arguments[] = {"cat", NULL}, *no_variables[] = {NULL};
	posix_spawn_file_actions_t actions;
	int ends[2];

	witness->pid = 0;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
	if (posix_spawnp(&witness->pid, arguments[0], &actions, NULL, arguments, no_variables) != 0) {
		witness->pid = 0;
		close(ends[1]);
	}
	witness->input = ends[1];
	posix_spawn_file_actions_destroy(&actions);
	close(ends[0]);
}

void witness_stop(struct witness *witness)
{
	if (!witness->pid)
		return;
	/* If it has been reaped already, its number may be another's. */
	if (waitpid(witness->pid, NULL, WNOHANG) == 0 && kill(witness->pid, SIGKILL) == 0)
		waitpid(witness->pid, NULL, 0);
	close(witness->input);
	witness->pid = 0;
}

static uint64_t pending(const struct witness *witness)
{
	struct process_status status;

	return process_status(witness->pid, &status) == 0 ? status.pending : 0;
}

/* Nobody else can clear a process's pending signals, so a new witness takes over. It starts before the old
 * one ends, which leaves no moment unwatched. */
static void collect(struct witness *witness)
{
	struct witness old = *witness;

	if (!pending(witness))
		return;
	witness_start(witness);
	witness->seen |= pending(&old);
	witness_stop(&old);
}

void witness_catch_up(const struct witness *witness)
{
	uint64_t signals = pending(witness);

	for (int number = 1; number <= LAST_SIGNAL; number++)
		if (signals & bit(number))
			kill(getpid(), number);
}

bool witness_saw(struct witness *witness, int number)
{
	collect(witness);
	if (witness->pid && !(witness->seen & bit(number))) {
		clock_sleep(SIGNAL_TIMEOUT);
		collect(witness);
	}
	bool saw = witness->seen & bit(number);
	witness->seen &= ~bit(number);
	return saw;
}

void witness_forget_old(struct witness *witness)
{
	witness->seen = 0;
	collect(witness);
}
