#include "base/utf8.h"

#include <string.h>

bool utf8_take(struct cursor *c, uint32_t *out)
{
	static const uint32_t lowest[] = {0, 0x80, 0x800, 0x10000};
	uint32_t code = *out = cursor_u8(c);

	if (code < 0x80)
		return true;
	if (code < 0xc0 || code >= 0xf8)
		return false;

	unsigned following = 1U + (code >= 0xe0) + (code >= 0xf0);
	code &= 0x3fU >> following;
	for (unsigned i = 0; i < following; i++) {
		uint8_t byte = cursor_u8(c);

		if ((byte & 0xc0) != 0x80)
			return false;
		code = code << 6 | (byte & 0x3f);
	}
	*out = code;
	return code >= lowest[following] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
}

size_t utf8_decode(const char *text, uint32_t *code)
{
	struct cursor c = cursor_make(text, strnlen(text, 4));

	return utf8_take(&c, code) ? (size_t)((const char *)c.at - text) : 0;
}

size_t utf8_prefix(const char *text, size_t length)
{
	struct cursor c = cursor_make(text, length);
	size_t good = 0;
	uint32_t code;

	while (c.left > 0 && utf8_take(&c, &code))
		good = length - c.left;
	return good;
}

void utf8_add(struct buffer *out, uint32_t code)
{
	static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
	unsigned more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	buffer_add_le(out, leads[more] | code >> 6 * more, 1);
	while (more--)
		buffer_add_le(out, 0x80 | (code >> 6 * more & 0x3f), 1);
}

void utf8_add_saved(struct buffer *out, const void *data, size_t size)
{
	struct cursor in = cursor_make(data, size);
	uint64_t mark = cursor_be(&in, 2);
	uint32_t pending = 0;

	if (mark != 0xfeff && mark != 0xfffe) {
		buffer_add(out, data, size);
		return;
	}
	while (in.left >= 2) {
		uint32_t unit = (uint32_t)(mark == 0xfeff ? cursor_be(&in, 2) : cursor_le(&in, 2));

		if (pending && unit >> 10 == 0x37) /* a pair of surrogates is one character */
			unit = 0x10000 + ((pending & 0x3ff) << 10) + (unit & 0x3ff);
		pending = unit >> 10 == 0x36 ? unit : 0;
		if (!pending)
			utf8_add(out, unit);
	}
}
