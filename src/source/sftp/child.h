/* Child processes that start clean: no descriptor, blocked signal or ignored signal of ours reaches them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

struct child_plan {
	char **arguments;
	const char *folder;        /* to run in, if it is still there; may be NULL */
	int input, output, errors; /* -1: /dev/null */
	/* It may use our terminal, and outlive us. Otherwise it leads a session of its own, can ask nobody
	 * anything, and dies with the calling thread. */
	bool interactive;
};

/* Returns the child's id, or -errno if the program couldn't be run. */
pid_t child_start(const struct child_plan *plan);
/* Kills a child that isn't interactive, with whatever it started, and collects it. */
void child_end(pid_t child);

/* Runs a child until it exits, reading `input` (or -1), and collects its stderr and stdout; an interactive
 * child's are also shown. Returns its exit status, -ETIMEDOUT after `patience` nanoseconds, or -errno if it
 * couldn't be run. */
int child_run(char **arguments, int input, bool interactive, uint64_t patience, struct buffer *output);
