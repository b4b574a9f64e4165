/* Which system calls the sandbox allows, and what those that it catches do. */
#pragma once

#include <sys/types.h>

/* Returns 0 or -errno. `at_exit` runs in a signal handler, before the process exits. */
int mds_calls_confine(void (*at_exit)(void));
/* The only fork that a confined process is allowed; -errno if it fails. It may signal only that child. */
pid_t mds_calls_fork(void);
