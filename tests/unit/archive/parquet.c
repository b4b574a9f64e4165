#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "archive/parquet/codec.h"
#include "archive/parquet/integers.h"
#include "archive/parquet/spec.h"
#include "archive/parquet/thrift.h"

#define BYTES(text) cursor_make(text, sizeof(text) - 1)

Test(thrift, reads_what_it_wrote_and_no_part_of_it)
{
	struct thrift_writer w = {0};
	struct thrift_struct outer, inner;

	thrift_add_number(&w, 1, THRIFT_I64, INT64_MIN);
	thrift_begin_list(&w, 3, THRIFT_I32, 20);
	for (int i = 0; i < 20; i++)
		thrift_add_number(&w, THRIFT_ELEMENT, THRIFT_I32, i);
	thrift_begin_struct(&w, 4);
	thrift_add_text(&w, 2, "cat");
	thrift_end_struct(&w);
	thrift_add_wide_i32(&w, 5, 300);
	thrift_end_struct(&w);
	for (size_t size = 0; size <= w.bytes.size; size++) {
		struct cursor c = cursor_make(w.bytes.data, size);

		cr_assert_eq(thrift_read_struct(&c, &outer), size == w.bytes.size);
	}
	cr_assert_eq(outer.field[1].number, INT64_MIN);
	cr_assert_eq(outer.field[2].type, THRIFT_ABSENT);
	cr_assert_eq(outer.field[3].number, 20);
	cr_assert_eq(outer.field[5].number, 300);
	cr_assert(thrift_open(&outer.field[4], &inner) && records_text_is(inner.field[2].bytes, "cat"));
	buffer_free(&w.bytes);
}

Test(thrift, endless_nesting_is_refused)
{
	static uint8_t structs[1000000];
	struct cursor c = cursor_make(structs, sizeof(structs));
	struct thrift_struct out;

	memset(structs, 0x10 | THRIFT_STRUCT, sizeof(structs));
	cr_assert_not(thrift_read_struct(&c, &out));
}

Test(parquet, runs_are_packed_or_repeated)
{
	struct parquet_runs runs = {.data = BYTES("\x03\x88\xc6\xfa\x04\x05"), .width = 3};

	for (uint64_t i = 0; i < 10; i++)
		cr_assert_eq(parquet_runs_next(&runs), i < 8 ? i : 5);
	cr_assert_not(runs.data.failed);
	parquet_runs_next(&runs);
	cr_assert(runs.data.failed);
}

Test(parquet, deltas_end_where_what_follows_begins)
{
	static const uint64_t values[] = {7, 5, 3, 1, 2, 3, 4, 5};
	struct parquet_deltas deltas;

	parquet_deltas_open(&deltas, BYTES("\x08\x01\x08\x0e\x03\x02\xc0\x3f"
	                                   "rest"));
	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		cr_assert_eq(parquet_deltas_next(&deltas), values[i]);
	cr_assert(records_text_is(deltas.data, "rest"));
}

Test(parquet, a_page_that_claims_too_much_is_refused_before_it_is_decoded)
{
	struct archive_extent vast = {.length = MIB, .size = 2 * GIB};
	struct archive_extent unlikely = {.length = 10, .size = MIB};

	cr_assert_eq(parquet_choose_codec(PARQUET_ZSTD, &vast, NULL), -EFBIG);
	cr_assert_lt(parquet_choose_codec(PARQUET_SNAPPY, &unlikely, NULL), 0);
}

#ifdef HAVE_LZ4
/* pyarrow reads these, but no longer writes them. */
Test(parquet, lz4_pages_are_read_with_hadoops_sizes_or_without)
{
	const struct cursor pages[] = {BYTES("\0\0\0\2\0\0\0\3\x20pa\0\0\0\2\0\0\0\3\x20ge"),
	                               BYTES("\x40page")};

	for (size_t i = 0; i < ARRAY_SIZE(pages); i++) {
		struct index_node node = {.size = 4, .length = pages[i].left, .codec = CODEC_PARQUET_LZ4};
		char out[5] = "";

		cr_assert_eq(parquet_decode_page(&node, pages[i].at, out, NULL), 0);
		cr_assert_str_eq(out, "page");
		node.length--;
		cr_assert_eq(parquet_decode_page(&node, pages[i].at, out, NULL), -EBADMSG);
	}
}
#endif
