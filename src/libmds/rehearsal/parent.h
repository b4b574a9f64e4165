/* A fork whose end doesn't disturb the script. SIGCHLD would run its handler, and make a call fail with
 * EINTR.
 *
 * The kernel offers that signal first to the thread that forked. So a thread of ours forks, takes the signal,
 * and reaps. While it forks it borrows the caller's stack and thread-local storage, so that the child, and
 * every library's fork handlers, see an ordinary fork by the caller.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* For one thread at a time, with signals blocked. Returns as fork does, or -errno. `ending` later gets the
 * child's exit status, or 0 if that isn't known. `memory_to_spare` needs more stack than the caller may have,
 * so our thread asks it; none is -ENOMEM. */
pid_t mds_parent_fork(_Atomic int *ending, uint64_t (*memory_to_spare)(void));
