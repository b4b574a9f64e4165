#include <criterion/criterion.h>
#include <stdio.h>

#include "tests/simulation/simulation.h"
#include "tests/unit/engine/flat.h"

#define MB UINT64_C(1000000)

static struct link far = {.delay = 30 * MILLISECOND, .rate = 50 * MB};
static struct node node;
static struct script readers[16];
static struct script *const reader = readers;
static struct {
	double speed; /* as a share of never waiting */
	double link;  /* the share of it that brought the files' bytes */
	double moved; /* for each byte that was read */
} result;

static void shard_name(uint32_t number, char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "shard-%u.bin", number);
}

/* With a cache of a quarter, unless the test has set another. */
static void mount(uint32_t files, uint64_t file_size)
{
	node.files = files;
	node.file_size = file_size;
	node.name = node.name ? node.name : shard_name;
	node.cache_size = node.cache_size ? node.cache_size : files * file_size / 4;
	node.source = fake_source_new(&far);
	node_start(&node);
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
		readers[i].node = &node;
}

static void stop(void)
{
	node_stop(&node);
}

static uint64_t size_of(uint32_t file)
{
	return engine_index(node.engine)->nodes[file].size;
}

static void run(void)
{
	double took = (double)scripts_run(readers, ARRAY_SIZE(readers));
	uint64_t used = 0;

	simulation_run(60 * SECOND);
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
		used += readers[i].used;
	result.speed = (double)reader->computed / took;
	result.link = (double)used * SECOND / took / (double)far.rate;
	result.moved = (double)far.bytes / (double)used;
	cr_log_info("speed %.3f, %.3f of the link, %.3f x the bytes, longest later wait %lu ms", result.speed,
	            result.link, result.moved, reader->longest_later_wait / MILLISECOND);
}

static void publish(const uint32_t *files, uint32_t count)
{
	struct schedule *schedule = node_publish(&node, 0, SCHEDULE_VERSION, count);

	for (uint32_t i = 0; i < count; i++)
		schedule->entries[i] = files[i];
	schedule->published = count;
	simulation_run(MILLISECOND);
}

static void read_whole(struct script *by, uint32_t file)
{
	script_open(by, file);
	script_read(by, file, 0, size_of(file));
	script_close(by, file);
}

TestSuite(streams, .fini = stop);

/* Shards that are loaded whole, and then trained on. */

Test(streams, the_next_shard_comes_while_this_one_is_trained_on)
{
	mount(8, 100 * MB);
	for (uint32_t file = 1; file <= 8; file++) {
		read_whole(reader, file);
		script_compute(reader, 3 * SECOND);
	}
	run();
	cr_assert_lt(reader->longest_later_wait, 100 * MILLISECOND);
	cr_assert_eq(far.bytes, 800 * MB);
}

Test(streams, a_scheduled_shard_waits_in_memory_however_long_that_takes)
{
	uint32_t order[] = {5, 2, 6, 1, 4};

	node.cache_size = 1;
	mount(6, 120 * MB);
	publish(order, ARRAY_SIZE(order));
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		read_whole(reader, order[i]);
		script_compute(reader, 200 * SECOND);
	}
	run();
	cr_assert_lt(reader->longest_later_wait, 100 * MILLISECOND);
	cr_assert_eq(far.bytes, 600 * MB);
}

Test(streams, so_does_the_next_stretch_of_one_file)
{
	mount(1, 800 * MB);
	script_open(reader, 1);
	for (uint64_t at = 0; at < 800 * MB; at += 100 * MB) {
		script_read(reader, 1, at, 100 * MB);
		script_compute(reader, 60 * SECOND);
	}
	run();
	cr_assert_lt(reader->longest_later_wait, 100 * MILLISECOND);
	cr_assert_lt(result.moved, 1.01);
}

