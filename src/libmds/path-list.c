#include "libmds/path-list.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"

#define UTF8_MARK "\xef\xbb\xbf"
#define BLANKS " \t\r\x1a" /* the last is the end-of-file mark of DOS */

/* A relative path is tried from the dataset's folder, then from the working folder, as `find` prints it. */
static uint32_t find_file(struct mds_folder *folder, const char *path)
{
	char here[PATH_MAX], absolute[2 * PATH_MAX];
	uint32_t file = mds_lookup(folder, path);

	if (file != MDS_NO_FILE || !*path || *path == '/' || !getcwd(here, sizeof(here)))
		return file;
	snprintf(absolute, sizeof(absolute), "%s/%s", here, path);
	return mds_lookup(folder, absolute);
}

/* Takes off what editors and spreadsheets put around a path. */
static char *trim(char *line)
{
	if (strncmp(line, UTF8_MARK, strlen(UTF8_MARK)) == 0)
		line += strlen(UTF8_MARK);
	line += strspn(line, BLANKS);
	size_t length = strlen(line);
	while (length && strchr(BLANKS, line[length - 1]))
		length--;
	if (length >= 2 && line[0] == '"' && line[length - 1] == '"') {
		line++;
		length -= 2;
	}
	line[length] = '\0';
	return line;
}

/* The exact name goes first, because a name may really hold any of what is forgiven after it. */
static uint32_t find_line(struct mds_folder *folder, char **line)
{
	uint32_t file = mds_lookup(folder, *line);
	size_t length = strlen(*line);
	char slashed[PATH_MAX];

	if (file == MDS_NO_FILE && length && (*line)[length - 1] == '\r')
		(*line)[length - 1] = '\0';
	if (file == MDS_NO_FILE)
		file = find_file(folder, *line);
	if (file != MDS_NO_FILE)
		return file;
	*line = trim(*line);
	file = find_file(folder, *line);
	if (file != MDS_NO_FILE || !strchr(*line, '\\'))
		return file;
	snprintf(slashed, sizeof(slashed), "%s", *line);
	for (char *at = slashed; (at = strchr(at, '\\'));)
		*at = '/';
	return find_file(folder, slashed);
}

int path_list_parse(struct buffer *files, struct mds_folder *folder, const void *data, size_t size,
                    const char *name, bool null, struct error *error)
{
	AUTO_BUFFER struct buffer text = {0};
	size_t before = files->size, number = 0;

	buffer_add_text(&text, "");
	if (null)
		buffer_add(&text, data, size);
	else
		utf8_add_saved(&text, data, size);
	if (!null && memchr(text.data, '\0', text.size))
		return error_set(error, -EINVAL,
		                 "%s: this isn't text with one path a line; if paths end in NUL, add --null",
		                 name);
	const char *separator = null ? "" : strchr(text.data, '\n') ? "\n" : "\r";
	for (size_t at = 0; at < text.size;) {
		char *line = text.data + at;
		size_t length = strcspn(line, separator);

		line[length] = '\0';
		at += length + 1;
		number++;
		uint32_t file = null ? find_file(folder, line) : find_line(folder, &line);
		if (file != MDS_NO_FILE)
			buffer_add(files, &file, sizeof(file));
		else if (*line && (null || *line != '#'))
			return error_set(
			    error, -ENOENT,
			    "%s, line %zu: '%.600s' is not a file in the dataset; give one path a "
			    "line, absolute or relative to DIR",
			    name, number, line);
	}
	if (files->size == before)
		return error_set(error, -ENODATA, "%s: the list is empty; give one path a line", name);
	return 0;
}

int path_list_read(struct buffer *files, struct mds_folder *folder, const char *list, bool null,
                   struct error *error)
{
	AUTO_BUFFER struct buffer data = {0};
	bool piped = strcmp(list, "-") == 0;
	const char *name = piped ? "standard input" : list;
	AUTO_CLOSE int fd = piped ? dup(STDIN_FILENO) : open(list, O_RDONLY | O_CLOEXEC);
	int status = fd < 0 ? -errno : file_read_all(fd, &data);

	if (status < 0)
		return error_set(error, status, "%s: can't read the list: %s", name, strerror(-status));
	return path_list_parse(files, folder, data.size ? data.data : "", data.size, name, null, error);
}
