#include "archive/zip/name.h"

#include <errno.h>
#include <string.h>

#include "base/utf8.h"

#define MAX_GROWTH 12 /* bytes of UTF-8 for one byte, in any encoding */

static bool is_utf8(struct zip_name name)
{
	return utf8_prefix((const char *)name.bytes.at, name.bytes.left) == name.bytes.left;
}

/* Some programs set the mark whatever the encoding. */
static bool is_marked(struct zip_name name)
{
	return name.is_marked && is_utf8(name);
}

void zip_names_note(struct zip_names *names, struct zip_name name)
{
	if (is_marked(name))
		return;
	names->is_unknown |= !is_utf8(name);
	names->has_slashes |= memchr(name.bytes.at, '/', name.bytes.left) != NULL;
}

static bool convert(const struct zip_names *names, struct cursor text, struct buffer *out)
{
	size_t left = text.left * MAX_GROWTH;
	char *from = (char *)text.at, *to = buffer_extend(out, left);
	bool is_valid = iconv(names->converter, &from, &text.left, &to, &left) != (size_t)-1 &&
	                iconv(names->converter, NULL, NULL, &to, &left) != (size_t)-1;

	buffer_cut(out, out->size - left);
	return is_valid;
}

int zip_names_open(struct zip_names *names, struct archive_scan *scan)
{
	const char *given = scan->options->zip_encoding, *encoding = given ? given : "CP437";

	if (!given && !names->is_unknown)
		return 0;
	names->converter = iconv_open("UTF-8", encoding);
	if ((intptr_t)names->converter == -1)
		return error_set(scan->error, -ENOTSUP,
		                 "this system has no encoding '%s'; give --zip-encoding one from `iconv -l`",
		                 encoding);
	names->encoding = encoding;
	names->is_unknown = !given;
	convert(names, cursor_make("\\", 1), &names->backslash);
	return 0;
}

static void replace_by_slashes(struct buffer *path, const char *separator, size_t length)
{
	size_t size = 0;

	for (size_t at = 0; length && at < path->size; size++) {
		bool found = path->size - at >= length && memcmp(path->data + at, separator, length) == 0;

		path->data[size] = (char)(found ? '/' : path->data[at]);
		at += found ? length : 1;
	}
	buffer_cut(path, length ? size : path->size);
}

int zip_names_decode(struct zip_names *names, struct archive_scan *scan, struct zip_name name,
                     struct buffer *path)
{
	bool is_doubtful = names->is_unknown && names->encoding && !is_marked(name);
	/* Unix has no code page to fall back on: there, names are bytes. */
	bool converts = names->encoding && !is_marked(name) && !(is_doubtful && name.from_unix);

	buffer_cut(path, 0);
	if (!converts)
		buffer_add(path, name.bytes.at, name.bytes.left);
	else if (!convert(names, name.bytes, path))
		return error_set(scan->error, -EILSEQ,
		                 "the name that starts \"%.300s\" isn't in %s; give another --zip-encoding",
		                 path->data, names->encoding);
	/* In Shift-JIS, GBK and Big5, a character's second byte may be the backslash's. */
	if (!name.from_unix && !(is_doubtful && names->has_slashes))
		replace_by_slashes(path, converts ? names->backslash.data : "\\",
		                   converts ? names->backslash.size : 1);
	if (is_doubtful && !is_utf8(name) && !scan->must_repeat) {
		archive_warn(
		    scan,
		    "it doesn't say how its names are encoded, so they may be wrong, as perhaps %.300s; "
		    "give --zip-encoding, such as cp932, gbk, cp949, cp866 or cp437",
		    path->data);
		scan->must_repeat = true;
	}
	return 0;
}

void zip_names_close(struct zip_names *names)
{
	if (names->encoding)
		iconv_close(names->converter);
	buffer_free(&names->backslash);
}