Test(streams, a_rank_that_takes_every_fourth_shard_fetches_no_others)
{
	mount(40, 20 * MB);
	for (uint32_t file = 2; file <= 40; file += 4) {
		read_whole(reader, file);
		script_compute(reader, SECOND);
	}
	run();
	cr_assert_eq(far.bytes, 200 * MB);
	cr_assert_gt(result.speed, 0.85);
}

Test(streams, shards_in_an_order_that_nobody_knows_cost_few_guesses)
{
	uint32_t order[48];

	mount(ARRAY_SIZE(order), 10 * MB);
	flat_shuffle(order, ARRAY_SIZE(order), 3);
	for (size_t i = 0; i < ARRAY_SIZE(order) / 2; i++) {
		read_whole(reader, order[i]);
		script_compute(reader, SECOND);
	}
	run();
	cr_assert_lt(result.moved, 1.3);
}

Test(streams, one_file_from_the_middle_of_a_series_brings_no_other)
{
	mount(8, 50 * MB);
	read_whole(reader, 4);
	run();
	cr_assert_eq(far.bytes, 50 * MB);
}

Test(streams, what_random_reads_overshot_is_not_kept_for_as_long_as_the_file_is_open)
{
	unsigned seed = 1;

	node.cache_size = 1;
	mount(1, 64 * GIB);
	script_open(reader, 1);
	for (int i = 0; i < 300; i++) {
		script_read(reader, 1, (uint64_t)rand_r(&seed) % 60000 * MIB,
		            (uint64_t)(1 + rand_r(&seed) % 8) * MIB);
		script_compute(reader, SECOND);
	}
	run();
	cr_assert_lt(result.moved, 1.3);
	cr_assert_lt(metrics_values(engine_metrics(node.engine))->staged_bytes, 8 * MIB);
}

/* Parquet, as one of several ranks reads it. */

#define FOOTER (64 * KIB)

static struct {
	unsigned count, spread; /* in a file; by how many thousandths their sizes differ, either way */
	uint64_t size;
} groups;

static uint64_t group_start(uint32_t file, unsigned group)
{
	unsigned seed = file;
	uint64_t start = 4;

	while (group--)
		start += groups.size *
		         (1000 - groups.spread + (unsigned)rand_r(&seed) % (2 * groups.spread + 1)) / 1000;
	return start;
}

static uint64_t parquet_size(uint32_t file)
{
	return group_start(file, groups.count) + 2 * FOOTER;
}

static void read_row_groups(uint32_t files, unsigned rank, unsigned ranks, uint64_t step)
{
	node.size_of = parquet_size;
	mount(files, groups.count * groups.size);
	reader->request = MIB;
	for (uint32_t file = 1; file <= files; file++) {
		script_open(reader, file);
		script_read(reader, file, size_of(file) - FOOTER, FOOTER);
		for (unsigned i = rank; i < groups.count; i += ranks) {
			script_read(reader, file, group_start(file, i),
			            group_start(file, i + 1) - group_start(file, i));
			script_compute(reader, step);
		}
		script_close(reader, file);
	}
	run();
}

Test(streams, a_file_is_expected_to_be_read_like_the_last)
{
	groups = (typeof(groups)){8, 15, 2800000};
	read_row_groups(24, 0, 4, 120 * MILLISECOND);
	cr_assert_gt(result.speed, 0.9);
	cr_assert_lt(result.moved, 1.3);
}

Test(streams, also_by_the_last_rank_and_its_pool_of_threads)
{
	groups = (typeof(groups)){6, 15, 5 * MB};
	reader->thread_pool = true;
	read_row_groups(24, 2, 3, 250 * MILLISECOND);
	cr_assert_gt(result.speed, 0.9);
	cr_assert_lt(result.moved, 1.3);
}

Test(streams, row_groups_at_even_steps_in_one_file_are_foretold)
{
	groups = (typeof(groups)){400, 15, 2 * MB};
	read_row_groups(1, 1, 4, 120 * MILLISECOND);
	cr_assert_gt(result.speed, 0.9);
	cr_assert_lt(result.moved, 1.3);
}

