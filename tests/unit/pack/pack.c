#include "pack/pack.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"
#include "pack/verify.h"

static char folder[] = "/tmp/mdsfs-pack-XXXXXX";
static struct error error;

static void enter_folder(void)
{
	cr_assert(mkdtemp(folder) && chdir(folder) == 0 && file_make_folders("in/cat", 0777) == 0);
}

static void remove_folder(void)
{
	file_remove_tree(AT_FDCWD, folder);
}

static void put(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

	cr_assert_eq(file_write(fd, text, strlen(text)), 0);
}

TestSuite(pack, .init = enter_folder, .fini = remove_folder);

Test(pack, verifying_notices_any_difference)
{
	const struct pack_request request = {.folder = "in", .output = "out", .writer = &tar_writer};
	struct pack_totals totals;

	put("in/cat/1", "abc");
	cr_assert_eq(pack(&request, &totals, &error), 0, "%s", error.text);
	cr_assert_eq(verify_shard("out", "tar", "in", 1, &error), 0, "%s", error.text);
	cr_assert_eq(verify_shard("out", "tar", "in", 2, &error), -EBADMSG);

	static const char *const changes[] = {"abd", "ab", "abcd"};
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		put("in/cat/1", changes[i]);
		cr_assert_lt(verify_shard("out", "tar", "in", 1, &error), 0);
		cr_assert(strstr(error.text, "in/cat/1"), "%s", error.text);
	}
}

Test(pack, a_patch_may_span_what_is_written_and_what_is_buffered)
{
	AUTO_BUFFER struct buffer found = {0};
	struct sink sink;

	cr_assert_eq(sink_open(&sink, "out"), 0);
	sink_add_zeros(&sink, MIB + 2);
	sink_patch(&sink, MIB - 2, "abcd", 4);
	cr_assert_eq(sink_finish(&sink), 0);
	sink_free(&sink);

	AUTO_CLOSE int fd = open("out", O_RDONLY | O_CLOEXEC);
	cr_assert_eq(file_read_all(fd, &found), 0);
	cr_assert_eq(found.size, MIB + 2);
	cr_assert_str_eq(found.data + MIB - 2, "abcd");
}

Test(utf8, only_the_shortest_forms_of_real_characters_count)
{
	static const char *const bad[] = {"\x80",         "\xc0\xaf",         "\xe2\x82",
	                                  "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xff"};

	cr_assert_eq(utf8_prefix("aï猫🐈\xe9x", 12), 10);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		cr_assert_eq(utf8_prefix(bad[i], strlen(bad[i])), 0, "case %zu", i);
}
