/* What becomes of the members that a format adds, shown with a format whose archives are scripts. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "archive/format.h"
#include "base/mem.h"

static const char contents[] = "abcdefgh";
static const char *const *script;
static char seen[4096];

/* "f PATH N" is a file that holds byte N; "s PATH TARGET" and "h PATH TARGET" are links; "d PATH" is a
 * folder; "n LABEL ROW" and "t LABEL ROW" are samples. */
static int run_line(struct archive_scan *scan, const char *line)
{
	char first[100] = "", second[100] = "0";

	sscanf(line + 2, "%99s %99s", first, second);
	uint64_t number = strtoull(second, NULL, 10);
	struct archive_extent extent = {.offset = line[0] == 'f' ? number : 0, .length = 1, .size = 1};
	struct archive_sample sample = {line[0] == 'n' ? LABEL_NUMBER : LABEL_TEXT,
	                                strtoll(first, NULL, 10),
	                                first,
	                                strlen(first),
	                                number,
	                                .extension = "jpg"};

	if (line[0] == 'f')
		return archive_add_file(scan, first, strlen(first), &extent, 0);
	if (line[0] == 'd')
		return archive_add_folder(scan, first, strlen(first));
	if (line[0] == 's' || line[0] == 'h')
		return archive_add_link(scan, first, strlen(first), second, strlen(second), line[0] == 's');
	return archive_add_sample(scan, &sample, &extent);
}

static int run_script(struct archive_scan *scan)
{
	int status = 0;

	for (size_t i = 0; status == 0 && script[i]; i++)
		status = run_line(scan, script[i]);
	return status;
}

static int note(struct archive_extraction *extraction UNUSED, const char *path, enum index_kind kind,
                const void *data, uint64_t size UNUSED)
{
	size_t used = strlen(seen);
	const char *mark = kind == INDEX_FOLDER ? "/" : "?";

	snprintf(seen + used, sizeof(seen) - used, "%s=%.1s ", path, data ? (const char *)data : mark);
	return 0;
}

/* Returns the members as text, or the error's sentence. */
static const char *walk_script(const char *const *lines)
{
	static const struct archive_format format = {.name = "script", .scan = run_script};
	static struct error error;
	struct archive_extraction extraction = {
	    .format = &format, .archive = {"x", contents, 8}, .visit = note};

	script = lines;
	seen[0] = '\0';
	return archive_extract(&extraction, &error) < 0 ? error.text : seen;
}

#define WALK(...) walk_script((const char *[]){__VA_ARGS__, NULL})

Test(members, paths_are_cleaned_and_dot_dot_is_refused)
{
	cr_expect_str_eq(WALK("d ./", "f ./a//b 0", "f /c/./d 1", "f ..e 2"), "a/b=a c/d=b ..e=c ");
	cr_expect_str_eq(WALK("f a/../b 0"), "the path a/../b has \"..\" in it");
	cr_expect_str_eq(WALK("f ./ 0"), "a member has no name");
	cr_expect(strstr(WALK("f a 8"), "cut short"));
}

Test(members, links_become_what_they_lead_to)
{
	cr_expect_str_eq(WALK("s l/1 2", "s l/2 ../d/a", "f d/a 0", "h h ./d/a"), "l/1=a l/2=a d/a=a h=a ");
	cr_expect_str_eq(WALK("f d/a 0", "s d/b a", "f d-x 1", "s e d/", "s f e/b"),
	                 "d/a=a d/b=a d-x=b e/a=a e/b=a f=a ");
	cr_expect_str_eq(WALK("d empty", "s e empty"), "empty=/ e=/ ");
	cr_expect_str_eq(WALK("s a ../a", "s b /etc", "s c none", "s d d"), "a=? b=? c=? d=? ");
}

Test(members, a_hard_link_means_the_copy_before_it)
{
	cr_expect_str_eq(WALK("f a 0", "h old a", "f a 1", "h new a", "h a a", "s last a"),
	                 "a=a old=a a=b new=b a=b last=b ");
	cr_expect_str_eq(WALK("h a b"), "the link a is to a file that isn't in the archive");
}

Test(members, link_loops_are_refused)
{
	cr_expect_str_eq(WALK("s a/up .."), "the link a/up makes a loop");
	cr_expect(strstr(WALK("s a/l ../b", "s b/l ../a"), "makes a loop"));
}

Test(members, links_that_multiply_an_archive_are_refused)
{
	char lines[60][32];
	const char *bomb[62] = {"f 30/x 0"};

	for (int i = 0; i < 60; i++) {
		snprintf(lines[i], sizeof(lines[i]), "s %d/%d ../%d", i / 2, i % 2, i / 2 + 1);
		bomb[i + 1] = lines[i];
	}
	cr_expect(strstr(walk_script(bomb), "size bomb"));
}

Test(members, samples_sort_as_their_numbers_do)
{
	cr_expect_str_eq(WALK("n 2 0", "n 10 100", "n -1 7"), "02/000.jpg=a 10/100.jpg=a -01/007.jpg=a ");
	cr_expect_str_eq(WALK("t a/b% 0", "t .. 1"), "a%2Fb%25/0.jpg=a %2E%2E/1.jpg=a ");
}