Test(streams, so_are_many_small_ones_of_text_in_file_after_file)
{
	groups = (typeof(groups)){104, 40, MB};
	reader->thread_pool = true;
	read_row_groups(8, 5, 8, 120 * MILLISECOND);
	cr_assert_gt(result.speed, 0.85);
	cr_assert_lt(result.moved, 1.5);
}

Test(streams, the_footer_of_a_file_that_is_larger_than_a_window_comes_ahead_too)
{
	groups = (typeof(groups)){20, 15, 5 * MB};
	read_row_groups(4, 0, 1, 200 * MILLISECOND);
	cr_assert_lt(reader->longest_later_wait, 10 * MILLISECOND);
	cr_assert_lt(result.moved, 1.05);
}

/* Several shards at a time. */

/* As tf.data does: a record from each in turn, and the next file in place of one that ends. */
static void interleave(uint32_t files, uint32_t cycle, uint64_t size)
{
	mount(files, size);
	for (uint32_t first = 1; first <= files; first += cycle) {
		for (uint64_t at = 0; at < size; at += 256 * KIB) {
			for (uint32_t file = first; file < first + cycle; file++) {
				if (!at)
					script_open(reader, file);
				script_read(reader, file, at, min_u64(256 * KIB, size - at));
				if (at + 256 * KIB >= size)
					script_close(reader, file);
			}
			script_compute(reader, cycle * 8 * MILLISECOND);
		}
	}
	run();
	cr_assert_gt(result.speed, 0.93);
	cr_assert_lt(result.moved, 1.01);
}

Test(streams, four_shards_may_be_interleaved)
{
	interleave(16, 4, 24 * MIB);
}

Test(streams, or_sixteen)
{
	interleave(48, 16, 16 * MIB);
}

/* tf.data also opens the next shards, and reads a little of each, long before their turn. */
Test(streams, shards_that_are_opened_early_are_fetched_before_their_turn)
{
	uint32_t order[12];

	mount(ARRAY_SIZE(order), 22 * MIB);
	flat_shuffle(order, ARRAY_SIZE(order), 2);
	for (uint32_t i = 0; i < ARRAY_SIZE(order); i++) {
		script_open(&readers[i], order[i]);
		script_read(&readers[i], order[i], 0, 256 * KIB);
		script_compute(&readers[i], 1 + i / 4 * 4 * SECOND);
		for (uint64_t at = 256 * KIB; at < 22 * MIB; at += 256 * KIB) {
			script_read(&readers[i], order[i], at, 256 * KIB);
			script_compute(&readers[i], 40 * MILLISECOND);
		}
		script_close(&readers[i], order[i]);
	}
	run();
	for (size_t i = 4; i < ARRAY_SIZE(order); i++)
		cr_assert_lt(readers[i].longest_later_wait, 10 * MILLISECOND);
}

Test(streams, ten_scheduled_shards_that_are_loaded_at_once_stall_only_the_first_time)
{
	uint32_t order[30];

	mount(ARRAY_SIZE(order), 23 * MB);
	flat_shuffle(order, ARRAY_SIZE(order), 1);
	publish(order, node.files);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		read_whole(&readers[i % 10], order[i]);
		script_compute(&readers[i % 10], 12 * SECOND);
	}
	run();
	for (size_t i = 0; i < 10; i++)
		cr_assert_lt(readers[i].longest_later_wait, 100 * MILLISECOND);
	cr_assert_lt(result.moved, 1.01);
}

Test(streams, a_scheduled_shard_that_another_has_overtaken_still_comes_ahead)
{
	uint32_t order[] = {7, 2, 5, 9, 4, 11}, opened[] = {7, 4, 2, 5, 9};

	mount(12, 23 * MB);
	publish(order, ARRAY_SIZE(order));
	for (size_t i = 0; i < ARRAY_SIZE(opened); i++) {
		read_whole(reader, opened[i]);
		script_compute(reader, i ? 5 * SECOND : 0);
	}
	run();
	cr_assert_lt(reader->longest_later_wait, 100 * MILLISECOND);
}

