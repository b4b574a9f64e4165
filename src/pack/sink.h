/* A file that is written from start to end through one buffer, which samples are read straight into.
 * A failed write is remembered and later ones do nothing, so that a writer checks once. */
#pragma once

#include "pack/walk.h"

struct sink {
	int fd;
	int status;      /* of the first write that failed */
	uint64_t offset; /* of the next byte */
	char *data;      /* the last `buffered` bytes, not yet written */
	size_t buffered;
	uint64_t on_its_way; /* the disk was asked to take all before this offset */
};

/* Creates the file, which must not exist. The sink needs freeing either way. */
int sink_open(struct sink *s, const char *path);
void sink_add(struct sink *s, const void *data, size_t size);
void sink_add_zeros(struct sink *s, size_t size);
/* Adds the whole file, showing each piece to `observe` unless that is NULL. Fails only if reading does. */
int sink_add_file(struct sink *s, const struct walk_file *file,
                  void (*observe)(void *context, const void *data, size_t size), void *context,
                  struct error *error);
/* Replaces bytes that were added earlier. */
void sink_patch(struct sink *s, uint64_t offset, const void *data, size_t size);
/* Has the disk start on what is in the file before `end`, so that little is left for sink_finish. */
void sink_hasten(struct sink *s, uint64_t end);
/* Returns 0 once everything is on the disk, or the first failure. */
int sink_finish(struct sink *s);
void sink_free(struct sink *s);
