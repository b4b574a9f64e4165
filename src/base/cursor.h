/* The one way to read untrusted bytes. A read past the end sets `failed`, which stays set, and yields zero or
 * NULL; so a parser reads a whole record and checks once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
	const uint8_t *at;
	size_t left;
	bool failed;
};

static inline struct cursor cursor_make(const void *data, size_t size)
{
	return (struct cursor){.at = data ? data : (const void *)"", .left = size};
}

static inline void cursor_fail(struct cursor *c)
{
	c->failed = true;
	c->left = 0;
}

static inline const uint8_t *cursor_bytes(struct cursor *c, uint64_t size)
{
	const uint8_t *start = c->at;

	if (c->failed || size > c->left) {
		cursor_fail(c);
		return NULL;
	}
	c->at += size;
	c->left -= size;
	return start;
}

/* The next `size` bytes as a cursor of their own. */
static inline struct cursor cursor_slice(struct cursor *c, uint64_t size)
{
	const uint8_t *start = cursor_bytes(c, size);

	return start ? cursor_make(start, size) : (struct cursor){.failed = true};
}

/* An unsigned integer of up to 8 bytes, most significant first. */
static inline uint64_t cursor_be(struct cursor *c, unsigned size)
{
	const uint8_t *bytes = cursor_bytes(c, size);
	uint64_t value = 0;

	for (unsigned i = 0; bytes && i < size; i++)
		value = value << 8 | bytes[i];
	return value;
}

/* An unsigned integer of up to 8 bytes, least significant first. */
static inline uint64_t cursor_le(struct cursor *c, unsigned size)
{
	const uint8_t *bytes = cursor_bytes(c, size);
	uint64_t value = 0;

	for (unsigned i = size; bytes && i > 0; i--)
		value = value << 8 | bytes[i - 1];
	return value;
}

static inline uint8_t cursor_u8(struct cursor *c)
{
	return (uint8_t)cursor_le(c, 1);
}
