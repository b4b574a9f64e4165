#include <errno.h>

#include "libmds/internal.h"
#include "tree.h"

Test(libmds, samples_are_numbered_as_image_folder_numbers_them)
{
	static const char *const expected[] = {"c/1.JPG", "c/a/2.png", "c/a-b/3.png", "c/a/b/4.png",
	                                       "e/5.webp"};
	TREE(tree, "e/5.webp", "c/a/b/4.png", "c/a-b/3.png", "c/a/2.png", "c/1.JPG", "d/notes.txt",
	     "top.jpg");
	struct mds_samples *samples;

	cr_assert_eq(mds_samples_list(&samples, tree.folder, NULL), 0);
	cr_assert_eq(samples->count, ARRAY_SIZE(expected));
	cr_assert_eq(samples->class_count, 3);
	cr_assert_str_eq(samples->classes[1], "d");
	for (size_t i = 0; i < samples->count; i++) {
		cr_assert_str_eq(samples->paths + samples->offsets[i], expected[i]);
		cr_assert_eq(samples->files[i], mds_lookup(tree.folder, expected[i]));
		cr_assert_eq(samples->labels[i], i < 4 ? 0 : 2);
	}
	mds_samples_free(samples);
}

Test(libmds, extensions_choose_the_samples)
{
	static const struct {
		const char *extensions;
		size_t count;
	} cases[] = {{".npy", 1}, {"NPY, *.wav", 2}, {"*", 3}, {"", 0}, {".much-longer-than-any-name", 0}};
	TREE(tree, "a/1.npy", "a/2.WAV", "a/3");

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct mds_samples *samples;

		cr_assert_eq(mds_samples_list(&samples, tree.folder, cases[i].extensions), 0);
		cr_assert_eq(samples->count, cases[i].count, "%s", cases[i].extensions);
		mds_samples_free(samples);
	}
}

Test(libmds, bytes_that_are_not_utf8_sort_as_surrogates)
{
	/* "", z, U+00E9, U+D7FF, DC80, DCC0 DC80, DCC3, DCC3 z, DCED DCA0 DC80, DCFF, U+E000, U+1F408 */
	static const char *const sorted[] = {
	    "",     "z",     "\xc3\xa9",     "\xed\x9f\xbf", "\x80",         "\xc0\x80",
	    "\xc3", "\xc3z", "\xed\xa0\x80", "\xff",         "\xee\x80\x80", "\xf0\x9f\x90\x88"};

	for (size_t i = 0; i < ARRAY_SIZE(sorted); i++)
		for (size_t j = 0; j < ARRAY_SIZE(sorted); j++)
			cr_assert_eq(
			    mds_compare_names(sorted[i], strlen(sorted[i]), sorted[j], strlen(sorted[j])),
			    (i > j) - (i < j), "%zu and %zu", i, j);
}

Test(libmds, a_file_has_one_number_however_its_path_is_spelled)
{
	TREE(tree, "a/1.jpg", "b/2.jpg");
	uint32_t file = mds_lookup(tree.folder, "a/1.jpg");
	char path[256];

	cr_assert_neq(file, MDS_NO_FILE);
	cr_assert_eq(mds_lookup(tree.folder, "./b/..//a/1.jpg"), file);
	snprintf(path, sizeof(path), "%s/a/1.jpg", tree.root);
	cr_assert_eq(mds_lookup(tree.folder, path), file);
	snprintf(path, sizeof(path), "/proc/self/root%s/a/1.jpg", tree.root);
	cr_assert_eq(mds_lookup(tree.folder, path), file);
	cr_assert_eq(mds_lookup(tree.folder, "a"), MDS_NO_FILE);
	cr_assert_eq(mds_lookup(tree.folder, "/a/1.jpg"), MDS_NO_FILE);
	cr_assert_eq(mds_path(tree.folder, file, path, 8), 0);
	cr_assert_str_eq(path, "a/1.jpg");
	cr_assert_eq(mds_path(tree.folder, file, path, 7), -ERANGE);
	cr_assert_eq(mds_path(tree.folder, MDS_NO_FILE, path, sizeof(path)), -ERANGE);
}

Test(libmds, a_folder_outside_a_mount_is_refused_unless_asked_for)
{
	TREE(tree, "a/1.jpg");
	struct mds_folder *folder;

	cr_assert_eq(mds_open(&folder, tree.root, 0), -ENODEV);
	cr_assert_null(folder);
	cr_assert(strstr(mds_error(), "not in an mdsfs mount"));
	cr_assert_null(mds_mount_point(tree.folder));
	cr_assert_eq(mds_withdraw(tree.folder, 0, NULL), -ENODEV);
}
