#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/mem.h"
#include "report/attributes.h"
#include "report/json.h"
#include "report/page.h"
#include "report/prometheus.h"
#include "report/text.h"
#include "stats/trace.h"

#define NO_SUCH_PROCESS 5000000 /* above any pid_max */

static struct metrics *m;
static struct buffer copy;
static uint64_t origin;

static const struct record *look(void)
{
	buffer_cut(&copy, 0);
	cr_assert_eq(metrics_request(m, RECORD_GET, &copy), 0);
	return (const struct record *)copy.data;
}

static void set_up(void)
{
	m = metrics_new();
	origin = look()->counts.began;
}

static void tear_down(void)
{
	metrics_free(m);
	buffer_free(&copy);
}

TestSuite(metrics, .init = set_up, .fini = tear_down);

static void open_at(uint32_t reader, int schedule, uint32_t epoch, uint64_t start, uint64_t end)
{
	metrics_open(m, &(struct metrics_open){reader, 1, false, false, OPEN_LATE, CAUSE_SOURCE, schedule,
	                                       epoch, 100, origin + start, origin + end});
}

static void publish(int slot, const char *folder, uint32_t rank, uint64_t strayed)
{
	struct metrics_schedule schedule = {.serial = (uint64_t)slot, .rank = rank, .strayed = strayed};

	snprintf(schedule.folder, sizeof(schedule.folder), "%s", folder);
	metrics_schedule(m, slot, &schedule);
}

static void expect_xattr(const char *key, const char *value)
{
	AUTO_BUFFER struct buffer out = {0};

	cr_assert_eq(attributes_add_value(&out, metrics_record(m), key), 0);
	cr_assert_str_eq(out.data, value, "%s is %s", key, out.data);
}

Test(metrics, percentiles_are_within_seven_percent)
{
	for (uint64_t duration = 1; duration < 3600 * SECOND; duration += duration / 9 + 1) {
		struct histogram h = {0};

		histogram_add(&h, 0);
		histogram_add(&h, duration);
		histogram_add(&h, UINT64_MAX);
		cr_assert_float_eq((double)histogram_percentile(&h, 0.5) / (double)duration, 1, 0.07);
		cr_assert_leq(histogram_floor(histogram_bucket(duration)), duration);
		cr_assert_gt(histogram_floor(histogram_bucket(duration) + 1), duration);
	}
}

Test(metrics, overlapping_waits_count_once_and_long_pauses_not_at_all)
{
	open_at(NO_SUCH_PROCESS, -1, 0, SECOND, 3 * SECOND);
	open_at(NO_SUCH_PROCESS, -1, 0, 2 * SECOND, 4 * SECOND);
	open_at(NO_SUCH_PROCESS, -1, 0, 9 * SECOND, 10 * SECOND);
	open_at(NO_SUCH_PROCESS, -1, 0, 100 * SECOND, 100 * SECOND + SECOND / 2);
	expect_xattr("wait_seconds", "4.500000");
	expect_xattr("elsewhere_seconds", "5");
	expect_xattr("opens", "4");
	cr_assert_eq(attributes_add_value(&copy, metrics_record(m), "nonsense"), -ENODATA);
}

Test(metrics, ranges_are_the_bytes_used_and_reads_are_waits_by_their_cause)
{
	publish(0, "train", 0, 0);
	metrics_ranges(m, 0, 3, 10, 4000, origin + SECOND);
	metrics_read(m, NO_SUCH_PROCESS, (struct extent){1, 0, 0}, CAUSE_FORESEEN, origin + SECOND,
	             origin + 3 * SECOND);
	metrics_read(m, NO_SUCH_PROCESS, (struct extent){1, 0, 1000}, CAUSE_SOURCE, origin + 3 * SECOND,
	             origin + 4 * SECOND);
	metrics_values(m)->source.bytes = 7500;
	metrics_tick(m, origin + 5 * SECOND);
	expect_xattr("ranges", "10");
	expect_xattr("bytes_served", "5000");
	expect_xattr("read_amplification", "1.500000");
	expect_xattr("wait_foreseen_seconds", "2");
	expect_xattr("wait_unforeseen_seconds", "1");
	expect_xattr("wait_unforeseen_read_seconds", "1");
	const struct record_epoch *epoch = look()->counts.epochs;

	cr_assert(epoch->number == 3 && epoch->ranges == 10 && epoch->work.bytes_served == 5000);
}

