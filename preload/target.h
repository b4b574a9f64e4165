/* Where a path leads: to a node of a mount, or outside, where libc deals with it. All of these keep errno.
 *
 * Most paths are decided by their text, with no system call. One that enters a mount through a symbolic link
 * can't be. Under FUSE the kernel serves it; with no FUSE the kernel says ENOENT, and only then do we follow
 * its links ourselves.
 */
#pragma once

#include <fcntl.h>

#include "preload/hook.h"
#include "preload/mount.h"

struct target {
	bool inside;
	/* If inside: an errno, or 0 and the node. */
	int error;
	bool creatable; /* ENOENT, but only the last name is missing */
	const struct view *view;
	uint32_t node;
	/* If outside, what to give to libc: the caller's path, or an absolute one that avoids our mounts. */
	const char *path;

	int folder, flags;
	bool settled;  /* looking again would find nothing new */
	bool not_link; /* the last name is known not to be a link */
	char buffer[PATH_MAX];
};

/* As for fstatat. Of `flags`, AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH count. `path` may be NULL. */
void target_find(struct target *target, int folder, const char *path, int flags);
/* For a name that may be created. Behind a link to the real folder that a mount hides, that wouldn't fail. */
void target_find_new(struct target *target, int folder, const char *path, int flags);
void target_of_descriptor(struct target *target, int fd);
/* After libc failed on an outside target: follows its links if that may help. True if it has changed. */
bool target_reconsider(struct target *target);
/* Whether to try lstat in place of stat on an outside target. Its ENOENT also says that the last name is no
 * link into a mount, which saves target_reconsider a system call. Call target_expect_hits if that was wasted.
 */
bool target_prefers_lstat(const struct target *target);
void target_expect_hits(void);
/* Call after making or moving a link. */
void target_forget_links(void);
/* After libc succeeded on an outside target, whose stat this is. True if that is the real folder that a mount
 * hides; the target is then the mount's root. */
bool target_uncover(struct target *target, const struct stat *real);
/* Whether a path is one of the kernel's links to a descriptor or a working directory, or goes through one. */
bool target_is_descriptor_link(const char *path);

/* The body of most hooks. Evaluates `ours` if the target is inside and `theirs` if it is outside, and gives
 * the result. `failure` is how that says that errno was set. */
#define TARGET_ROUTE(target, failure, ours, theirs)                                                          \
	({                                                                                                   \
		const int errno_before = errno;                                                              \
		__typeof__(theirs) routed;                                                                   \
                                                                                                             \
		while ((routed = (target)->inside ? (ours) : (theirs)) == (failure) &&                       \
		       target_reconsider(target))                                                            \
			errno = errno_before;                                                                \
		routed;                                                                                      \
	})
