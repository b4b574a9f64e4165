/* A forked process that can't change the run, whatever its code does in good faith. For the Python hook
 * alone.
 *
 * It has its own descriptors and memory, and may make only the system calls that calls.c lists. It gets none
 * of its parent's signal handlers, dumps no core, and ends with the thread that forked it.
 *
 * SIGCHLD would run the script's handler, and make a call fail with EINTR. So where the process would exit or
 * crash, it *retires*: it becomes an idle `sleep`, until its parent ends it with the signal turned off.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* As os.fork, for a thread that has Python's lock, but returns -errno: -ENOMEM if memory is short already.
 * The mapping at `spared` stays shared. `ending` lies in that, and is -1 until the child retires: then ENOMEM
 * if memory ran short, ENOSYS if it couldn't be cut off, or 0. A process in the sandbox may call this too,
 * with NULLs, for a child that keeps its pipes, has its reads watched, and exits as usual. */
int mds_sandbox_fork(void *spared, _Atomic int64_t *ending);
/* Kills a child and reaps it. Also with Python's lock, so that no thread sets a handler meanwhile. Returns
 * whether it is gone, as it is if the script has reaped it, or this process is a fork of its parent. */
int mds_sandbox_end(pid_t pid, bool even_if_alive);
