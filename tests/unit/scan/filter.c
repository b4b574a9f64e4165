#include "scan/filter.h"

#include <criterion/criterion.h>

#include "fake-source.h"

static bool excludes(const char *glob, const char *path, bool is_folder)
{
	struct filter *filter = filter_new(&(struct snapshot_options){.exclude = GLOBS(glob)});
	enum filter_verdict verdict = filter_judge(filter, path, is_folder, filter_root(filter));

	filter_free(filter);
	return verdict == FILTER_DROP;
}

Test(filter, globs_read_as_in_rsync)
{
	static const struct {
		const char *glob, *path;
		bool is_folder, matches;
	} cases[] = {
	    {"*.txt", "a/b/c.txt", false, true},
	    {"*.txt", "a/.txt", false, true},
	    {"*.txt", "a.txt.gz", false, false},
	    {"b", "a/b", true, true},
	    {"b", "a/ab", true, false},
	    {"b/", "a/b", true, true},
	    {"b/", "a/b", false, false},
	    {"/b", "a/b", true, false},
	    {"/b", "b", false, true},
	    {"./b", "a/b", true, false},
	    {"./b", "b", true, true},
	    {"a/b", "x/a/b", false, true},
	    {"a/*", "a/b", false, true},
	    {"/a/*.jpg", "a/b/c.jpg", false, false},
	    {"/a/**/c", "a/c", false, true},
	    {"/a/**/c", "a/x/y/c", false, true},
	    {"a/**", "a", true, false},
	    {"a/**", "a/b", true, true},
	    {"a/***", "a", true, true},
	    {"**/b/**/d", "a/b/b/c/d", false, true},
	    {"n0[0-4]?", "n031", true, true},
	    {"n0[0-4]?", "n051", true, false},
	    {"\\*", "*", false, true},
	    {"\\*", "a", false, false},
	    {"", "a", false, false},
	    {"/", "a", true, false},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		cr_expect_eq(excludes(cases[i].glob, cases[i].path, cases[i].is_folder), cases[i].matches,
		             "%s on %s", cases[i].glob, cases[i].path);
}
