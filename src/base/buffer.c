#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

void *buffer_extend(struct buffer *b, size_t size)
{
	if (size >= b->capacity - b->size) {
		b->capacity = max_u64(b->size + size + 1, max_u64(2 * b->capacity, 64));
		b->data = mem_resize(b->data, b->capacity, 1);
	}
	b->size += size;
	b->data[b->size] = '\0';
	return b->data + b->size - size;
}

void buffer_add(struct buffer *b, const void *data, size_t size)
{
	void *end = buffer_extend(b, size);

	if (size)
		memcpy(end, data, size);
}

void buffer_add_text(struct buffer *b, const char *text)
{
	buffer_add(b, text, strlen(text));
}

void buffer_add_be(struct buffer *b, uint64_t value, unsigned size)
{
	uint8_t *bytes = buffer_extend(b, size);

	for (unsigned i = size; i > 0; i--, value >>= 8)
		bytes[i - 1] = (uint8_t)value;
}

void buffer_add_le(struct buffer *b, uint64_t value, unsigned size)
{
	uint8_t *bytes = buffer_extend(b, size);

	for (unsigned i = 0; i < size; i++, value >>= 8)
		bytes[i] = (uint8_t)value;
}

void buffer_printf(struct buffer *b, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(NULL, 0, format, arguments);
	va_end(arguments);
	if (length < 0)
		return;
	va_start(arguments, format);
	vsnprintf(buffer_extend(b, (size_t)length), (size_t)length + 1, format, arguments);
	va_end(arguments);
}

void buffer_cut(struct buffer *b, size_t size)
{
	if (size < b->size) {
		b->size = size;
		b->data[size] = '\0';
	}
}

void buffer_free(struct buffer *b)
{
	free(b->data);
	*b = (struct buffer){0};
}
