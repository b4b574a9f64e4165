/* A forked process that can't change the run, whatever its code does in good faith. For the Python hook
 * alone.
 *
 * It has its own descriptors and memory, and may make only the system calls that calls.c lists. It gets none
 * of its parent's signal handlers, dumps no core, and ends with the thread that forked it, or when memory is
 * short.
 */
#pragma once

/* The exit statuses of a process that the sandbox ended. */
enum {
	SANDBOX_SHORT_OF_MEMORY = 75,
	SANDBOX_FAILED = 76
};

/* As os.fork, for a thread that has Python's lock, but returns -errno: -ENOMEM if memory is short already.
 * The mapping at `spared` stays shared. A process in the sandbox may call this too, for a child that keeps
 * its pipes and has its reads watched. */
int mds_sandbox_fork(void *spared);
