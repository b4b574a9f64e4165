/* Child processes that start clean: no descriptor, blocked signal or ignored signal of ours reaches them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

struct child_plan {
	char **arguments;
	const char *folder; /* to start in, if it still exists; NULL: ours */
	/* Optional changes to its environment, each followed by a NUL: "NAME=value", or "START" to remove the
	 * variables whose names start so. */
	const struct buffer *settings;
	int input, output, errors; /* -1: /dev/null */
	/* It may use our terminal, and outlive us. Otherwise it leads a session of its own, can ask nobody
	 * anything, and dies with the calling thread. */
	bool interactive;
};

/* Returns the child's id, or -errno if the program couldn't be run. */
pid_t child_start(const struct child_plan *plan);
/* Kills a child that isn't interactive, with whatever it started, and collects it. */
void child_end(pid_t child);

/* When child_run gives up on a child, and kills it. */
struct child_limits {
	uint64_t timeout;                            /* nanoseconds */
	bool (*enough)(const struct buffer *output); /* optional */
	const atomic_bool *stop;                     /* optional */
	bool drop_errors;                            /* collect only stdout */
};

#define CHILD_MAX_OUTPUT MIB

/* Runs a child until it exits, and collects its stdout and stderr in place of the plan's; an interactive
 * child's are also shown. Returns its exit status, 128 and more for a signal, -ETIMEDOUT if it reached one of
 * the limits, or -errno if it couldn't be run. */
int child_run(struct child_plan plan, struct child_limits limits, struct buffer *output);
