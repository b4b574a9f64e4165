#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "base/mem.h"
#include "source/tier/catalog.h"
#include "source/tier/layout.h"

#define FILE_SIZE (3 * SEGMENT_WINDOW + 12345)
#define SEGMENTS 12

static uint64_t draw(uint64_t *state, uint64_t below)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return (*state >> 33) % below;
}

static struct segment_span draw_range(uint64_t *state)
{
	uint64_t offset = draw(state, FILE_SIZE);

	return (struct segment_span){offset, 1 + draw(state, min_u64(FILE_SIZE - offset, 200 * KIB))};
}

static const struct segment_piece *piece_at(const struct buffer *pieces, size_t i)
{
	return (const struct segment_piece *)pieces->data + i;
}

static int extract(const struct buffer *segment, const struct segment_piece *piece, struct segment_key key,
                   struct segment_span range, void *out)
{
	struct segment_span span = segment_locate(piece, range);

	cr_assert(span.offset + span.length <= segment->size);
	return segment_extract(piece, key, range,
	                       &(struct buffer){segment->data + span.offset, span.length, 0}, out);
}

Test(tier_format, any_range_is_found_where_pieces_cover_it_and_nowhere_else)
{
	struct segment_key key = segment_key(1, "large", FILE_SIZE, 2);
	AUTO_FREE uint8_t *file = mem_alloc(FILE_SIZE), *covered = mem_zero(FILE_SIZE, 1),
	                  *out = mem_alloc(FILE_SIZE);
	struct buffer segments[SEGMENTS];
	struct catalog *catalog = catalog_new();
	uint64_t state = 1, found = 0, missed = 0;

	for (size_t i = 0; i < FILE_SIZE; i++)
		file[i] = (uint8_t)draw(&state, 256);
	for (uint32_t number = 0; number < SEGMENTS; number++) {
		struct segment_builder builder = {0};
		AUTO_BUFFER struct buffer pieces = {0};
		bool dropped = number % 4 == 1;

		for (int i = 0; i < 4; i++) {
			struct segment_span range = draw_range(&state);

			if (!dropped)
				memset(covered + range.offset, 1, range.length);
			for (uint64_t added; range.length; range.offset += added, range.length -= added)
				added = segment_add(&builder, key, range, file + range.offset);
		}
		struct buffer *segment = &segments[number];
		uint64_t table = segment_finish(&builder, segment);

		cr_assert(segment_is_intact(segment, table));
		cr_assert_eq(
		    segment_parse_table(segment->data + segment->size - table, table, segment->size, &pieces),
		    0);
		for (size_t i = 0; i < pieces.size / sizeof(struct segment_piece); i++)
			catalog_add(catalog, number, piece_at(&pieces, i));
		if (dropped)
			catalog_drop(catalog, number);
	}
	for (int i = 0; i < 300; i++) {
		struct segment_span range = draw_range(&state);
		struct catalog_match match = catalog_find(catalog, key, range);

		cr_assert(match.length > 0 && match.length <= range.length);
		cr_assert(!memchr(covered + range.offset, !match.found, match.length));
		range.length = match.length;
		*(match.found ? &found : &missed) += 1;
		if (!match.found)
			continue;
		cr_assert_eq(extract(&segments[match.segment], &match.piece, key, range, out), 0);
		cr_assert_eq(memcmp(out, file + range.offset, range.length), 0);
	}
	cr_assert(found > 30 && missed > 30);
	for (size_t i = 0; i < SEGMENTS; i++)
		buffer_free(&segments[i]);
	catalog_free(catalog);
}

/* "hello" at offset 7 of version 3 of the 12 bytes of "a/b", in dataset 1. */
static const char version_1[] =
    "\x68\x65\x6c\x6c\x6f\x27\x8d\x78\x92\xf9\x73\x41\xb7\x6d\x64\x73\x66\x73\x73\x65\x67"
    "\x01\x00\x00\x00\x01\x00\x00\x00\xfa\xef\x32\xd0\x85\xd3\xec\xa4\x1a\x73\x5a\xd0\x14"
    "\xa9\x0e\xed\x07\x00\x00\x00\x05\x00\x00\x00\x6d\x32\xc3\xc2\x60\x33\x1b\x9a";
#define VERSION_1_TABLE 48

static int read_version_1(const char *bytes, struct segment_key key, uint64_t offset, char out[5])
{
	struct buffer segment = {(char *)bytes, sizeof(version_1) - 1, 0};
	AUTO_BUFFER struct buffer pieces = {0};
	int status = segment_parse_table(bytes + segment.size - VERSION_1_TABLE, VERSION_1_TABLE,
	                                 segment.size, &pieces);

	return status < 0
	           ? status
	           : extract(&segment, piece_at(&pieces, 0), key, (struct segment_span){offset, 5}, out);
}

Test(tier_format, version_1_is_written_and_read_as_released)
{
	struct segment_key key = segment_key(1, "a/b", 12, 3);
	struct segment_builder builder = {0};
	AUTO_BUFFER struct buffer segment = {0};
	char out[5];

	segment_add(&builder, key, (struct segment_span){7, 5}, "hello");
	cr_assert_eq(segment_finish(&builder, &segment), VERSION_1_TABLE);
	cr_assert(segment.size == sizeof(version_1) - 1 &&
	          memcmp(segment.data, version_1, segment.size) == 0);
	cr_assert_eq(read_version_1(version_1, key, 7, out), 0);
	cr_assert_eq(memcmp(out, "hello", 5), 0);
}

Test(tier_format, bytes_pass_only_for_what_they_are)
{
	struct segment_key key = segment_key(1, "a/b", 12, 3);
	const struct segment_key others[] = {segment_key(2, "a/b", 12, 3), segment_key(1, "a/c", 12, 3),
	                                     segment_key(1, "a/b", 13, 3), segment_key(1, "a/b", 12, 4)};
	char copy[sizeof(version_1)], out[5];

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		cr_assert_eq(read_version_1(version_1, others[i], 7, out), -EBADMSG);
	cr_assert_eq(read_version_1(version_1, key, SEGMENT_WINDOW + 7, out), -EBADMSG);
	for (size_t bit = 0; bit < 8 * (sizeof(version_1) - 1); bit++) {
		memcpy(copy, version_1, sizeof(copy));
		copy[bit / 8] = (char)(copy[bit / 8] ^ 1 << bit % 8);
		cr_assert_eq(read_version_1(copy, key, 7, out), -EBADMSG);
		cr_assert(!segment_is_intact(&(struct buffer){copy, sizeof(copy) - 1, 0}, VERSION_1_TABLE));
	}
}

Test(tier_format, only_our_own_names_are_objects)
{
	static const char names[] =
	    "segment-2-a-30-20\0segment-1-a-30-20\0segment-01-a-30-20\0segment-1-A-30-20\0"
	    "segment-1-a-30\0segment-1-a-30-20.bak\0segments-1-a-30-20\0.nfs0001\0segment\0"
	    "segment-1-a-ffffffffffffffff-20\0limit-1-0-0-400";
	AUTO_BUFFER struct buffer objects = {0}, paths = {0};

	layout_parse(&(struct buffer){(char *)names, sizeof(names), 0}, &objects);
	layout_for_each (object, &objects)
		buffer_printf(&paths, "%s ", layout_path("d", object).text);
	cr_assert_str_eq(paths.data, "d/segment-1-a-30-20 d/segment-2-a-30-20 d/limit-1-0-0-400 ");
}
