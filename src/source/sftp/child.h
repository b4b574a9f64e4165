/* Child processes that start clean: no descriptor, blocked signal or ignored signal of ours reaches them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

struct child_plan {
	char **arguments;
	int input, output, errors; /* -1: /dev/null */
	/* It may use our terminal, and outlive us. Otherwise it leads a session of its own, can ask nobody
	 * anything, and dies with the calling thread. */
	bool interactive;
};

/* Returns the child's id, or -errno if the program couldn't be run. */
pid_t child_start(const struct child_plan *plan);
/* Kills a child that isn't interactive, with whatever it started, and collects it. */
void child_end(pid_t child);

/* Runs a child until it exits, and collects its stderr and stdout; an interactive child's are also shown.
 * Returns its exit status, -ETIMEDOUT after `patience` nanoseconds, or -errno if it
 * couldn't be run. */
int child_run(char **arguments, bool interactive, uint64_t patience, struct buffer *output);
/* The same for one that reads `input`, and is killed as if time had run out once its output is `enough`. */
int child_run_until(char **arguments, int input, uint64_t patience,
                    bool (*enough)(const struct buffer *output), struct buffer *output);
