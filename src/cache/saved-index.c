/* The indexes that are saved beside a dataset's objects. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/proc.h"
#include "cache/entry.h"
#include "cache/writing.h"

#define PIECE (16 * MIB)

static void index_name_for(uint64_t settings, const char *suffix, char name[CACHE_PATH_SIZE])
{
	snprintf(name, CACHE_PATH_SIZE, "index-%016" PRIx64 "%s", settings, suffix);
}

int cache_open_index(struct cache *cache, uint64_t settings)
{
	char name[CACHE_PATH_SIZE];

	index_name_for(settings, "", name);
	int fd = openat(cache_folder(cache), name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

static int copy_index(int fd, const struct index *index, _Atomic uint64_t *copied)
{
	int status = ftruncate(fd, 0) < 0 ? -errno : 0;

	for (uint64_t at = 0; status == 0 && at < index->mapped; at += PIECE) {
		size_t size = min_u64(PIECE, index->mapped - at);

		status = file_write_at(fd, (const char *)index->header + at, size, at);
		if (copied)
			*copied += size;
	}
	return status;
}

static int write_index(struct cache *cache, const struct index *index, int index_fd, const char *name,
                       _Atomic uint64_t *copied)
{
	char temporary[CACHE_PATH_SIZE];

	if (linkat(AT_FDCWD, PROC_LINK(index_fd), cache_folder(cache), name, AT_SYMLINK_FOLLOW) == 0)
		return 0;
	/* One name for all writers, so that crashes leave one leftover; the lock says whether it is in use.
	 */
	index_name_for(index->header->settings, ".tmp", temporary);
	AUTO_CLOSE int fd =
	    openat(cache_folder(cache), temporary, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	struct stat opened, named;
	if (fd < 0)
		return -errno;
	if (flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &opened) < 0 ||
	    fstatat(cache_folder(cache), temporary, &named, 0) < 0 || opened.st_ino != named.st_ino)
		return -EEXIST;
	int status = copy_index(fd, index, copied);
	if (status == 0 && renameat(cache_folder(cache), temporary, cache_folder(cache), name) < 0)
		status = -errno;
	if (status < 0)
		unlinkat(cache_folder(cache), temporary, 0);
	return status;
}

int cache_save_index(struct cache *cache, const struct index *index, int fd, _Atomic uint64_t *copied)
{
	uint64_t cost = cache_file_cost(cache, index->mapped);
	char name[CACHE_PATH_SIZE];

	if (!cache_is_writable(cache))
		return -ENOSPC;
	index_name_for(index->header->settings, "", name);
	/* The old one goes first: a full cache has no space for both. */
	cache_note_freed(cache, entry_unlink(cache_folder(cache), name));
	int status = cache_begin_write(cache, cost, NULL);
	return status < 0 ? status
	                  : cache_end_write(cache, cost, write_index(cache, index, fd, name, copied));
}
