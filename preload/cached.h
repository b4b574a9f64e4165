/* Taking a file's bytes straight from the cache, with no round trip. Any thread may call, also from a signal
 * handler. Failure only means that the server must be asked, and these don't keep errno.
 *
 * Ranges here are of files, members included. The server may evict what was found at any moment, so nothing
 * counts until it has been checked after the read, or pinned before it.
 */
#pragma once

#include "preload/mount.h"

struct cached {
	const struct view *view;
	struct extent range;
	uint64_t copy, start; /* its object's struct object_place */
};

/* Finds the longest verified part of `within` that includes the byte at `offset`. */
bool cached_find(struct cached *found, const struct view *view, struct extent within, uint64_t offset);
/* Finds all of a small file. For a member that a zip stores as it is, that is a range of the zip, which
 * cached_unzip then turns into the contents, in place, if their CRC is right. */
bool cached_find_small(struct cached *found, const struct view *view, uint32_t node);
bool cached_unzip(const struct index_node *member, char *bytes);

bool cached_read(const struct cached *part, void *out);
/* The same, given its cache file. */
bool cached_read_from(const struct cached *part, int fd, void *out);
/* A sealed memfd of it, or -1. It is open for writing, and before Linux 6.7 even a read-only shared mapping
 * fails on such a one. */
int cached_copy(const struct cached *part);
/* The steps of that. Writing past `ulimit -f` would kill the program. */
bool cached_may_copy(uint64_t size);
int cached_memfd(int32_t supervisor, uint32_t node, uint64_t size);
bool cached_seal(int memfd);
/* Its cache file, or -1. With `pin`, nothing is evicted from that while it is open or mapped. */
int cached_open(const struct cached *part, bool pin);
/* The same, by a descriptor of the dataset's cache folder that the process keeps, and that `folder` gets. Its
 * position stays at this, unless a seek that no hook saw has moved a stand-in. */
#define CACHED_FOLDER_POSITION ((off_t)1 << 30)
int cached_open_by_folder(const struct cached *part, int *folder);

/* Tells the server of a read that it didn't see. */
void cached_note_read(const struct view *view, struct extent range);
