/* The files in mounts that a rehearsal has met. All need the take's lock. They ask through libc, so that the
 * preload library answers where there is no FUSE. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct file {
	uint64_t key, size;
	char path[];
};

/* The regular file at `path`, or NULL if that isn't in a mount. It lasts until mds_file_forget, or for ever
 * once it is kept or has a stand-in. */
const struct file *mds_file_find(int folder, const char *path);
void mds_file_keep(void);
void mds_file_forget(void);

/* A descriptor for `size` zeros, or -errno. Of open's flags it takes O_CLOEXEC. */
int mds_file_blank(uint64_t size, int flags);
/* A blank of the file's size, for which the kernel keeps a position and locks. It and its duplicates are
 * known to mds_file_behind, which gives NULL for any other descriptor and needs no lock. */
int mds_file_stand_in(const struct file *file, int flags);
const struct file *mds_file_behind(int fd);

/* The real bytes, with no read-ahead. Returns how many, or -errno. */
ssize_t mds_file_read(const struct file *file, void *buffer, size_t length, uint64_t offset);
