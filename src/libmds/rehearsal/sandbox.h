/* A forked process that can't change the run, whatever its code does in good faith. For the Python hook
 * alone.
 *
 * It has its own descriptors and memory, and may make only the system calls that calls.c lists. It gets none
 * of its parent's signal handlers, dumps no core, and ends with its parent. Its exit status is ENOMEM if
 * memory has run short, and ENOSYS if it couldn't be cut off.
 */
#pragma once

/* As os.fork, for a thread that has Python's lock, but returns -errno: -ENOMEM if memory is short already.
 * The mapping at `spared` stays shared. `ending` is parent.h's. A process in the sandbox may call this too,
 * with none, for a child that keeps its pipes and has its reads watched. */
int mds_sandbox_fork(void *spared, _Atomic int *ending);
