#include <criterion/criterion.h>
#include <stdio.h>

#include "tests/simulation/simulation.h"
#include "tests/unit/engine/flat.h"

#define PHOTO (110 * KIB)

static struct link far = {.delay = 30 * MILLISECOND, .rate = 50 * MIB};
static struct node node = {.file_size = PHOTO};
static struct script readers[4] = {{.node = &node}, {.node = &node}, {.node = &node}, {.node = &node}};

/* With a cache of a quarter. */
static void mount(uint32_t files, uint32_t folders)
{
	node.files = files;
	node.folders = folders;
	node.cache_size = files * node.file_size / 4;
	node.source = fake_source_new(&far);
	node_start(&node);
}

static void stop(void)
{
	node_stop(&node);
}

static void load(struct script *reader, uint32_t file)
{
	script_open(reader, file);
	script_close(reader, file);
}

static void assert_foreseen(unsigned percent, double most_bytes)
{
	uint64_t opens = 0, misses = 0, used = 0;

	scripts_run(readers, ARRAY_SIZE(readers));
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		opens += readers[i].opens;
		misses += readers[i].misses;
		used += readers[i].used;
	}
	cr_log_info("%lu of %lu opens missed, %.2f x the bytes", misses, opens,
	            (double)far.bytes / (double)used);
	cr_assert_geq(100 * (opens - misses), percent * opens);
	cr_assert_leq(far.bytes, most_bytes * (double)used);
}

static void read_in_order(uint32_t first, uint32_t step)
{
	for (uint32_t file = first; file <= node.files; file += step)
		load(readers, file);
}

static void unpadded(uint32_t number, char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "%u.jpg", number);
}

static void with_gaps(uint32_t number, char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "frame_%u_v2.png", 7 * number + number % 5);
}

static void in_pairs(uint32_t number, char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "%u.%s", number / 2, number % 2 ? "json" : "jpg");
}

static uint64_t photos_then_labels(uint32_t file)
{
	return file <= node.files / node.folders ? PHOTO : 20;
}

TestSuite(trails, .fini = stop);

Test(trails, the_listing_is_followed_from_folder_to_folder)
{
	mount(3000, 100);
	read_in_order(1, 1);
	assert_foreseen(99, 1);
}

Test(trails, numbers_are_followed_in_their_order)
{
	node.name = unpadded;
	mount(12000, 0);
	read_in_order(1, 1);
	assert_foreseen(99, 1.1);
}

Test(trails, numbers_may_have_gaps_and_go_on_in_the_next_folder)
{
	node.name = with_gaps;
	mount(3000, 20);
	read_in_order(1, 1);
	assert_foreseen(98, 1.1);
}

Test(trails, a_label_may_lie_beside_each_numbered_image)
{
	node.name = in_pairs;
	mount(3000, 0);
	read_in_order(1, 1);
	assert_foreseen(98, 1.1);
}

static void read_in_step(uint32_t folders)
{
	node.size_of = photos_then_labels;
	mount(2000 * folders, folders);
	for (uint32_t number = 1; number <= 2000; number++)
		for (uint32_t folder = 0; folder < folders; folder++)
			load(readers, folder * 2000 + number);
	assert_foreseen(98, 1.1);
}

Test(trails, labels_keep_step_with_images_that_fill_the_link)
{
	read_in_step(2);
}

Test(trails, so_do_four_folders_in_numeric_order)
{
	node.name = unpadded;
	read_in_step(4);
}

Test(trails, a_rank_that_takes_every_eighth_file_fetches_no_others)
{
	mount(8000, 0);
	read_in_order(3, 8);
	assert_foreseen(98, 1.05);
}

Test(trails, nor_one_that_takes_every_third_by_number)
{
	node.name = unpadded;
	mount(3000, 0);
	read_in_order(2, 3);
	assert_foreseen(97, 1.1);
}

Test(trails, workers_may_take_batches_in_turn)
{
	mount(8192, 0);
	for (uint32_t file = 0; file < node.files; file++) {
		load(&readers[file / 64 % 4], 1 + file);
		script_compute(&readers[file / 64 % 4], 10 * MILLISECOND);
	}
	assert_foreseen(99, 1.05);
}

Test(trails, or_files_in_turn)
{
	mount(8192, 0);
	for (uint32_t file = 0; file < node.files; file++) {
		load(&readers[file % 4], 1 + file);
		script_compute(&readers[file % 4], (10 + file % 4) * MILLISECOND);
	}
	assert_foreseen(99, 1.1);
}

Test(trails, a_shuffle_is_no_trail_even_after_a_scan)
{
	uint32_t order[4000];

	mount(ARRAY_SIZE(order), 0);
	flat_shuffle(order, ARRAY_SIZE(order), 1);
	for (uint32_t file = 1; file <= 100; file++)
		load(readers, file);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		load(readers, order[i]);
	assert_foreseen(0, 1.1);
}

Test(trails, a_file_that_is_checked_and_then_decoded_comes_once_though_the_cache_is_full)
{
	mount(2000, 0);
	for (uint32_t file = 1; file <= node.files; file++) {
		load(readers, file);
		load(readers, file);
	}
	assert_foreseen(99, 0.501);
}
