/* LMDB's B+tree, read by byte range and without a lock, which liblmdb can't do. For files written on 64-bit
 * little-endian machines. */
#pragma once

#include "archive/reader.h"

/* The newer of the two meta pages. */
struct lmdb_meta {
	uint64_t page_size, last_page, transaction;
	/* Of the main database: */
	uint64_t flags, depth, entries, root;
};

int lmdb_read_meta(struct reader *reader, struct lmdb_meta *meta, struct error *error);

struct lmdb_record {
	struct cursor key;
	uint64_t offset, size; /* of the value, in the file */
	const uint8_t *value;  /* NULL if it has pages of its own, which weren't read */
};

/* Gets the records of one leaf, in order of key; leaves come in the file's order. It must not use the reader.
 * A result other than 0 ends the walk. */
typedef int lmdb_visitor(void *context, const struct lmdb_record *records, size_t count);

/* Fails unless it finds as many records as the meta page promises. */
int lmdb_walk(struct reader *reader, const struct lmdb_meta *meta, lmdb_visitor *visit, void *context,
              struct error *error);
