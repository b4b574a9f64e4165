#include "engine/prefetch/tensors.h"

#include <criterion/criterion.h>
#include <string.h>

static struct landmarks parse(const char *header)
{
	return landmarks_of_tensors(cursor_make(header, strlen(header)), 100);
}

Test(tensors, starts_are_sorted_and_what_is_no_tensor_is_passed_over)
{
	struct landmarks t =
	    parse("{\"b\": {\"data_offsets\": [70, 90]}, \"__metadata__\": {\"data_offsets\": \"5\"},"
	          "\"c\": {\"data_offsets\": [-1, 0]}, \"d\": 4, \"a\": {\"data_offsets\": [0, 70]}}   ");

	cr_assert_eq(t.count, 2);
	cr_assert_eq(t.starts[0], 100);
	cr_assert_eq(t.starts[1], 170);
	free(t.starts);
}

Test(tensors, layers_come_by_their_numbers_from_where_the_reader_is_and_the_head_last)
{
	struct landmarks t = parse(
	    "{\"head\": {\"data_offsets\": [0, 10]}, \"layers.1.b\": {\"data_offsets\": [10, 20]},"
	    "\"layers.1.a\": {\"data_offsets\": [20, 30]}, \"layers.10.a\": {\"data_offsets\": [30, 40]},"
	    "\"layers.2.a\": {\"data_offsets\": [40, 50]}, \"layers.9.a\": {\"data_offsets\": [50, 60]}}");
	static const uint64_t expected[][2] = {{145, 160}, {130, 140}, {100, 130}};

	cr_assert_eq(t.stretches, ARRAY_SIZE(expected));
	for (size_t i = 0; i < t.stretches; i++) {
		struct span span = tensors_stretch(&t, 145, i);

		cr_assert(span.start == expected[i][0] && span.end == expected[i][1], "turn %zu", i);
	}
	free(t.starts);
}

Test(tensors, a_damaged_header_has_none)
{
	const char *headers[] = {"", "[1]", "{\"a\": {\"data_offsets\": [0, ", "\xff\xfe"};

	for (size_t i = 0; i < ARRAY_SIZE(headers); i++) {
		struct landmarks t = parse(headers[i]);

		cr_assert_eq(t.count, 0);
		free(t.starts);
	}
}

/* Of 100 tensors of 8 MiB, three are read this far. */
static bool are_skimmed(uint64_t step, uint64_t from, uint64_t to)
{
	uint64_t starts[100];
	struct footprint read = {.size = ARRAY_SIZE(starts) * 8 * MIB};

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
		starts[i] = i * 8 * MIB;
	for (size_t i = 1; i <= 3; i++)
		footprint_add(&read,
		              (struct span){.start = starts[i * step] + from, .end = starts[i * step] + to});
	read.landmarks = (struct landmarks){starts, .count = ARRAY_SIZE(starts)};
	return tensors_are_skimmed(&read);
}

Test(tensors, a_dataset_s_samples_are_no_skim)
{
	cr_assert(are_skimmed(2, 0, 128 * KIB));
	cr_assert_not(are_skimmed(30, 0, 128 * KIB), "tensors at random");
	cr_assert_not(are_skimmed(2, MIB, MIB + 128 * KIB), "rows inside tensors");
	cr_assert_not(are_skimmed(2, 0, 8 * MIB), "whole tensors");
}

Test(tensors, a_place_keeps_its_distance_from_the_nearest_landmark)
{
	struct landmarks from = {(uint64_t[]){4, 1000, 2000, 3000}, .count = 4},
	                 fewer = {(uint64_t[]){4, 500}, .count = 2};
	struct landmarks more = {(uint64_t[]){4, 1500, 1700, 5000, 9000}, .count = 5};

	cr_assert_eq(landmarks_translate(&from, &more, 0, 0), 0);
	cr_assert_eq(landmarks_translate(&from, &more, 990, 0), 1490);
	cr_assert_eq(landmarks_translate(&from, &more, 2010, 0), 1710);
	cr_assert_eq(landmarks_translate(&from, &more, 2010, 1), 5010);
	cr_assert_eq(landmarks_translate(&from, &fewer, 2000, 0), 500);
}

Test(tensors, of_a_longer_table_only_a_reader_of_everything_is_expected_to_go_on_to_the_footer)
{
	struct footprint read = {.size = 31 * MIB,
	                         .landmarks = {(uint64_t[]){4, 10 * MIB, 20 * MIB, 30 * MIB}, .count = 4}};
	struct footprint longer = {
	    .size = 91 * MIB,
	    .landmarks = {(uint64_t[]){4, 15 * MIB, 17 * MIB, 50 * MIB, 90 * MIB}, .count = 5}};

	footprint_add(&read, (struct span){.start = 20 * MIB, .end = 30 * MIB});
	cr_assert_eq(footprint_part(&read, 0, &longer).end, 50 * MIB);
	read.tail = 12 * MIB; /* as when a short last group is taken for a part of it */
	cr_assert_eq(footprint_tail(&read, &longer), 79 * MIB - LANDMARKS_PAGES);
	footprint_add(&read, (struct span){.end = 20 * MIB});
	cr_assert_eq(footprint_part(&read, 0, &longer).end, longer.size);
}