static void open_large(uint32_t node)
{
	metrics_open(m, &(struct metrics_open){.reader = NO_SUCH_PROCESS,
	                                       .node = node,
	                                       .large = true,
	                                       .schedule = -1,
	                                       .start = origin,
	                                       .end = origin});
}

static void read_large(struct extent read, enum metrics_cause cause)
{
	metrics_read(m, NO_SUCH_PROCESS, read, cause, origin, origin + 30 * MILLISECOND);
}

static bool shows(void (*add)(struct buffer *, const struct record *), const char *words)
{
	AUTO_BUFFER struct buffer out = {0};

	add(&out, look());
	return strstr(out.data, words);
}

Test(metrics, an_open_whose_reads_wait_is_no_hit_but_the_prometheus_counter_never_falls)
{
	for (uint32_t node = 1; node <= 3; node++)
		open_large(node);
	expect_xattr("hits", "3");
	read_large((struct extent){1, 0, KIB}, CAUSE_DISK);
	read_large((struct extent){2, 0, KIB}, CAUSE_FORESEEN);
	read_large((struct extent){3, 0, KIB}, CAUSE_SOURCE);
	read_large((struct extent){3, KIB, KIB}, CAUSE_SOURCE);
	cr_assert(shows(text_add_summary, "3 opens (33.3% hits, 33.3% late, 33.3% misses)"));
	cr_assert(shows(prometheus_add, "mdsfs_hits_total{mount=\"\"} 3\n"));
}

Test(metrics, what_the_kernel_reads_around_a_touched_page_is_not_called_used)
{
	metrics_values(m)->source.bytes = 128 * KIB * 8;
	metrics_tick(m, origin + SECOND);
	for (uint64_t piece = 0; piece < 8; piece++)
		read_large((struct extent){1, piece * 128 * KIB, 128 * KIB}, CAUSE_SOURCE);
	cr_assert(shows(text_add_summary, "1.0 MiB used, 1.0 MiB fetched (1.00x)"));
	for (uint64_t piece = 1; piece <= 8; piece++)
		read_large((struct extent){1, piece * 7 % 11 * GIB, 128 * KIB}, CAUSE_SOURCE);
	expect_xattr("bytes_scattered", "1048576");
	cr_assert(shows(text_add_summary, "may have used far less") && !shows(text_add_summary, "x)"));
}

Test(metrics, a_scan_before_the_first_batch_counts_against_the_loop)
{
	for (uint64_t file = 0; file < 540; file++)
		open_at(NO_SUCH_PROCESS, -1, 0, file * SECOND / 10, (file + 1) * SECOND / 10);
	metrics_tick(m, origin + 60 * SECOND);
	metrics_batches(m, 0, 40, 0, 6 * SECOND);
	expect_xattr("setup_stall_seconds", "54");
	cr_assert(shows(text_add_summary, "for 90% of its time, mostly before its first batch"));
}

Test(metrics, workers_that_wait_side_by_side_cost_the_loop_what_one_of_them_waits)
{
	for (uint64_t second = 0; second < 10; second++) {
		for (uint32_t worker = 0; worker < 4; worker++) {
			uint64_t start = second * SECOND + 50 * MILLISECOND * worker;

			open_at(NO_SUCH_PROCESS + worker, -1, 0, start + SECOND / 2,
			        start + SECOND / 2 + 40 * MILLISECOND);
		}
		metrics_tick(m, origin + (second + 1) * SECOND);
		metrics_batches(m, 0, 1, SECOND / 2, SECOND / 2);
	}
	expect_xattr("batch_stall_seconds", "0.400000");
	expect_xattr("setup_stall_seconds", "0");
	expect_xattr("verdict", "few_workers");
}

