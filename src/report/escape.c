#include "report/escape.h"

#include <stdbool.h>
#include <string.h>

#include "base/utf8.h"

/* With the marks that reverse the direction of whatever follows a name. */
static bool is_control(uint32_t code)
{
	return code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
	       (code >= 0x2066 && code <= 0x2069);
}

void escape_add(struct buffer *out, enum escape_for medium, const char *text, size_t limit)
{
	const char *at = text;
	size_t start = out->size;

	while (*at && out->size - start < limit) {
		uint32_t code;
		size_t length = utf8_decode(at, &code);

		if (length == 0 || is_control(code)) {
			length = max_u64(length, 1);
			for (size_t i = 0; i < length; i++)
				buffer_printf(out, "%s\\x%02x", medium == ESCAPE_LABEL ? "\\" : "",
				              (uint8_t)at[i]);
		} else if (medium == ESCAPE_LABEL && (code == '"' || code == '\\'))
			buffer_printf(out, "\\%c", *at);
		else if (medium == ESCAPE_HTML && strchr("<>&\"'", *at))
			buffer_printf(out, "&#%u;", code);
		else
			buffer_add(out, at, length);
		at += length;
	}
	buffer_add_text(out, *at ? "..." : "");
}
