/* Locks and mappings, of files that others may have open in another way; see overlay/sharing.h. Any thread
 * may call. These keep errno. */
#pragma once

#include "overlay/sharing.h"

/* It is an ordinary file's lock, for libc to take. */
#define SHARING_NOT_OURS 1

/* 0, -errno or SHARING_NOT_OURS. Only with `waits` does it wait. The range may be from any place. */
int sharing_lock(struct overlay_lock *lock, bool waits);
/* Closing any descriptor of a file drops the process's fcntl locks on it, but the kernel doesn't know that
 * the forms of a source's file are one. Returns `fd`. */
int sharing_before_closing(int fd);
/* Call before mapping `fd`: 0, or -errno if the mapping couldn't be kept true. */
int sharing_before_mapping(int fd, int protection, int flags);
