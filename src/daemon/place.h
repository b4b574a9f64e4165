/* A mount's place on this machine: its private folder, the locks in it, and what is mounted at DIR.
 *
 * The daemon's processes hold a lock on the folder itself, so a folder that can be locked is a leftover.
 */
#pragma once

#include "daemon/daemon.h"

/* Files in the folder. */
#define PLACE_HOLDERS                                                                                        \
	"holders"             /* read-locked by each holder; write-locked by a leased daemon that is ending */
#define PLACE_LEASED "leased" /* exists if the daemon ends with its last holder */

/* Returns a descriptor that holds the folder's lock, having cleared what a dead daemon left; or -EALREADY. */
int place_claim(const struct daemon_place *place, struct error *error);
bool place_is_claimed(const struct daemon_place *place);
/* Returns a descriptor of a file in the folder, or -errno. */
int place_open(const struct daemon_place *place, const char *name, int flags);
/* Returns a descriptor that holds PLACE_HOLDERS. */
int place_hold(const struct daemon_place *place, struct error *error);
bool place_has_holders(const struct daemon_place *place);

enum place_mount {
	PLACE_UNMOUNTED, /* or the root of an ordinary file system */
	PLACE_MDSFS,
	PLACE_OTHER_FUSE,
};

enum place_mount place_mounted(const struct daemon_place *place);
/* -EBUSY if files are open, unless `lazily`. */
int place_unmount(const struct daemon_place *place, bool lazily, struct error *error);

/* The log's path: `chosen`, or the default, whose folder it makes. Sets a large log aside as PATH.old. */
char *place_log_path(const struct daemon_place *place, const char *chosen);
