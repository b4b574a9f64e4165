/* Integers in groups of seven bits, least significant first, as in Thrift, Parquet and the side index. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

static inline uint64_t varint_read(struct cursor *c)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_u8(c);

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	cursor_fail(c);
	return 0;
}

/* Signed ones are zigzag-coded: 0, -1, 1, -2 and so on. */
static inline int64_t varint_read_signed(struct cursor *c)
{
	uint64_t value = varint_read(c);

	return (int64_t)((value >> 1) ^ (value & 1 ? UINT64_MAX : 0));
}

static inline void varint_add(struct buffer *b, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		buffer_add_le(b, value | 0x80, 1);
	buffer_add_le(b, value, 1);
}

static inline void varint_add_signed(struct buffer *b, int64_t value)
{
	varint_add(b, ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0));
}
