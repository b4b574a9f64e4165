#include "source/http/json-record.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

static int peek(struct cursor *in)
{
	while (in->left && isspace(*in->at))
		cursor_u8(in);
	return in->left ? *in->at : -1;
}

bool json_record_accept(struct cursor *in, char mark)
{
	return peek(in) == mark && cursor_u8(in);
}

static void expect(struct cursor *in, char mark)
{
	if (!json_record_accept(in, mark))
		cursor_fail(in);
}

static void read_escape(struct cursor *in, struct buffer *out, uint32_t *pending)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	uint8_t letter = cursor_u8(in);
	const char *known = letter ? strchr(letters, letter) : NULL;
	char digits[5] = "";

	if (known) {
		buffer_add(out, &meanings[known - letters], 1);
		return;
	}
	for (int i = 0; i < 4; i++)
		digits[i] = (char)cursor_u8(in);
	uint32_t unit = (uint32_t)strtoul(digits, NULL, 16);

	if (letter != 'u' || strspn(digits, "0123456789abcdefABCDEF") != 4 || !unit)
		cursor_fail(in);
	else
		utf8_add_unit(out, unit, pending);
}

static void read_string(struct cursor *in, struct buffer *out)
{
	uint32_t pending = 0;

	expect(in, '"');
	for (uint8_t c; (c = cursor_u8(in)) != '"' && !in->failed;) {
		if (c == '\\')
			read_escape(in, out, &pending);
		else if (c)
			buffer_add(out, &c, 1);
		else
			cursor_fail(in);
	}
}

static void skip_nested(struct cursor *in)
{
	AUTO_BUFFER struct buffer ignored = {0};
	size_t depth = 0;

	do {
		if (peek(in) == '"') {
			read_string(in, &ignored);
			continue;
		}
		uint8_t c = cursor_u8(in);

		depth += c == '{' || c == '[';
		depth -= c == '}' || c == ']';
	} while (depth && !in->failed);
}

static void read_value(struct cursor *in, struct buffer *out)
{
	int first = peek(in);

	buffer_extend(out, 0);
	buffer_cut(out, 0);
	if (first == '"') {
		read_string(in, out);
	} else if (first == '{' || first == '[') {
		skip_nested(in);
	} else {
		while (in->left && (isalnum(*in->at) || *in->at == '-' || *in->at == '+' || *in->at == '.'))
			buffer_add(out, cursor_bytes(in, 1), 1);
		if (!out->size)
			cursor_fail(in);
		else if (!strcmp(out->data, "null"))
			buffer_cut(out, 0);
	}
}

void json_record_read(struct cursor *in, const char *const names[], struct buffer values[], size_t count)
{
	AUTO_BUFFER struct buffer name = {0};

	for (size_t i = 0; i < count; i++) {
		buffer_extend(&values[i], 0);
		buffer_cut(&values[i], 0);
	}
	expect(in, '{');
	if (json_record_accept(in, '}'))
		return;
	do {
		size_t i = 0;

		read_value(in, &name);
		expect(in, ':');
		while (i < count && strcmp(name.data, names[i]) != 0)
			i++;
		read_value(in, i < count ? &values[i] : &name);
	} while (json_record_accept(in, ','));
	expect(in, '}');
}