/* A transformer's weights. In the file the layers are sorted as text, and so are the tensors in each. */

#define LAYERS 12
#define HEADER (12 * KIB)

/* down, gate, up, k, o, q, v, in the model's units; and the order in which the model has them. */
static const unsigned tensor_sizes[] = {14, 14, 14, 1, 4, 4, 1}, model_order[] = {5, 3, 6, 4, 1, 2, 0};
static const unsigned layer_places[LAYERS] = {0, 1, 4, 5, 6, 7, 8, 9, 10, 11, 2, 3};
#define LAYER_SIZE 52
#define EMBEDDING_SIZE 40

static void load_slices(struct script *by, uint64_t unit, bool in_model_order, unsigned rank, unsigned ranks)
{
	script_open(by, 1);
	script_read(by, 1, 0, HEADER);
	script_read(by, 1, HEADER + rank * (EMBEDDING_SIZE * unit / ranks), EMBEDDING_SIZE * unit / ranks);
	for (unsigned layer = 0; layer < LAYERS; layer++) {
		for (size_t i = 0; i < ARRAY_SIZE(tensor_sizes); i++) {
			size_t tensor = in_model_order ? model_order[i] : i;
			uint64_t start =
			    EMBEDDING_SIZE + LAYER_SIZE * (in_model_order ? layer_places[layer] : layer);
			uint64_t slice = tensor_sizes[tensor] * unit / ranks;

			for (size_t before = 0; before < tensor; before++)
				start += tensor_sizes[before];
			script_read(by, 1, HEADER + start * unit + rank * slice, slice);
		}
	}
	script_close(by, 1);
}

static void load_weights(uint64_t unit, bool in_model_order, unsigned ranks)
{
	mount(1, HEADER + (EMBEDDING_SIZE + LAYERS * LAYER_SIZE) * unit);
	for (unsigned rank = 0; rank < ranks; rank++)
		load_slices(&readers[rank], unit, in_model_order, rank, ranks);
	run();
	/* Layers that came early are still copied at the end, which tells on a link nearly as fast as that.
	 */
	cr_assert_gt(result.link, far.rate > GIB && in_model_order ? 0.88 : 0.9);
	cr_assert_lt(result.moved, 1.1);
}

/* 10 Gbit/s at 60 ms. Its ramp takes about a second, so the model is larger too. */
static void load_weights_from_afar(bool in_model_order, unsigned ranks)
{
	far = (struct link){.delay = 60 * MILLISECOND, .rate = 1250 * MB};
	node.cache_size = 32 * GIB;
	load_weights(24 * MIB, in_model_order, ranks);
}

Test(streams, weights_in_the_order_of_the_file_fill_the_link)
{
	load_weights(MIB / 2, false, 1);
}

Test(streams, so_do_weights_in_the_order_of_the_model)
{
	load_weights(MIB / 2, true, 1);
}

Test(streams, and_two_ranks_that_each_take_half_of_each)
{
	load_weights(MIB / 2, false, 2);
}

Test(streams, and_eight_in_the_order_of_the_model)
{
	load_weights(2 * MIB, true, 8);
}

Test(streams, weights_in_the_order_of_the_model_fill_a_long_fast_link)
{
	load_weights_from_afar(true, 1);
}

Test(streams, a_rank_that_is_alone_on_its_node_fetches_little_more_than_its_slices)
{
	mount(1, HEADER + (EMBEDDING_SIZE + LAYERS * LAYER_SIZE) * 2 * MIB);
	load_slices(reader, 2 * MIB, false, 1, 2);
	run();
	cr_assert_lt(result.moved, 1.3);
}

Test(streams, slices_fill_a_long_fast_link)
{
	load_weights_from_afar(false, 2);
}