Test(metrics, a_link_that_rests_while_each_shard_is_trained_on_is_idle)
{
	for (uint64_t shard = 0; shard < 20; shard++) {
		uint64_t start = shard * 60 * SECOND, end = start + 15 * SECOND;

		metrics_queue(m, QUEUE_IN_FLIGHT, 1, 0, 1, false, false, origin + start);
		open_at(NO_SUCH_PROCESS, -1, 0, start, end);
		metrics_queue(m, QUEUE_IN_FLIGHT, 0, 1, 0, false, false, origin + end);
	}
	/* Every wait but the first. */
	cr_assert(shows(text_add_summary, "idle for long enough to save 95% of that"));
}

Test(metrics, only_strays_from_a_schedule_that_the_user_gave_are_theirs)
{
	static const char *const publishers[] = {"hook:1:0", "search:1:0", "mds-schedule"};

	for (int slot = 0; slot < 3; slot++) {
		struct metrics_schedule schedule = {.serial = (uint64_t)slot, .strayed = 5};

		snprintf(schedule.publisher, sizeof(schedule.publisher), "%s", publishers[slot]);
		metrics_schedule(m, slot, &schedule);
		metrics_tick(m, origin);
	}
	cr_assert(look()->counts.total.strayed == 15 && look()->counts.total.strayed_from_given == 5);
}

static void *open_from_thread(UNUSED void *argument)
{
	open_at((uint32_t)gettid(), -1, 0, 1, 2);
	return NULL;
}

Test(metrics, threads_count_as_their_process)
{
	pthread_t thread;

	open_from_thread(NULL);
	cr_assert_eq(pthread_create(&thread, NULL, open_from_thread, NULL), 0);
	pthread_join(thread, NULL);
	const struct record *r = look();

	cr_assert_eq(r->counts.readers_seen, 1);
	cr_assert_eq(r->counts.readers[0].pid, (uint32_t)getpid());
	cr_assert_eq(r->counts.readers[0].samples, 2);
}

Test(metrics, a_steady_worker_outlasts_thousands_of_brief_ones)
{
	const struct record_reader *readers[RECORD_READERS];

	for (uint32_t i = 1; i <= 5000; i++) {
		open_at(NO_SUCH_PROCESS + i, -1, 0, i * MILLISECOND, i * MILLISECOND);
		open_at(NO_SUCH_PROCESS, -1, 0, i * MILLISECOND, i * MILLISECOND + 1);
	}
	cr_assert_eq(record_readers(look(), UINT64_MAX, readers), RECORD_READERS);
	cr_assert_eq(readers[0]->samples, 5000);
	cr_assert_eq(readers[1]->pid, NO_SUCH_PROCESS + 5000);
	expect_xattr("readers_seen", "5001");
}

Test(metrics, the_xattr_fits_when_every_table_is_full_of_the_worst_names)
{
	struct metrics_values *values = metrics_values(m);
	AUTO_BUFFER struct buffer out = {0};

	memset(values->source_name, 1, sizeof(values->source_name) - 1);
	memset(values->mount_point, 0xff, sizeof(values->mount_point) - 1);
	memset(values->log_path, '"', sizeof(values->log_path) - 1);
	for (uint32_t i = 0; i < 1000; i++) {
		int slot = (int)(i % METRICS_MAX_SCHEDULES);

		publish(slot, slot % 2 ? "train" : values->source_name, i, 0);
		open_at(NO_SUCH_PROCESS + i, slot, i, i * SECOND, UINT64_MAX / 2);
		metrics_batches(m, i, UINT64_MAX / 2, UINT64_MAX / 2, UINT64_MAX / 2);
	}
	cr_assert_eq(attributes_add_value(&out, metrics_record(m), "stats"), 0);
	cr_assert_leq(out.size, JSON_XATTR_LIMIT);
	cr_assert_not(strstr(out.data, "\"readers\":0}"));
	buffer_cut(&out, 0);
	json_add_stats(&out, look(), false);
	cr_assert(strstr(out.data, "\"omitted\":{\"schedules\":0,\"ranks\":0,\"epochs\":0,\"readers\":0}"));
}

