/* Which system calls the sandbox allows, and what those that it catches do. */
#pragma once

#include <sys/types.h>

/* Returns 0 or -errno. */
int mds_calls_confine(void);
/* The only fork that a confined process is allowed; -errno if it fails. It may signal only that child. */
pid_t mds_calls_fork(void);
