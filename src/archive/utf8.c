#include "archive/utf8.h"

#include "base/cursor.h"

static bool take_character(struct cursor *c)
{
	static const uint32_t lowest[] = {0, 0x80, 0x800, 0x10000};
	uint32_t code = cursor_u8(c);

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
	return code >= lowest[following] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
}

size_t utf8_prefix(const char *text, size_t length)
{
	struct cursor c = cursor_make(text, length);
	size_t good = 0;

	while (c.left > 0 && take_character(&c))
		good = length - c.left;
	return good;
}
