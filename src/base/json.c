#include "base/json.h"

#include "base/utf8.h"

json_t *json_from_name(const char *name, size_t limit)
{
	AUTO_BUFFER struct buffer text = {0};

	while (*name && text.size < limit) {
		uint32_t code;
		size_t length = utf8_decode(name, &code);

		utf8_add(&text, length ? code : 0xfffd);
		name += max_u64(length, 1);
	}
	buffer_add_text(&text, *name ? "..." : "");
	return json_string(text.data);
}

static int add_piece(const char *piece, size_t size, void *out)
{
	buffer_add(out, piece, size);
	return 0;
}

void json_add(struct buffer *out, const json_t *value)
{
	json_dump_callback(value, add_piece, out, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(16));
}
