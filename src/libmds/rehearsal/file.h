/* The files in mounts that a rehearsal has met. All need the trace's lock. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

struct file {
	uint64_t key, size;
	char path[];
};

/* Where they are kept: shared, like the trace. Not malloc, which may be what made the call that we handle. */
extern char *mds_file_arena;
#define FILE_ARENA_SIZE (16 << 20)
/* Whether reading it takes nothing from anybody. */
bool mds_file_is_harmless(const struct stat *info);
/* Whether the kernel has this path in a mount. */
bool mds_file_is_mounted(dev_t device, const char *path);

/* A file of a mount, which lasts as long as the process. */
const struct file *mds_file_new(const char *path, const struct stat *info);
/* The same, or NULL unless it is a regular file that the kernel has in a mount. */
const struct file *mds_file_find(int folder, const char *path, const struct stat *info);

/* The next three return a descriptor or -errno, and of open's flags take O_CLOEXEC. This is for zeros. */
int mds_file_blank(uint64_t size, int flags);
/* A blank of the file's size, for which the kernel keeps a position. It and its duplicates are known to
 * mds_file_behind, which gives NULL for any other descriptor. */
int mds_file_watch(const struct file *file, int flags);
/* For the bytes of another small file: of those kept with its extension, the one with the likest path. */
int mds_file_substitute(const struct file *file, int flags);
void mds_file_keep_as_substitute(const struct file *file);
const struct file *mds_file_behind(int fd);

/* The real bytes, with no read-ahead. Returns how many, or -errno. */
ssize_t mds_file_read(const struct file *file, void *buffer, size_t length, uint64_t offset);
