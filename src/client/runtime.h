/* A mount's runtime folder, which holds its socket and its locks. For commands and the daemon, not for
 * guests.
 *
 * The daemon's processes hold a lock on the folder itself, so a folder that can be locked is a leftover,
 * unless it was deleted under a daemon that still answers at its spare address.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "client/client.h"

/* Read-locked by each holder; write-locked by a transient daemon that is ending. */
#define RUNTIME_HOLDERS "holders"
/* Exists if the daemon ends with its last holder. */
#define RUNTIME_TRANSIENT "leased"

/* These follow from DIR alone. */
struct runtime {
	char mount_point[PATH_MAX]; /* absolute, with no links, whether or not it exists */
	/* Private to the user; removed, with all in it, when the mount ends. */
	char folder[CONTROL_PATH_SIZE - 28];
	char socket_path[CONTROL_PATH_SIZE];
};

/* DIR may be missing, or a dead mount. */
int runtime_locate(const char *mount_point, struct runtime *runtime, struct error *error);
/* The same for a path that is absolute and has no links. Never touches DIR, which may hang. */
int runtime_of(const char *mount_point, struct runtime *runtime, struct error *error);
/* Fails if `path` is in a mount whose daemon is suspended, where even a look at it would wait. */
int runtime_check_awake(const char *path, struct error *error);
/* That, and then client_find; but also for a path that is served with no FUSE, and so has no xattrs out here.
 */
int runtime_find_mount(struct client *client, const char *path, struct error *error);
/* Makes the folder again, empty, if it was deleted and that can be done safely. */
void runtime_restore(const struct runtime *runtime);

/* Returns a descriptor that holds the folder's lock, having cleared what a dead daemon left; or -EALREADY. */
int runtime_claim(const struct runtime *runtime, struct error *error);
bool runtime_is_claimed(const struct runtime *runtime);
/* Returns a descriptor of a file in the folder, or -errno. */
int runtime_open(const struct runtime *runtime, const char *name, int flags);
/* Returns a descriptor that holds RUNTIME_HOLDERS. */
int runtime_hold(const struct runtime *runtime, struct error *error);
bool runtime_has_holders(const struct runtime *runtime);
