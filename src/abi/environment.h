/* How mdsfs run tells the preload library about mounts: variables that end in a slot number, from 0 with no
 * gaps. Each holds one path as it is, so nothing needs quoting. */
#pragma once

#define PRELOAD_MAX_MOUNTS 32

#define PRELOAD_MOUNT "MDSFS_MOUNT_"       /* DIR: absolute, with no links */
#define PRELOAD_ALIAS "MDSFS_ALIAS_"       /* DIR as it was typed, made absolute; only if that differs */
#define PRELOAD_SOCKET "MDSFS_SOCKET_"     /* the control socket */
#define PRELOAD_SKELETON "MDSFS_SKELETON_" /* where to make the skeleton; only if there is no FUSE mount */

#define PRELOAD_NAME_SIZE 32 /* holds any of these names, with its number */
