/* How the supervisor tells a server that is stuck from one that is only slow.
 *
 * Time is counted in the ticks that the supervisor itself lives through, so none passes while the whole job
 * is suspended; and of a tick in which the server could run, only the processor time that it got.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/clock.h"

#define WATCHDOG_TICK SECOND
/* Bounds on how long a server may leave a ping unanswered. Between them, --timeout decides. */
#define WATCHDOG_MIN_LIMIT (5 * SECOND)
#define WATCHDOG_MAX_LIMIT (30 * SECOND)

/* Zeroed but for `server`, at its start. */
struct watchdog {
	pid_t server;
	bool asked;      /* and not answered yet */
	uint64_t silent; /* for how long, since it was asked or last answered */
	unsigned stopped_ticks;
	uint64_t cpu_time, sleeps; /* at the last tick */
};

enum watchdog_verdict {
	WATCHDOG_WELL,
	WATCHDOG_PING, /* ask it now */
	WATCHDOG_STOPPED,
	WATCHDOG_STUCK,
	WATCHDOG_DYING, /* but a thread is held in the kernel */
};

enum watchdog_verdict watchdog_tick(struct watchdog *dog, uint64_t limit);
void watchdog_answered(struct watchdog *dog);

/* Whether a server that was sent SIGKILL has run its last instruction: each thread has ended, or waits in a
 * system call that it will never return from. */
bool watchdog_is_harmless(pid_t server);
