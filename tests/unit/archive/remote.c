#include "archive/remote.h"

#include <criterion/criterion.h>
#include <string.h>

#include "../scan/fake-source.h"
#include "base/mem.h"
#include "base/thread.h"

#define FILE_SIZE (40 * MIB + 123)

static struct {
	uint8_t *bytes;
	struct fake_source fake;
	struct reader *reader;
	bool (*body)(void);
	bool right, ended;
	struct loop_job job;
} run;

static void *run_body(void *unused)
{
	run.right = run.body();
	reader_close(run.reader);
	loop_post(run.fake.loop, &run.job);
	return unused;
}

static void on_ended(struct loop_job *job UNUSED)
{
	run.ended = true;
}

static void read_remotely(bool (*body)(void), uint64_t read_ahead)
{
	AUTO_FREE uint64_t *words = mem_alloc(FILE_SIZE + 8);
	const struct fake_file files[] = {{.path = "f", .data = words, .size = FILE_SIZE}, {0}};
	struct remote_config config = {.source = &run.fake.source, .read_ahead = read_ahead};
	pthread_t thread;

	for (uint64_t i = 0; i <= FILE_SIZE / 8; i++)
		words[i] = i * 0x9e3779b97f4a7c15;
	cr_assert_eq(loop_new("threads", &config.loop, NULL), 0);
	fake_source_init(&run.fake, config.loop, files);
	run.bytes = (uint8_t *)words;
	run.body = body;
	run.ended = false;
	run.job = (struct loop_job){.done = on_ended};
	run.reader = remote_open(&config, "f", &(struct index_node){.size = FILE_SIZE});
	cr_assert_eq(thread_start(&thread, run_body, NULL), 0);
	while (!run.ended)
		loop_run_once(config.loop);
	pthread_join(thread, NULL);
	loop_free(config.loop);
	cr_assert(run.right);
}

static bool views_rightly(uint64_t offset, uint64_t length)
{
	struct cursor view;

	length = min_u64(length, FILE_SIZE - offset);
	return reader_view(run.reader, offset, length, &view, NULL) == 0 && view.left == length &&
	       memcmp(view.at, run.bytes + offset, length) == 0;
}

static bool wander(void)
{
	unsigned seed = 1;
	uint64_t offset = 0;
	bool right = true;

	for (int i = 0; right && i < 60; i++) {
		uint64_t step = (uint64_t)rand_r(&seed) % (i % 5 ? MIB : 8 * MIB);

		offset = (offset + (i % 4 ? step : FILE_SIZE - step)) % FILE_SIZE;
		right = views_rightly(offset, (uint64_t)rand_r(&seed) % (i % 3 ? 600 : MIB));
	}
	return right;
}

Test(threads_remote, views_are_right_wherever_they_jump)
{
	read_remotely(wander, 0);
	read_remotely(wander, 8 * MIB);
}

static uint64_t stride;

static bool stride_through(void)
{
	bool right = true;

	for (uint64_t offset = 0; right && offset < FILE_SIZE; offset += stride)
		right = views_rightly(offset, 512);
	return right;
}

Test(threads_remote, short_skips_are_read_through_once_and_long_ones_not_at_all)
{
	stride = 110 * KIB;
	read_remotely(stride_through, 64 * MIB);
	cr_assert_eq(run.fake.bytes, FILE_SIZE);
	stride = 10 * MIB;
	read_remotely(stride_through, 64 * MIB);
	cr_assert_lt(run.fake.bytes, FILE_SIZE / 8);
}

static bool read_many_ranges(void)
{
	static struct reader_range ranges[3000];
	static uint8_t data[ARRAY_SIZE(ranges)][16];

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		ranges[i] = (struct reader_range){i * 9973, i % 17, data[i]};
	bool right =
	    views_rightly(0, 1) && reader_read_ranges(run.reader, ranges, ARRAY_SIZE(ranges), NULL) == 0;
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		right = right && memcmp(data[i], run.bytes + ranges[i].offset, ranges[i].length) == 0;
	return right && reader_read(run.reader, FILE_SIZE - 1, data, 2, NULL) < 0;
}

Test(threads_remote, any_number_of_ranges_can_be_asked_for_at_once)
{
	read_remotely(read_many_ranges, 0);
}
