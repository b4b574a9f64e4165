/* The side index: where each file lies in a shard that `mdsfs pack` wrote, so that a mount needn't scan.
 *
 * It is inside the shard, where the format's own readers don't look, and so is copied and replaced with it.
 * It is believed only if its checksum holds, it ends at the offset where it was written, and its stamp is the
 * shard's. Integers are little-endian:
 *
 *   magic
 *   entries: varints for the bytes shared with the last path and the bytes that follow; those bytes; a varint
 *            that is 0 for an empty folder, else the size + 1; for a file, a signed varint for its offset
 *            less the end of the last file
 *   zeros, if the format needs alignment
 *   trailer: 8 bytes each for the count, start, end, stamp, XXH3 of all before it, version, and magic
 */
#pragma once

#include "abi/index.h"
#include "base/buffer.h"
#include "base/cursor.h"

#define SIDE_INDEX_TRAILER_SIZE 56
#define SIDE_INDEX_MAX_SIZE GIB

/* Zeroed is empty. */
struct side_index_writer {
	struct buffer bytes, last_path;
	uint64_t count, last_end;
};

void side_index_add_file(struct side_index_writer *w, const char *path, size_t length, uint64_t offset,
                         uint64_t size);
void side_index_add_folder(struct side_index_writer *w, const char *path, size_t length);
/* Completes `w->bytes`, which belong at `start` in the shard, and are a multiple of `alignment` long. */
void side_index_finish(struct side_index_writer *w, uint64_t start, uint64_t alignment, uint64_t stamp);
void side_index_writer_free(struct side_index_writer *w);

struct side_index_reader {
	uint64_t start, end, left;
	struct cursor entries;

	/* The current entry. */
	char path[INDEX_PATH_SIZE];
	size_t path_length;
	bool is_folder;
	uint64_t offset, size;
};

/* Takes the SIDE_INDEX_TRAILER_SIZE bytes that end at `end` in a shard, and sets `start` and `end`. Returns
 * 0; -ENOENT if they are no trailer; -ESTALE if the shard has changed since; or -EPROTONOSUPPORT. */
int side_index_locate(struct side_index_reader *r, const void *trailer, uint64_t end, uint64_t stamp);
/* Takes the shard's bytes from `start` to `end`, which outlive the reader. Returns 0 or -EBADMSG. */
int side_index_open(struct side_index_reader *r, const void *bytes);
/* Returns 1 with the next entry, 0 after the last, or -EBADMSG. A file lies wholly before `start`. */
int side_index_next(struct side_index_reader *r);
