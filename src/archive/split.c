/* The parts that split(1) or 7-Zip cut an archive into. A member may span two, so they are refused. */
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "archive/tar/tar.h"
#include "archive/zip/zip.h"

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
		if ((tar_format.claims(whole) || zip_format.claims(whole)) && is_part_number(end))
			return true;
	}
	return false;
}

static int split_scan(struct archive_scan *scan)
{
	return error_set(scan->error, -ENOTSUP,
	                 "it is named as one part of a split archive; join the parts with cat, or leave them "
	                 "out with --exclude");
}

const struct archive_format split_format = {.name = "split", .claims = split_claims, .scan = split_scan};
