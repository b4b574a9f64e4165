#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "base/mem.h"
#include "fake-source.h"

static const struct fake_file dataset[] = {
    {.path = "val/"},
    {.path = "val/cat/"},
    {.path = "val/cat/3.jpg"},
    {.path = "train/"},
    {.path = "train/dog/"},
    {.path = "train/dog/2.jpg"},
    {.path = "train/cat/"},
    {.path = "train/cat/1.jpg"},
    {.path = "train/cat/notes.txt"},
    {.path = "train/docs/"},
    {.path = "train/docs/a.txt"},
    {.path = "README"},
    {0},
};

static void expect_tree(struct fake_snapshot *snapshot, const char *expected)
{
	cr_assert_eq(fake_snapshot_take(snapshot), 0, "%s", snapshot->error.text);
	cr_assert_str_eq(fake_tree_text(&snapshot->index), expected);
}

static void expect_failure(const struct fake_file *files, int code, const char *words)
{
	struct fake_snapshot snapshot = {.files = files};

	cr_assert_eq(fake_snapshot_take(&snapshot), code);
	cr_assert(strstr(snapshot.error.text, words), "%s", snapshot.error.text);
}

Test(threads_snapshot, the_bytes_dont_depend_on_the_order_of_answers)
{
	struct fake_snapshot first = {.files = dataset};

	expect_tree(&first, "README train/ train/cat/ train/cat/1.jpg train/cat/notes.txt train/docs/ "
	                    "train/docs/a.txt train/dog/ train/dog/2.jpg val/ val/cat/ val/cat/3.jpg ");
	for (unsigned seed = 1; seed < 10; seed++) {
		struct fake_snapshot other = {.files = dataset, .seed = seed};

		cr_assert_eq(fake_snapshot_take(&other), 0);
		cr_assert_eq(other.index.mapped, first.index.mapped);
		cr_assert_arr_eq(other.index.header, first.index.header, first.index.mapped);
	}
}

Test(threads_snapshot, dots_are_skipped_and_of_repeated_entries_the_last_counts)
{
	const struct fake_file files[] = {
	    {.path = "x/", .name = "."},
	    {.path = "x/", .name = ".."},
	    {.path = "a", .size = 1},
	    {.path = "d/"},
	    {.path = "a", .size = 2},
	    {.path = "d/"},
	    {0},
	};
	struct fake_snapshot snapshot = {.files = files};

	expect_tree(&snapshot, "a d/ ");
	cr_assert_eq(snapshot.index.header->bytes, 2);
	cr_assert_eq(snapshot.lists, 2);
}

Test(threads_snapshot, impossible_names_are_refused)
{
	char name[INDEX_MAX_NAME + 2] = "";

	memset(name, 'n', INDEX_MAX_NAME + 1);
	expect_failure((struct fake_file[]){{.path = "a", .name = "../b"}, {0}}, -EPROTO, "\"../b\"");
	expect_failure((struct fake_file[]){{.path = "a", .name = ""}, {0}}, -EPROTO, "fake:/data");
	expect_failure((struct fake_file[]){{.path = name}, {0}}, -ENAMETOOLONG, "more than 255 bytes");
	expect_failure((struct fake_file[]){{.path = "a"}, {.path = "a/"}, {0}}, -EEXIST,
	               "a file and a folder");
	expect_failure((struct fake_file[]){{.path = "a", .size = UINT64_MAX}, {0}}, -EFBIG, "/data/a");
}

static int list_nested(size_t depth, const char *name, struct error *error)
{
	AUTO_FREE struct fake_file *files = mem_zero(depth + 1, sizeof(*files));
	struct fake_snapshot snapshot = {.files = files};

	for (size_t i = 0; i < depth; i++)
		files[i].path = mem_printf("%s%s/", i ? files[i - 1].path : "", name);
	int status = fake_snapshot_take(&snapshot);
	for (size_t i = 0; i < depth; i++)
		free((char *)files[i].path);
	*error = snapshot.error;
	return status;
}

Test(threads_snapshot, depth_and_path_length_are_served_up_to_their_limits)
{
	const char *name = "thirty-one-bytes-and-then-slash";
	struct error error;

	cr_assert_eq(list_nested(INDEX_MAX_DEPTH, "d", &error), 0);
	cr_assert_eq(list_nested(INDEX_MAX_DEPTH + 1, "d", &error), -ENAMETOOLONG);
	cr_assert(strstr(error.text, "more than 255 folders"));
	cr_assert_eq(list_nested(INDEX_PATH_SIZE / 32, name, &error), 0);
	cr_assert_eq(list_nested(INDEX_PATH_SIZE / 32 + 1, name, &error), -ENAMETOOLONG);
	cr_assert(strstr(error.text, "more than 4095 bytes"));
}

