#include "archive/side-index.h"

#include <criterion/criterion.h>
#include <errno.h>

#define START 5000
#define STAMP 7

static struct side_index_writer writer;
static struct side_index_reader reader;

static void write_example(void)
{
	side_index_add_file(&writer, "cat/10.jpg", 10, 4000, 1000);
	side_index_add_folder(&writer, "cat/empty", 9);
	side_index_add_file(&writer, "c", 1, 20, 0);
	side_index_finish(&writer, START, 512, STAMP);
}

static void free_example(void)
{
	side_index_writer_free(&writer);
}

/* As if the index were found at `start`, in a shard with this stamp. */
static int load(uint64_t start, uint64_t stamp)
{
	const struct buffer *b = &writer.bytes;
	int status =
	    side_index_locate(&reader, b->data + b->size - SIDE_INDEX_TRAILER_SIZE, start + b->size, stamp);

	if (status < 0 || reader.start != start)
		return status < 0 ? status : -EBADMSG;
	return side_index_open(&reader, b->data);
}

TestSuite(side_index, .init = write_example, .fini = free_example);

Test(side_index, gives_back_what_was_added)
{
	cr_assert_eq(writer.bytes.size % 512, 0);
	cr_assert_eq(load(START, STAMP), 0);
	cr_assert_eq(side_index_next(&reader), 1);
	cr_assert_str_eq(reader.path, "cat/10.jpg");
	cr_assert(!reader.is_folder && reader.offset == 4000 && reader.size == 1000);
	cr_assert_eq(side_index_next(&reader), 1);
	cr_assert_str_eq(reader.path, "cat/empty");
	cr_assert(reader.is_folder);
	cr_assert_eq(side_index_next(&reader), 1);
	cr_assert_str_eq(reader.path, "c");
	cr_assert(!reader.is_folder && reader.offset == 20 && reader.size == 0);
	cr_assert_eq(side_index_next(&reader), 0);
}

Test(side_index, is_stale_once_moved_or_the_shard_has_changed)
{
	cr_assert_eq(load(START + 1, STAMP), -ESTALE);
	cr_assert_eq(load(START, STAMP + 1), -ESTALE);
}

Test(side_index, no_flipped_bit_goes_unnoticed)
{
	uint8_t *bytes = (uint8_t *)writer.bytes.data;

	for (size_t bit = 0; bit < 8 * writer.bytes.size; bit++) {
		bytes[bit / 8] ^= 1U << bit % 8;
		cr_assert_lt(load(START, STAMP), 0, "bit %zu", bit);
		bytes[bit / 8] ^= 1U << bit % 8;
	}
}

Test(side_index, a_file_must_lie_before_it)
{
	free_example();
	writer = (struct side_index_writer){0};
	side_index_add_file(&writer, "a", 1, START - 10, 11);
	side_index_finish(&writer, START, 1, STAMP);
	cr_assert_eq(load(START, STAMP), 0);
	cr_assert_eq(side_index_next(&reader), -EBADMSG);
}
