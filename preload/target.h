/* Where a path leads: to a node of a mount, or outside, where libc deals with it. All of these keep errno.
 *
 * Most paths are decided by their text, with no system call. One that enters a mount through a symbolic link
 * can't be. Under FUSE the kernel serves it; with no FUSE the kernel says ENOENT, and only then do we follow
 * its links ourselves.
 *
 * A file or link in the changes folder is an ordinary one, so it counts as outside, at its real path.
 */
#pragma once

#include "preload/mount.h"

struct target {
	bool inside;
	/* If inside: an errno, or 0 and the node. */
	int error;
	bool creatable; /* ENOENT, but only the last name is missing */
	const struct view *view;
	uint32_t node; /* INDEX_NONE for what the source doesn't have */
	bool changed;  /* the mount has changes, and `entry`, whose path is in the buffer, says more */
	struct overlay_entry entry;
	/* If outside, what to give to libc: the caller's path, or an absolute one that avoids our mounts. */
	const char *path;

	const char *given;
	int folder, flags;
	bool keeps_entry;
	bool exposed;  /* it is outside as a copy, which may go again */
	bool settled;  /* looking again would find nothing new */
	bool not_link; /* the last name is known not to be a link */
	char buffer[PATH_MAX];
};

/* As for fstatat. Of `flags`, AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH count. `path` may be NULL. With
 * `keeps_entry`, a changed file is inside too. `creates` is for a name that may be created: behind a link to
 * the real folder that a mount hides, that wouldn't fail. */
void target_locate(struct target *target, int folder, const char *path, int flags, bool keeps_entry,
                   bool creates);
#define target_find(target, folder, path, flags) target_locate(target, folder, path, flags, false, false)
#define target_find_entry(target, folder, path, flags, creates)                                              \
	target_locate(target, folder, path, flags, true, creates)
#define target_find_for_open(target, folder, path, flags)                                                    \
	target_find_entry(target, folder, path,                                                              \
	                  (flags)&O_NOFOLLOW || ((flags)&O_CREAT && (flags)&O_EXCL) ? AT_SYMLINK_NOFOLLOW    \
	                                                                            : 0,                     \
	                  (flags)&O_CREAT)
#define target_of_descriptor(target, fd) target_find(target, (fd) < 0 ? -1 : (fd), "", AT_EMPTY_PATH)
/* Makes an inside target one from target_find_entry, as things are now. */
void target_find_again(struct target *target);
/* After libc failed on an outside target: follows its links if that may help. True if it has changed. */
bool target_reconsider(struct target *target);
/* The kernel's stat of an outside target, with errno. While names are often missing it starts with lstat,
 * whose ENOENT also says that the last name is no link, which saves target_reconsider a system call. */
int target_stat_outside(struct target *target, struct stat *out);
/* True if that lstat is due, and says ENOENT. */
bool target_is_missing(struct target *target);
/* Call after making or moving a link. */
void target_forget_links(void);
/* After libc succeeded on an outside target, whose stat this is. True if that is the real folder that a mount
 * hides; the target is then the mount's root. */
bool target_uncover(struct target *target, const struct stat *real);
/* Both of those beforehand, for a call that can be made only once, or that wouldn't fail. */
void target_settle(struct target *target);
/* Whether a path is one of the kernel's links to a descriptor or a working directory, or goes through one. */
bool target_is_descriptor_link(const char *path);

/* Whether a target that has an entry is left to FUSE; preload/write/change.h says why. */
bool target_is_for_kernel(const struct target *target);
/* Of an inside target: S_IFREG and so on, or 0 if it is missing. */
#define target_type(target)                                                                                  \
	((target)->changed ? (target)->entry.type : view_type((target)->view, (target)->node))
/* Of an inside target. 0, or its -errno. */
int target_stat(const struct target *target, struct stat *out);
/* These put an absolute path into an inside target's buffer, in place of its entry's, and return 0 or -errno:
 * the one that the program knows, or the one that the kernel does. With no FUSE that is a stand-in, made if
 * need be. */
int target_name(struct target *target);
int target_kernel_path(struct target *target);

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
