/* A process that cleans up after this one, however it ends: by returning, by Ctrl-C, or by SIGKILL. */
#pragma once

#include <sys/types.h>

struct janitor {
	void (*clean)(void *context);
	void *context;
	pid_t process; /* -1 if none could be started; then only janitor_finish cleans */
	int lifeline;
};

/* Forks, so call it while there is one thread. `clean` sees memory as it is now. */
struct janitor janitor_start(void (*clean)(void *context), void *context);
/* Cleans now. Of several, finish the latest first. Takes a zeroed one. */
void janitor_finish(const struct janitor *janitor);
