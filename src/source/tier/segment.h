/* A segment: pieces of files that one node fetched, then a table of them. Numbers are little-endian.
 *
 *   piece   blocks of SEGMENT_BLOCK bytes (the last may be shorter), each followed by a 64-bit checksum
 *   table   "mdsfsseg", u32 version, u32 count, a checksum of all the pieces;
 *           for each piece u64 window, u32 start, u32 length; a checksum of the table
 *
 * A block's checksum is seeded with its source, its file's path, size and version, and its offset there. So
 * the table only says where to look: whatever is wrong with it, or with a copy of it in memory, bytes pass
 * only for what they are. A piece lies within one SEGMENT_WINDOW of its file, whose hash finds it.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

#define SEGMENT_VERSION 1
#define SEGMENT_BLOCK (16 * KIB)
#define SEGMENT_WINDOW MIB
#define SEGMENT_MAX_SIZE (64 * MIB)
#define SEGMENT_MAX_PIECES 65536

/* One version of one file. */
struct segment_key {
	uint64_t high, low;
};

struct segment_piece {
	uint64_t window;        /* from segment_window */
	uint32_t start, length; /* within that window */
	uint32_t position;      /* in its segment */
};

struct segment_span {
	uint64_t offset, length;
};

/* `dataset` is a hash of the source's identity. */
struct segment_key segment_key(uint64_t dataset, const char *path, uint64_t size, uint64_t version);
/* The hash of the window that holds this offset of the file. */
uint64_t segment_window(struct segment_key key, uint64_t offset);

/* Zeroed is empty. */
struct segment_builder {
	struct buffer data, entries;
	uint32_t pieces;
};

/* Adds as much of a range of the file as lies in its first window, and returns how much that is. */
uint64_t segment_add(struct segment_builder *builder, struct segment_key key, struct segment_span range,
                     const void *data);
/* Moves the whole segment to `out`, leaves the builder empty, and returns the table's size. */
uint64_t segment_finish(struct segment_builder *builder, struct buffer *out);

/* Whether a segment may have these sizes. */
bool segment_sizes_are_valid(uint64_t size, uint64_t table_size);
/* Adds a struct segment_piece for each piece, given the size of the whole segment; or returns -EBADMSG. */
int segment_parse_table(const void *table, uint64_t table_size, uint64_t size, struct buffer *pieces);

/* Whether a whole segment is as it was written. This takes no keys, so it says nothing of whose bytes they
 * are. */
bool segment_is_intact(const struct buffer *segment, uint64_t table_size);

/* What to read of a segment for a range of the file, which lies within `piece`. */
struct segment_span segment_locate(const struct segment_piece *piece, struct segment_span range);
/* Checks what was read there, and copies the range to `out`: 0 or -EBADMSG. */
int segment_extract(const struct segment_piece *piece, struct segment_key key, struct segment_span range,
                    const struct buffer *stored, void *out);
