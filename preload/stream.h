/* Reading a file that needn't all be here: from the cache where it is, and else from the server. Any thread
 * may call, also from a signal handler. */
#pragma once

#include <sys/types.h>

#include "preload/mount.h"

/* Fills `out` with the range, or as much of it as the file has. Returns that length, or -errno; keeps errno.
 */
ssize_t stream_read(const struct view *view, struct extent range, void *out);
