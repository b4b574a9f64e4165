#include "archive/parquet/thrift.h"

#include <string.h>

#include "archive/varint.h"

#define MAX_DEPTH 24
#define LONG_LIST 15 /* in place of a count that follows as a varint */

static void read_fields(struct cursor *c, struct thrift_struct *out, unsigned depth);
static struct thrift_value read_value(struct cursor *c, enum thrift_type type, unsigned depth);

/* A boolean field is all in its header, but a boolean element takes a byte. */
static void skip_element(struct cursor *c, enum thrift_type type, unsigned depth)
{
	read_value(c, type == THRIFT_TRUE || type == THRIFT_FALSE ? THRIFT_I8 : type, depth);
}

static void read_list(struct cursor *c, struct thrift_value *value, unsigned depth)
{
	uint8_t head = cursor_u8(c);
	uint64_t count = head >> 4 == LONG_LIST ? varint_read(c) : head >> 4;

	value->bytes = *c;
	for (uint64_t i = 0; i < count && !c->failed; i++)
		skip_element(c, head & 15, depth);
	value->number = (int64_t)count;
}

static void skip_map(struct cursor *c, unsigned depth)
{
	uint64_t count = varint_read(c);
	uint8_t types = count ? cursor_u8(c) : 0;

	for (uint64_t i = 0; i < count && !c->failed; i++) {
		skip_element(c, types >> 4, depth);
		skip_element(c, types & 15, depth);
	}
}

static struct thrift_value read_value(struct cursor *c, enum thrift_type type, unsigned depth)
{
	struct thrift_value value = {.type = type};

	switch (depth < MAX_DEPTH ? type : THRIFT_ABSENT) {
	case THRIFT_TRUE:
	case THRIFT_FALSE:
		break;
	case THRIFT_I8:
		value.number = cursor_u8(c);
		break;
	case THRIFT_I16:
	case THRIFT_I32:
	case THRIFT_I64:
		value.number = varint_read_signed(c);
		break;
	case THRIFT_DOUBLE:
	case THRIFT_UUID:
		cursor_bytes(c, type == THRIFT_UUID ? 16 : 8);
		break;
	case THRIFT_BINARY:
		value.bytes = cursor_slice(c, varint_read(c));
		break;
	case THRIFT_LIST:
	case THRIFT_SET:
		read_list(c, &value, depth + 1);
		break;
	case THRIFT_MAP:
		skip_map(c, depth + 1);
		break;
	case THRIFT_STRUCT:
		value.bytes = *c;
		read_fields(c, NULL, depth + 1);
		break;
	default:
		cursor_fail(c);
	}
	return value;
}

static void read_fields(struct cursor *c, struct thrift_struct *out, unsigned depth)
{
	uint64_t id = 0;

	for (uint8_t head; (head = cursor_u8(c)) != 0;) {
		id = head >> 4 ? id + (head >> 4) : (uint64_t)varint_read_signed(c);

		struct thrift_value value = read_value(c, head & 15, depth);
		if (out && id < ARRAY_SIZE(out->field))
			out->field[id] = value;
	}
}

bool thrift_read_struct(struct cursor *c, struct thrift_struct *out)
{
	*out = (struct thrift_struct){0};
	read_fields(c, out, 0);
	return !c->failed;
}

bool thrift_open(const struct thrift_value *value, struct thrift_struct *out)
{
	struct cursor fields = value->bytes;

	return thrift_read_struct(&fields, out) && value->type == THRIFT_STRUCT;
}

static void add_header(struct thrift_writer *w, uint8_t id, enum thrift_type type)
{
	if (id == THRIFT_ELEMENT)
		return;
	buffer_add_le(&w->bytes, (unsigned)(id - w->last_id[w->depth]) << 4 | type, 1);
	w->last_id[w->depth] = id;
}

void thrift_add_number(struct thrift_writer *w, uint8_t id, enum thrift_type type, int64_t value)
{
	add_header(w, id, type);
	varint_add_signed(&w->bytes, value);
}

void thrift_add_wide_i32(struct thrift_writer *w, uint8_t id, uint32_t value)
{
	uint64_t zigzag = (uint64_t)value << 1;

	add_header(w, id, THRIFT_I32);
	for (int i = 0; i < 4; i++, zigzag >>= 7)
		buffer_add_le(&w->bytes, zigzag | 0x80, 1);
	buffer_add_le(&w->bytes, zigzag, 1);
}

void thrift_add_text(struct thrift_writer *w, uint8_t id, const char *text)
{
	add_header(w, id, THRIFT_BINARY);
	varint_add(&w->bytes, strlen(text));
	buffer_add_text(&w->bytes, text);
}

void thrift_begin_list(struct thrift_writer *w, uint8_t id, enum thrift_type element, uint64_t count)
{
	add_header(w, id, THRIFT_LIST);
	buffer_add_le(&w->bytes, min_u64(count, LONG_LIST) << 4 | element, 1);
	if (count >= LONG_LIST)
		varint_add(&w->bytes, count);
}

void thrift_begin_struct(struct thrift_writer *w, uint8_t id)
{
	add_header(w, id, THRIFT_STRUCT);
	w->depth++;
}

void thrift_end_struct(struct thrift_writer *w)
{
	buffer_add_le(&w->bytes, 0, 1);
	w->last_id[w->depth] = 0;
	if (w->depth > 0)
		w->depth--;
}
