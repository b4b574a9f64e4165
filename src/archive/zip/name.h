/* A zip's names as paths. A name is marked if the zip says that it is UTF-8. All the others have one
 * encoding: the one that the user gave; else UTF-8, if all are valid in it; else an unknown one, shown as
 * CP437. */
#pragma once

#include <iconv.h>

#include "archive/format.h"

struct zip_name {
	struct cursor bytes;
	bool is_marked, from_unix;
};

/* Zeroed, it takes every name as UTF-8. */
struct zip_names {
	bool is_unknown, has_slashes; /* what the unmarked names show */
	const char *encoding;         /* NULL: nothing is converted */
	iconv_t converter;
	struct buffer backslash; /* what it makes of one: in Shift-JIS, a yen sign */
};

/* Takes each of the zip's names, before zip_names_open. */
void zip_names_note(struct zip_names *names, struct zip_name name);
int zip_names_open(struct zip_names *names, struct archive_scan *scan);
/* Replaces `path` by the name, with forward slashes. */
int zip_names_decode(struct zip_names *names, struct archive_scan *scan, struct zip_name name,
                     struct buffer *path);
void zip_names_close(struct zip_names *names);
