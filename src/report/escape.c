#include "report/escape.h"

#include <stdbool.h>
#include <string.h>

#include "base/utf8.h"

/* Returns the length of the character at `text`, or 0 if it isn't valid UTF-8. */
static size_t decode(const unsigned char *text, uint32_t *code)
{
	struct cursor c = cursor_make(text, strnlen((const char *)text, 4));

	return utf8_take(&c, code) ? (size_t)((const unsigned char *)c.at - text) : 0;
}

/* With the marks that reverse the direction of whatever follows a name. */
static bool is_control(uint32_t code)
{
	return code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
	       (code >= 0x2066 && code <= 0x2069);
}

static void add_unprintable(struct buffer *out, enum escape_for medium, const unsigned char *bytes,
                            size_t length, uint32_t code)
{
	if (medium == ESCAPE_JSON) {
		buffer_printf(out, "\\u%04x", code);
		return;
	}
	for (size_t i = 0; i < length; i++)
		buffer_printf(out, "%s\\x%02x", medium == ESCAPE_LABEL ? "\\" : "", bytes[i]);
}

void escape_add(struct buffer *out, enum escape_for medium, const char *text, size_t limit)
{
	const unsigned char *at = (const unsigned char *)text;
	bool quoted = medium == ESCAPE_JSON || medium == ESCAPE_LABEL;
	size_t start = out->size;

	while (*at && out->size - start < limit) {
		uint32_t code;
		size_t length = decode(at, &code);

		if (length == 0)
			add_unprintable(out, medium, at, ++length, 0xfffd);
		else if (is_control(code))
			add_unprintable(out, medium, at, length, code);
		else if (quoted && (code == '"' || code == '\\'))
			buffer_printf(out, "\\%c", *at);
		else if (medium == ESCAPE_HTML && strchr("<>&\"'", *at))
			buffer_printf(out, "&#%u;", code);
		else
			buffer_add(out, at, length);
		at += length;
	}
	buffer_add_text(out, *at ? "..." : "");
}