Test(metrics, ranks_share_an_epoch_and_folders_do_not)
{
	static const struct {
		int slot;
		uint32_t epoch;
	} opens[] = {{0, 0}, {1, 0}, {0, 1}, {1, 0}, {0, 0}, {2, 0}, {1, 1}};

	publish(0, "train", 0, 0);
	publish(1, "train", 1, 0);
	publish(2, "val", 0, 0);
	for (size_t i = 0; i < ARRAY_SIZE(opens); i++)
		open_at(0, opens[i].slot, opens[i].epoch, i, i);
	const struct record_counts *c = &look()->counts;

	cr_assert_eq(c->epoch_count, 3);
	cr_assert_eq(record_opens(&c->epochs[0].work), 4);
	cr_assert_eq(record_opens(&c->epochs[1].work), 2);
	cr_assert_str_eq(c->epochs[2].folder, "val");
}

Test(metrics, the_rate_that_readers_waited_on_is_not_lowered_by_a_later_trickle)
{
	metrics_queue(m, QUEUE_IN_FLIGHT, 1, 0, 1, false, false, origin);
	open_at(NO_SUCH_PROCESS, -1, 0, 0, SECOND);
	metrics_values(m)->source.bytes = 50 * MIB;
	metrics_tick(m, origin + SECOND);
	metrics_values(m)->source.bytes += 10 * MIB;
	metrics_tick(m, origin + 6 * SECOND);
	cr_assert_eq(totals_bandwidth(&look()->counts.total), 10 * MIB);
	cr_assert_eq(totals_awaited_bandwidth(&look()->counts.total), 50 * MIB);
}

Test(metrics, opens_just_before_a_schedule_join_its_epoch_and_a_whole_pass_does_not)
{
	publish(0, "train", 0, 0);
	open_at(0, -1, 0, 10, 20);
	open_at(0, 0, 0, 30, 40);
	for (int i = 0; i < 5000; i++)
		open_at(0, -1, 0, 50, 50);
	open_at(0, 0, 1, 60, 70);
	const struct record_epoch *epochs = look()->counts.epochs;

	cr_assert_eq(record_opens(&epochs[0].work), 2);
	cr_assert(epochs[0].work.start == origin + 10 && epochs[0].work.waited == 20);
	cr_assert_eq(record_opens(&epochs[1].work), 1);
}

Test(metrics, a_stray_that_two_ranks_count_is_one_stray)
{
	publish(0, "train", 0, 7);
	publish(1, "train", 1, 7);
	metrics_schedule(m, 0, NULL);
	metrics_tick(m, origin);
	metrics_tick(m, origin);
	expect_xattr("strayed", "7");
}

Test(metrics, a_queue_times_each_side_until_its_state_changes)
{
	metrics_queue(m, QUEUE_IN_FLIGHT, 0, 0, 0, true, false, origin);
	metrics_queue(m, QUEUE_IN_FLIGHT, 0, 0, 0, true, false, origin + SECOND);
	metrics_queue(m, QUEUE_IN_FLIGHT, 9, 1, 8, false, true, origin + 2 * SECOND);
	metrics_values(m)->source.bytes = 300;
	metrics_tick(m, origin + 5 * SECOND);
	const struct record_counts *c = &look()->counts;
	const struct record_queue *q = &c->queues[QUEUE_IN_FLIGHT];

	cr_assert(q->times_empty == 1 && q->empty_time == 2 * SECOND);
	cr_assert(q->times_full == 1 && q->full_time == 3 * SECOND);
	cr_assert_eq(totals_bandwidth(&c->total), 100);
}

Test(metrics, a_reset_clears_counts_and_keeps_levels)
{
	struct metrics_values *values = metrics_values(m);

	values->source.bytes = values->cache_bytes = 500;
	open_at(0, -1, 0, 1, 2);
	metrics_tick(m, origin + SECOND);
	cr_assert_eq(metrics_request(m, RECORD_RESET, &copy), 0);
	values->source.bytes += 20;
	metrics_tick(m, origin + 2 * SECOND);
	expect_xattr("opens", "0");
	expect_xattr("bytes_fetched", "20");
	expect_xattr("cache_bytes", "500");
	expect_xattr("elapsed_seconds", "1");
}

