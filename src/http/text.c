#include "http/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/mem.h"

void text_add_utf8(struct buffer *out, uint32_t code_point)
{
	static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
	unsigned more = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);

	buffer_add_le(out, leads[more] | code_point >> 6 * more, 1);
	while (more--)
		buffer_add_le(out, 0x80 | (code_point >> 6 * more & 0x3f), 1);
}

void text_add_utf16(struct buffer *out, uint32_t unit, uint32_t *pending)
{
	if (*pending && unit >> 10 == 0x37)
		unit = 0x10000 + ((*pending & 0x3ff) << 10) + (unit & 0x3ff);
	*pending = unit >> 10 == 0x36 ? unit : 0;
	if (!*pending)
		text_add_utf8(out, unit);
}

static void convert_utf16(struct buffer *text)
{
	struct cursor in = cursor_make(text->data, text->size);
	bool little = cursor_le(&in, 2) == 0xfeff;
	struct buffer out = {0};
	uint32_t pending = 0;

	buffer_extend(&out, 0);
	while (in.left >= 2)
		text_add_utf16(&out, (uint32_t)(little ? cursor_le(&in, 2) : cursor_be(&in, 2)), &pending);
	buffer_free(text);
	*text = out;
}

bool text_tidy(struct buffer *text)
{
	buffer_extend(text, 0);
	if (!strncmp(text->data, "\xff\xfe", 2) || !strncmp(text->data, "\xfe\xff", 2))
		convert_utf16(text);
	if (strlen(text->data) != text->size)
		return false;

	size_t kept = 0;
	for (const char *at = text->data + (strncmp(text->data, "\xef\xbb\xbf", 3) ? 0 : 3); *at; at++)
		if (*at != '\r')
			text->data[kept++] = *at;
		else if (at[1] != '\n')
			text->data[kept++] = '\n';
	buffer_cut(text, kept);
	return true;
}

int text_read_file(const char *path, struct buffer *text)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	int status = fd < 0 ? -errno : file_read_all(fd, text);

	return status < 0 ? status : text_tidy(text) ? 0 : -EILSEQ;
}

char *text_trim(char *text)
{
	size_t length = strlen(text);

	while (length && (text[length - 1] == ' ' || text[length - 1] == '\t'))
		text[--length] = '\0';
	return text + strspn(text, " \t");
}

char *text_absolute_path(const char *path)
{
	AUTO_FREE char *folder = *path == '/' ? NULL : getcwd(NULL, 0);

	return folder ? mem_printf("%s/%s", folder, path) : mem_string(path);
}
