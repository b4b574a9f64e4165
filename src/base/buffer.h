/* Bytes that grow: text, a packet, or an array of records. Zeroed is empty. Once anything was added, a NUL
 * follows the last byte. */
#pragma once

#include "base/macros.h"

struct buffer {
	char *data;
	size_t size, capacity;
};

/* Adds `size` bytes for the caller to fill, and returns them. Earlier pointers into the buffer go stale. */
void *buffer_extend(struct buffer *b, size_t size);
void buffer_add(struct buffer *b, const void *data, size_t size);
void buffer_add_text(struct buffer *b, const char *text);
/* An integer of `size` bytes, up to 8. */
void buffer_add_be(struct buffer *b, uint64_t value, unsigned size);
void buffer_add_le(struct buffer *b, uint64_t value, unsigned size);
void buffer_printf(struct buffer *b, const char *format, ...) PRINTF_LIKE(2, 3);
/* Shortens to `size` bytes, keeping the memory. */
void buffer_cut(struct buffer *b, size_t size);
/* Leaves the buffer empty and usable. */
void buffer_free(struct buffer *b);

#define AUTO_BUFFER __attribute__((cleanup(buffer_free)))
