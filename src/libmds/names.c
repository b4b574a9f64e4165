#include "base/cursor.h"
#include "libmds/internal.h"

/* Takes one character, or one byte if that doesn't start valid UTF-8. */
static uint32_t take_character(struct cursor *text)
{
	static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
	uint32_t first = cursor_u8(text);

	if (first < 0x80)
		return first;
	struct cursor rest = *text;
	unsigned more = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : 1;
	uint32_t point = first & (0x3fU >> more);
	bool valid = first >= 0xc0 && first < 0xf8;

	for (unsigned i = 0; i < more; i++) {
		uint8_t next = cursor_u8(&rest);

		valid = valid && (next & 0xc0) == 0x80;
		point = point << 6 | (next & 0x3f);
	}
	if (!valid || point < least[more] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
		return 0xdc00 + first;
	*text = rest;
	return point;
}

int mds_compare_names(const char *a, size_t a_length, const char *b, size_t b_length)
{
	size_t same = 0;

	while (same < a_length && same < b_length && a[same] == b[same] && (unsigned char)a[same] < 0x80)
		same++;
	struct cursor left = cursor_make(a + same, a_length - same);
	struct cursor right = cursor_make(b + same, b_length - same);

	while (left.left && right.left) {
		uint32_t x = take_character(&left), y = take_character(&right);

		if (x != y)
			return x < y ? -1 : 1;
	}
	return (left.left > 0) - (right.left > 0);
}
