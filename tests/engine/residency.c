#include <criterion/criterion.h>

#include "base/mem.h"
#include "tests/simulation/simulation.h"

static struct link far = {.delay = MILLISECOND};
static struct node node;

static void mount(uint32_t files, uint64_t file_size, uint64_t cache_size)
{
	node = (struct node){.files = files,
	                     .file_size = file_size,
	                     .cache_size = cache_size,
	                     .source = fake_source_new(&far)};
	node_start(&node);
}

static void stop(void)
{
	cr_assert_leq(fake_cache_counts(node.cache)->peak, node.cache_size);
	node_stop(&node);
}

TestSuite(residency, .fini = stop);

/* Returns the share that came from the source. */
static double read_through(uint32_t file, uint64_t offset, uint64_t size)
{
	uint64_t before = far.bytes;

	cr_assert_eq(node_read(&node, file, offset, size), 0);
	simulation_run(SECOND);
	return (double)(far.bytes - before) / (double)size;
}

Test(residency, a_file_larger_than_the_cache_keeps_a_steady_share)
{
	mount(1, 256 * MIB, 64 * MIB);
	read_through(1, 0, 256 * MIB);
	for (int pass = 0; pass < 4; pass++)
		cr_assert_lt(read_through(1, 0, 256 * MIB), 0.77);
	cr_assert_leq(fake_cache_counts(node.cache)->written, 64 * MIB);
}

Test(residency, a_part_that_is_no_longer_read_makes_way_for_another_part)
{
	mount(1, GIB, 64 * MIB);
	read_through(1, 0, 64 * MIB);
	for (int pass = 0; pass < 20; pass++)
		read_through(1, 512 * MIB, 16 * MIB);
	cr_assert_lt(read_through(1, 512 * MIB, 16 * MIB), 0.02);
	cr_assert_gt(engine_at_hand(node.engine, 1, 56 * MIB, 4 * MIB) +
	                 engine_at_hand(node.engine, 1, 0, 4 * MIB),
	             0, "the rest stays");
}

Test(residency, a_file_that_is_read_but_never_opened_again_stays)
{
	mount(40, 16 * MIB, 64 * MIB);
	cr_assert_eq(node_open(&node, 1), 0);
	read_through(1, 0, 16 * MIB);
	for (uint32_t round = 0; round < 60; round++) {
		cr_assert_eq(node_open(&node, 10 + round % 3 * 10), 0);
		read_through(10 + round % 3 * 10, 0, 16 * MIB);
		cr_assert_eq(node_open(&node, 35), 0);
		cr_assert_lt(read_through(1, MIB, 8 * MIB), 0.01);
	}
}

static void note_status(void *context, int status, const struct warm_progress *progress UNUSED,
                        const char *why UNUSED)
{
	*(int *)context = status;
}

static int warm(uint32_t first, uint32_t count)
{
	uint32_t *files = mem_zero(count, sizeof(*files));
	int status = 1;

	for (uint32_t i = 0; i < count; i++)
		files[i] = first + i;
	engine_warm(node.engine, files, count, note_status, &status);
	simulation_run(20 * SECOND);
	return status;
}

Test(residency, a_warm_takes_only_as_much_of_a_large_file_as_it_needs)
{
	mount(2, 128 * MIB, 192 * MIB);
	cr_assert_eq(warm(1, 1), 0);
	cr_assert_eq(warm(2, 1), 0);
	cr_assert(engine_is_cached(node.engine, 2));
	cr_assert_geq(fake_cache_counts(node.cache)->used, 176 * MIB);
	cr_assert_lt(read_through(1, 0, 128 * MIB), 0.65);
}

Test(residency, a_warm_fills_the_cache_to_the_last_byte_in_one_pass)
{
	node = (struct node){.files = 1000,
	                     .file_size = 10 * KIB,
	                     .cache_size = 10000 * KIB,
	                     .write_time = 5 * MILLISECOND,
	                     .source = fake_source_new(&far)};
	node_start(&node);
	cr_assert_eq(warm(1, 1000), 0);
	cr_assert_eq(far.reads, 1000);
	cr_assert_eq(fake_cache_counts(node.cache)->used, node.cache_size);
}
