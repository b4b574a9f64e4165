/* Which node a descriptor stands for. Any thread may call, and all of these keep errno.
 *
 * The descriptors that we hand out are real: a cache file, a memfd, or a stand-in in the skeleton. Our table
 * of them is only a cache of what /proc/self/fd says, so it is always safe to forget an entry, and one that
 * was inherited, or sent over a socket, is recognised all the same. A descriptor that the kernel opened
 * through FUSE needs no help, and counts as foreign. A sample's stand-in (sample.h) can't be recognised, so
 * its entry is forgotten only as it is closed.
 */
#pragma once

#include "preload/mount.h"

#define DESCRIPTOR_WRITES "w"
#define DESCRIPTOR_CARRIED_FLAGS (O_APPEND | O_NONBLOCK | O_SYNC | O_NOATIME | O_PATH)
#define DESCRIPTOR_WRITE_ONLY O_DIRECTORY /* as the kernel keeps that for a file's stand-in */

/* Each of these takes a failed call's -1, and returns `fd`. */
int descriptor_note(int fd, const struct view *view, uint32_t node);
/* Of a file. The name of one that `writes` ends with DESCRIPTOR_WRITES. Takes no -1. */
int descriptor_note_stand_in(int fd, const struct view *view, uint32_t node, bool writes);
int descriptor_note_foreign(int fd);
int descriptor_note_copy(int fd, int original);
int descriptor_forget(int fd);
/* Each goes through `before` first, unless that is NULL. */
void descriptor_forget_range(unsigned first, unsigned last, int (*before)(int fd));
/* In the child, all are inherited. */
void descriptor_note_fork(void);

/* Sets `node` and returns its view, or returns NULL for a foreign descriptor. `real` is what the kernel's
 * fstat says of it, or NULL if the caller hasn't asked. */
const struct view *descriptor_find(int fd, struct stat *real, uint32_t *node);
/* The same, with no system call after a descriptor's first time. */
const struct view *descriptor_find_once(int fd, uint32_t *node);
/* The same for a file's stand-in, after the kernel has refused to read or map it. */
const struct view *descriptor_find_stand_in(int fd, uint32_t *node);
/* The same for a folder that a path is relative to, with no system call. */
const struct view *descriptor_find_folder(int fd, uint32_t *node);

/* Whether it stands for a file that is open for writing. */
bool descriptor_is_uncopied(int fd);
#define descriptor_is_write_only(fd) (descriptor_may_write(fd) && fcntl(fd, F_GETFL) & DESCRIPTOR_WRITE_ONLY)

/* These go by the table alone, with no system call. */
const struct view *descriptor_peek(int fd, uint32_t *node);
/* As descriptor_is_uncopied. */
bool descriptor_may_write(int fd);
/* What the kernel's F_GETFL would be for the file itself. */
int descriptor_amend_flags(int fd, int flags);
/* Whether it had to be recognised or came by a fork, and so may be another process's open file too. */
bool descriptor_may_be_inherited(int fd);
/* The next of a mount's descriptors after this one, or -1. */
int descriptor_next(int fd, const struct view *view, uint32_t *node);

/* Whether the kernel's path is that of a node's cache file or memfd. */
bool descriptor_path_is_of(const char *path, const struct view *view, uint32_t node);

/* readlink, with a NUL, that gives the dataset's path in place of a cache file's or a stand-in's. Returns the
 * length, or -errno. */
int descriptor_read_link(const char *link, char text[PATH_MAX]);
