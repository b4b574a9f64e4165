/* Thrift's compact protocol, in which Parquet's footer and page headers are written. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

enum thrift_type {
	THRIFT_ABSENT,
	THRIFT_TRUE,
	THRIFT_FALSE,
	THRIFT_I8,
	THRIFT_I16,
	THRIFT_I32,
	THRIFT_I64,
	THRIFT_DOUBLE,
	THRIFT_BINARY,
	THRIFT_LIST,
	THRIFT_SET,
	THRIFT_MAP,
	THRIFT_STRUCT,
	THRIFT_UUID,
};

struct thrift_value {
	enum thrift_type type;
	int64_t number;      /* an integer, or how many elements a list has */
	struct cursor bytes; /* a string, a struct's fields or a list's elements */
};

/* Indexed by field id. A field that is absent is zeroed; higher ids are skipped. */
struct thrift_struct {
	struct thrift_value field[16];
};

/* Returns false, with the cursor failed, unless a whole struct was there. */
bool thrift_read_struct(struct cursor *c, struct thrift_struct *out);
/* The same, for a field that must be a struct. */
bool thrift_open(const struct thrift_value *value, struct thrift_struct *out);

/* Zeroed is ready for the fields of one struct, in rising order of id. */
struct thrift_writer {
	struct buffer bytes;
	uint8_t last_id[8];
	unsigned depth;
};

#define THRIFT_ELEMENT 0 /* in place of an id, for an element of a list */

void thrift_add_number(struct thrift_writer *w, uint8_t id, enum thrift_type type, int64_t value);
/* Always takes five bytes, so that it can be overwritten once the value is known. */
void thrift_add_wide_i32(struct thrift_writer *w, uint8_t id, uint32_t value);
void thrift_add_text(struct thrift_writer *w, uint8_t id, const char *text);
void thrift_begin_list(struct thrift_writer *w, uint8_t id, enum thrift_type element, uint64_t count);
void thrift_begin_struct(struct thrift_writer *w, uint8_t id);
/* Ends the outermost struct too, and then the writer is ready for another. */
void thrift_end_struct(struct thrift_writer *w);
