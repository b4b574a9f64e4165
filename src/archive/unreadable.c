/* Archives that can't be unpacked, and are known so that their samples don't go missing without a word. */
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "archive/format.h"

/* What follows the archive's name, from the separator on: ".001" or "_aa", but not ".md5". */
static bool is_part_number(const char *text)
{
	static const char *const patterns[] = {".+([0-9])", "?0+([0-9])", "?a?(a)[a-z]",
	                                       "?part?([._-])@(+([0-9])|a?(a)[a-z])"};

	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
		if (fnmatch(patterns[i], text, FNM_EXTMATCH) == 0)
			return true;
	return false;
}

static bool split_claims(const char *name)
{
	char whole[INDEX_MAX_NAME + 1];
	size_t length = strlen(name);
	const char *dot = strchr(name, '.');

	if (!dot || length >= sizeof(whole))
		return false;
	for (const char *end = dot; (end = strpbrk(end + 1, "._-"));) {
		*(char *)mempcpy(whole, name, (size_t)(end - name)) = '\0';
		if ((tar_format.claims(whole) || zip_format.claims(whole) || foreign_format.claims(whole)) &&
		    is_part_number(end))
			return true;
	}
	return false;
}

/* A member may span two parts. */
static int split_scan(struct archive_scan *scan)
{
	return error_set(scan->error, -ENOTSUP,
	                 "it is named as one part of a split archive; join the parts with cat, or leave them "
	                 "out with --exclude");
}

const struct archive_format split_format = {.name = "split", .claims = split_claims, .scan = split_scan};

static bool foreign_claims(const char *name)
{
	static const char *const suffixes[] = {".7z",      ".rar",    ".tar.lz", ".tar.lzma",
	                                       ".tar.lzo", ".tar.br", ".tar.Z"};

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
		if (archive_name_ends_with(name, suffixes[i]))
			return true;
	return false;
}

static int foreign_scan(struct archive_scan *scan)
{
	return error_set(
	    scan->error, ARCHIVE_DECLINED,
	    "this kind of archive can't be unpacked; extract it, and repack it with `mdsfs pack`");
}

const struct archive_format foreign_format = {
    .name = "foreign", .claims = foreign_claims, .scan = foreign_scan};