Test(metrics, a_week_of_history_stays_evenly_spread)
{
	const uint64_t week = SECOND * 7 * 24 * 3600, step = 30 * SECOND;

	for (uint64_t time = step; time <= week; time += step) {
		metrics_values(m)->source.bytes = time / SECOND;
		metrics_tick(m, origin + time);
	}
	const struct record *r = look();

	cr_assert_geq(r->counts.point_count, RECORD_POINTS / 3);
	for (uint64_t time = week / 50; time <= week; time += week / 50)
		cr_assert_float_eq((double)record_point_at(r, time).total.bytes_fetched,
		                   (double)time / SECOND, 3600);
}

Test(metrics, watching_an_idle_mount_takes_no_history)
{
	open_at(0, -1, 0, 1, 2);
	for (uint64_t i = 1; i < 2000; i++)
		metrics_tick(m, origin + i * SECOND);
	cr_assert_eq(look()->counts.point_count, 1);
}

static void serve_for_ever(int ready)
{
	metrics_start(m, NULL, NULL);
	for (uint32_t i = 0;; i++) {
		uint64_t now = clock_now() - origin;

		publish((int)(i % METRICS_MAX_SCHEDULES), i % 3 ? "train" : "a much longer name", i, i);
		open_at(NO_SUCH_PROCESS + i, (int)(i % METRICS_MAX_SCHEDULES), i, now, now + 5);
		metrics_tick(m, origin + now * 1000);
		if (i == 0)
			file_write(ready, "", 1);
	}
}

Test(metrics, counts_survive_servers_killed_at_any_point)
{
	AUTO_BUFFER struct buffer out = {0};
	uint64_t opens = 0;
	int ready[2];

	cr_assert_eq(pipe(ready), 0);
	for (uint64_t round = 0; round < 20; round++) {
		pid_t server = fork();

		if (server == 0)
			serve_for_ever(ready[1]);
		cr_assert_eq(read(ready[0], &(char){0}, 1), 1);
		clock_sleep(round * 137 * MICROSECOND);
		kill(server, SIGKILL);
		waitpid(server, NULL, 0);
		cr_assert_gt(totals_opens(&look()->counts.total), opens);
		opens = totals_opens(&look()->counts.total);
		cr_assert_eq(attributes_add_value(&out, metrics_record(m), "stats"), 0);
		page_add(&out, look());
	}
}

static size_t occurrences(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_BUFFER struct buffer content = {0};
	size_t count = 0;

	cr_assert_eq(file_read_all(fd, &content), 0);
	cr_assert_str_eq(content.data + content.size - 4, "}\n]\n");
	for (const char *at = content.data; (at = strstr(at, text)); at++)
		count++;
	return count;
}

Test(metrics, a_trace_mends_a_torn_write_and_stops_at_its_limit)
{
	AUTO_FREE struct trace *trace = mem_new(struct trace);
	struct trace_event event = {"open", "a.jpg", 7, 7, 100, 10, 20};
	char path[] = "/tmp/mdsfs-trace-XXXXXX";
	AUTO_CLOSE int fd = mkstemp(path);
	uint64_t size = 0;

	cr_assert_eq(trace_open(trace, path, &size, 16 * KIB, NULL), 0);
	trace_add(trace, &event);
	trace_add(trace, &event);
	trace_close(trace);
	cr_assert_eq(file_write_at(fd, ",\n{\"torn", 8, size), 0);
	cr_assert_eq(trace_open(trace, path, &size, 16 * KIB, NULL), 0);
	cr_assert_eq(occurrences(path, "torn"), 0);
	cr_assert_eq(occurrences(path, "\"ph\":\"X\""), 1);
	cr_assert_eq(occurrences(path, "\"ph\":\"b\""), 1, "what overlaps on a thread is asynchronous");
	for (int i = 0; i < 1000; i++)
		trace_add(trace, &event);
	cr_assert_not(trace->open);
	cr_assert_gt(occurrences(path, "a.jpg"), 20);
	cr_assert_leq(size, 16 * KIB);
	unlink(path);
}
