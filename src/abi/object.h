/* How the index's nodes map to what the cache holds, and what the files that hold them are called.
 *
 * An object is a file at the source, a page or a stream. It is cached either whole, as one block as long as
 * itself, or sparse, in blocks of CACHE_BLOCK. A whole one has a file of its own, or lies in a segment with
 * others. Everything here is safe in a signal handler.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "abi/index.h"
#include "base/digits.h"

#define CACHE_BLOCK (64 * KIB)
/* A file at the source above this size is sparse. An INDEX_PAGE is always whole, an INDEX_STREAMED node
 * sparse. */
#define CACHE_WHOLE_MAX (4 * MIB)
/* A whole object up to this size lies in a segment. */
#define CACHE_SAMPLE_MAX MIB
#define CACHE_PATH_SIZE 64
#define CACHE_SEGMENTS "s" /* their folder */

#define CACHE_PIN_OFFSET INT64_MAX

#define OBJECT_MEMFD_PREFIX "mdsfs:"
#define OBJECT_MEMFD_NAME_SIZE 32

/* A range of an object. */
struct extent {
	uint32_t node;
	uint64_t offset, length;
};

/* A member is served from its container, and isn't cached on its own. */
static inline bool object_is_member(const struct index_node *record)
{
	return record->container && !(record->flags & (INDEX_PAGE | INDEX_STREAMED));
}

static inline bool object_is_sparse(const struct index_node *record)
{
	return record->flags & INDEX_STREAMED || (!record->container && record->size > CACHE_WHOLE_MAX);
}

static inline uint64_t object_block_size(const struct index_node *record)
{
	return object_is_sparse(record) ? CACHE_BLOCK : max_u64(record->size, 1);
}

/* What must be cached for a file to be read without the source. */
static inline struct extent object_extent(const struct index *index, uint32_t file)
{
	const struct index_node *record = &index->nodes[file];

	if (object_is_member(record))
		return (struct extent){record->container, record->offset, record->length};
	return (struct extent){file, 0, record->size};
}

/* Where an object's bytes are. */
struct object_place {
	uint64_t copy;   /* 0 for a file of its own; odd for a sparse object's; else a segment's name */
	uint64_t offset; /* of its first byte */
};

static inline bool cache_is_sparse(uint64_t copy)
{
	return copy % 2;
}

static inline bool cache_is_segment(uint64_t copy)
{
	return copy && !cache_is_sparse(copy);
}

/* Call before reading an object that lies at `start` in the cache file `fd`, which is returned. If samples
 * just before it in a segment are in memory, the kernel would see a stream, and read on into those after it.
 */
static inline int cache_before_reading(int fd, uint64_t start)
{
	if (fd >= 0 && start)
		posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	return fd;
}

/* The file that holds an object's bytes, relative to its dataset's cache folder. */
static inline void cache_data_path(struct index_key key, uint64_t copy, char path[CACHE_PATH_SIZE])
{
	if (cache_is_segment(copy)) {
		digits_hex64(stpcpy(path, CACHE_SEGMENTS "/"), copy);
		return;
	}
	index_key_path(key, path);
	if (copy)
		digits_hex64(stpcpy(path + INDEX_KEY_PATH_SIZE - 1, "."), copy);
}

/* Parts of a sparse file are evicted by renaming it to a new copy and punching holes, under F_WRLCK. Whoever
 * hands out or maps a descriptor of it takes F_RDLCK, which lasts as long as that descriptor or any mapping
 * of it, and then checks that the path is still there. It is an open file description's lock on a byte that
 * no file has, so a program's own flock and lockf don't touch it. Never waits; false if it is refused.
 * Where there are no such locks (EINVAL), as in older gVisor, nobody can punch a hole, so readers need none.
 */
static inline bool cache_pin(int fd, short type)
{
	struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = CACHE_PIN_OFFSET, .l_len = 1};

	return fcntl(fd, F_OFD_SETLK, &lock) == 0 || (errno == EINVAL && type == F_RDLCK);
}

/* What a memfd or a folder that stands for a file is called, so that the preload library knows it after an
 * exec: the prefix, then SUPERVISOR:NODE in decimal. */
static inline void object_memfd_name(int32_t supervisor, uint32_t node, char name[OBJECT_MEMFD_NAME_SIZE])
{
	char *end = digits_decimal(stpcpy(name, OBJECT_MEMFD_PREFIX), (uint32_t)supervisor);

	digits_decimal(stpcpy(end, ":"), node);
}
