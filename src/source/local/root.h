/* Where a plain path leads, found in bounded time although its file system may hang. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/vfs.h>

/* The caller frees both paths. */
struct root {
	char *path;      /* absolute, and without "." or repeated slashes */
	char *real_path; /* with every link followed that could be read, so that --offline finds the same
	                    cache */
	bool remote;     /* not known to be on a local disk */
};

/* Returns 0; or -ETIMEDOUT, with what is known so far; or another -errno if there is no working folder. */
int root_find(struct root *root, const char *address, uint64_t timeout);
bool root_is_local(const struct statfs *system);