Test(threads_snapshot, only_a_link_that_leads_back_is_a_loop)
{
	const struct fake_file sideways[] = {{.path = "ab/"}, {.path = "ab/l/", .real_path = "/data/a"}, {0}};
	const struct fake_file mutual[] = {{.path = "a/"},
	                                   {.path = "a/out/", .real_path = "/other"},
	                                   {.path = "a/out/in/", .real_path = "/data/a"},
	                                   {0}};

	expect_tree(&(struct fake_snapshot){.files = sideways}, "ab/ ab/l/ ");
	expect_failure(mutual, -ELOOP, "fake:/data/a/out/in");
	expect_failure((struct fake_file[]){{.path = "top/", .real_path = "/"}, {0}}, -ELOOP, "/data/top");
}

Test(threads_snapshot, an_excluded_folder_is_not_listed)
{
	struct fake_snapshot snapshot = {.files = dataset, .options.exclude = GLOBS("train", "README")};

	expect_tree(&snapshot, "val/ val/cat/ val/cat/3.jpg ");
	cr_assert_eq(snapshot.lists, 3);
}

Test(threads_snapshot, include_leaves_no_empty_folder)
{
	struct fake_snapshot images = {.files = dataset,
	                               .options = {.include = GLOBS("*.jpg"), .exclude = GLOBS("dog")}};
	struct fake_snapshot part = {.files = dataset, .options.include = GLOBS("/val")};
	struct fake_snapshot nothing = {.files = dataset, .options.include = GLOBS("*.png")};

	expect_tree(&images, "train/ train/cat/ train/cat/1.jpg val/ val/cat/ val/cat/3.jpg ");
	expect_tree(&part, "val/ val/cat/ val/cat/3.jpg ");
	cr_assert_eq(part.lists, 3);
	cr_assert_eq(fake_snapshot_take(&nothing), -ENOENT);
}

Test(threads_snapshot, a_refresh_keeps_numbers_and_never_reuses_one)
{
	const struct fake_file before[] = {{.path = "d/"},
	                                   {.path = "d/same"},
	                                   {.path = "d/changed"},
	                                   {.path = "gone/"},
	                                   {.path = "gone/f"},
	                                   {.path = "turns"},
	                                   {0}};
	const struct fake_file after[] = {{.path = "a"},      {.path = "d/"},
	                                  {.path = "d/same"}, {.path = "d/changed", .version = 1},
	                                  {.path = "turns/"}, {0}};
	struct fake_snapshot old = {.files = before};
	struct fake_snapshot new = {.files = after, .saved = &old.index, .keep_numbers = true};
	char old_path[INDEX_PATH_SIZE], new_path[INDEX_PATH_SIZE];

	cr_assert_eq(fake_snapshot_take(&old), 0);
	expect_tree(&new, "a d/ d/changed d/same turns/ ");
	cr_assert_eq(new.index.count, old.index.count + 3);
	for (uint32_t node = 1; node < old.index.count; node++) {
		index_path(&old.index, node, old_path);
		index_path(&new.index, node, new_path);
		bool stays = strcmp(old_path, "d") == 0 || strcmp(old_path, "d/same") == 0;
		cr_assert_str_eq(new_path, old_path);
		cr_assert_eq(index_find(&new.index, INDEX_ROOT, old_path) == node, stays, "%s", old_path);
		cr_assert_eq(!(new.index.nodes[node].flags &INDEX_UNLISTED), stays);
	}
}

Test(snapshot, settings_tell_options_apart_but_not_their_order)
{
	struct snapshot_options ab = {.exclude = GLOBS("a", "b")}, ba = {.exclude = GLOBS("b", "a")};
	struct snapshot_options included = {.include = GLOBS("a", "b")}, joined = {.exclude = GLOBS("ab")};

	cr_assert_eq(snapshot_settings(&ab), snapshot_settings(&ba));
	cr_assert_neq(snapshot_settings(&ab), snapshot_settings(&included));
	cr_assert_neq(snapshot_settings(&ab), snapshot_settings(&joined));
}
