#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "io/loop.h"
#include "tests/system/harness/no-io-uring.h"

TestSuite(threads_loop, .timeout = 60);

static struct loop *loop;

static void run_on(const char *engine, void (*body)(void))
{
	struct error error;

	if (loop_new(engine, &loop, &error) < 0)
		cr_skip_test("%s", error.text);
	cr_assert_str_eq(loop_engine(loop), engine);
	body();
	loop_free(loop);
}

#define ON_BOTH_ENGINES(name)                                                                                \
	static void name(void);                                                                              \
	Test(threads_loop, name##_on_io_uring)                                                               \
	{                                                                                                    \
		run_on("io_uring", name);                                                                    \
	}                                                                                                    \
	Test(threads_loop, name##_on_threads)                                                                \
	{                                                                                                    \
		run_on("threads", name);                                                                     \
	}                                                                                                    \
	static void name(void)

struct awaited {
	struct loop_op op;
	int result;
	bool done;
};

static void note_result(struct loop_op *op, int result)
{
	struct awaited *call = container_of(op, struct awaited, op);

	call->result = result;
	call->done = true;
}

static int await(struct awaited *call)
{
	while (!call->done)
		loop_run_once(loop);
	call->done = false;
	return call->result;
}

static void do_nothing(struct loop_timer *timer UNUSED)
{
}

static void turn_without_sleeping(void)
{
	struct loop_timer timer = {.fire = do_nothing};

	loop_timer_start(loop, &timer, 0);
	loop_run_once(loop);
	cr_assert(!timer.armed);
}

ON_BOTH_ENGINES(files_are_opened_read_and_closed)
{
	AUTO_CLOSE int file = file_from_memory("test", "0123456789", 10);
	AUTO_FREE char *path = mem_printf("/proc/self/fd/%d", file);

	for (int remote = 0; remote < 2; remote++) {
		struct awaited call = {.op = {.done = note_result, .remote = remote}};
		struct statx status = {0};
		char text[16] = "";

		loop_openat(loop, &call.op, AT_FDCWD, "/no/such/file", O_RDONLY);
		cr_assert(!call.done);
		cr_assert_eq(await(&call), -ENOENT);
		loop_openat(loop, &call.op, AT_FDCWD, path, O_RDONLY);
		int fd = await(&call);

		loop_read(loop, &call.op, fd, text, sizeof(text), 4);
		cr_assert_eq(await(&call), 6);
		cr_assert_str_eq(text, "456789");
		loop_statx(loop, &call.op, fd, "", AT_EMPTY_PATH, &status);
		cr_assert_eq(await(&call), 0);
		cr_assert_eq(status.stx_size, 10);
		loop_close(loop, &call.op, fd);
		cr_assert_eq(await(&call), 0);
	}
}

ON_BOTH_ENGINES(more_calls_than_the_ring_holds_all_complete)
{
	enum {
		COUNT = 5000
	};
	AUTO_CLOSE int file = file_from_memory("test", "0123456789", 10);
	AUTO_FREE struct awaited *calls = mem_zero(COUNT, sizeof(*calls));
	char digits[COUNT];

	for (int i = 0; i < COUNT; i++) {
		calls[i].op.done = note_result;
		loop_read(loop, &calls[i].op, file, &digits[i], 1, i % 10);
	}
	for (int i = 0; i < COUNT; i++)
		cr_assert(await(&calls[i]) == 1 && digits[i] == '0' + i % 10);
}

ON_BOTH_ENGINES(a_socket_carries_bytes_until_it_is_shut_down)
{
	/* The second pair gets the numbers of the first. */
	for (int round = 0; round < 2; round++) {
		struct awaited in = {.op.done = note_result}, out = {.op.done = note_result};
		char text[8] = "";
		int pair[2];

		cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
		loop_recv(loop, &in.op, pair[0], text, sizeof(text));
		turn_without_sleeping();
		cr_assert(!in.done);
		loop_send(loop, &out.op, pair[1], "hello", 5);
		cr_assert(await(&out) == 5 && await(&in) == 5);
		cr_assert_str_eq(text, "hello");

		loop_recv(loop, &in.op, pair[0], text, sizeof(text));
		turn_without_sleeping();
		shutdown(pair[0], SHUT_RDWR);
		loop_send(loop, &out.op, pair[0], "late", 4);
		cr_assert(await(&in) == 0 && await(&out) == -EPIPE);
		close(pair[0]);
		close(pair[1]);
	}
}

struct watcher {
	struct loop_watch *watch, *victim;
	unsigned calls, events;
};

static void note_ready(void *context, unsigned events)
{
	struct watcher *watcher = context;

	watcher->calls++;
	watcher->events = events;
	loop_watch_remove(watcher->victim);
}

ON_BOTH_ENGINES(a_watch_reports_for_as_long_as_it_is_ready)
{
	struct watcher watcher = {0};
	int pair[2];

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	watcher.watch = loop_watch_add(loop, pair[0], POLLIN, note_ready, &watcher);
	turn_without_sleeping();
	cr_assert_eq(watcher.calls, 0);
	loop_watch_change(watcher.watch, POLLOUT);
	while (watcher.calls < 3)
		loop_run_once(loop);
	cr_assert_eq(watcher.events, POLLOUT);
	loop_watch_remove(watcher.watch);
	turn_without_sleeping();
	cr_assert_eq(watcher.calls, 3);
}

ON_BOTH_ENGINES(a_watch_removed_by_another_stays_quiet)
{
	struct watcher a = {0}, b = {0};
	int pair[2];

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	b.victim = loop_watch_add(loop, pair[0], POLLOUT, note_ready, &a);
	a.victim = loop_watch_add(loop, pair[1], POLLOUT, note_ready, &b);
	loop_run_once(loop);
	cr_assert_eq(a.calls + b.calls, 1);
}

static struct loop_timer timers[100];
static uint64_t earliest[100];
static size_t fired;

static void note_timer(struct loop_timer *timer)
{
	cr_assert_geq(clock_now(), earliest[timer - timers]);
	cr_assert_neq((timer - timers) % 4, 0);
	fired++;
}

ON_BOTH_ENGINES(timers_fire_once_and_never_early)
{
	for (size_t i = 0; i < 100; i++) {
		timers[i].fire = note_timer;
		loop_timer_start(loop, &timers[i], UINT64_MAX - i);
	}
	for (size_t i = 0; i < 100; i++) {
		uint64_t delay = i * 37 % 100 * 200 * MICROSECOND;

		earliest[i] = clock_now() + delay;
		loop_timer_start(loop, &timers[i], delay);
	}
	for (size_t i = 0; i < 100; i += 4)
		loop_timer_stop(loop, &timers[i]);
	while (fired < 75)
		loop_run_once(loop);
	for (size_t i = 0; i < 100; i++)
		cr_assert(!timers[i].armed);
}

static pthread_barrier_t meeting;
static sem_t release;
static size_t jobs_done;

static void count_job(struct loop_job *job UNUSED)
{
	jobs_done++;
}

static void meet(struct loop_job *job UNUSED)
{
	pthread_barrier_wait(&meeting);
}

static void wait_for_release(struct loop_job *job UNUSED)
{
	sem_wait(&release);
}

static void return_at_once(struct loop_job *job UNUSED)
{
}

ON_BOTH_ENGINES(jobs_that_block_get_a_thread_each)
{
	struct loop_job jobs[32];

	pthread_barrier_init(&meeting, NULL, 32);
	for (size_t i = 0; i < 32; i++) {
		jobs[i] = (struct loop_job){.run = meet, .done = count_job};
		loop_work(loop, &jobs[i]);
	}
	while (jobs_done < 32)
		loop_run_once(loop);
	cr_assert_eq(jobs_done, 32);
}

ON_BOTH_ENGINES(a_long_job_holds_up_no_other)
{
	static struct loop_job jobs[1000];

	sem_init(&release, 0, 0);
	for (size_t i = 0; i < 1000; i++) {
		bool slow = i == 500 || i == 999;

		jobs[i] =
		    (struct loop_job){.run = slow ? wait_for_release : return_at_once, .done = count_job};
		loop_work(loop, &jobs[i]);
	}
	while (jobs_done < 998)
		loop_run_once(loop);
	cr_assert_eq(jobs_done, 998);
	sem_post(&release);
	sem_post(&release);
	while (jobs_done < 1000)
		loop_run_once(loop);
}

static void *post_many(void *argument)
{
	struct loop_job *jobs = argument;

	for (size_t i = 0; i < 1000; i++) {
		jobs[i].done = count_job;
		loop_post(loop, &jobs[i]);
	}
	return NULL;
}

ON_BOTH_ENGINES(posts_from_other_threads_all_arrive)
{
	static struct loop_job jobs[4][1000];
	pthread_t threads[4];

	for (size_t i = 0; i < 4; i++)
		cr_assert_eq(pthread_create(&threads[i], NULL, post_many, jobs[i]), 0);
	while (jobs_done < 4000)
		loop_run_once(loop);
	for (size_t i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
	cr_assert_eq(jobs_done, 4000);
}

ON_BOTH_ENGINES(an_idle_loop_sleeps)
{
	struct loop_job job = {.run = return_at_once, .done = count_job};
	struct loop_timer timer = {.fire = do_nothing};
	unsigned turns = 0;

	loop_work(loop, &job);
	while (!jobs_done)
		loop_run_once(loop);
	for (loop_timer_start(loop, &timer, 100 * MILLISECOND); timer.armed; turns++)
		loop_run_once(loop);
	cr_assert_leq(turns, 3);
}

Test(threads_loop, falls_back_when_seccomp_refuses_io_uring)
{
	struct error error;

	if (refuse_io_uring() < 0)
		cr_skip_test("seccomp filters are not available");
	cr_assert_eq(loop_new("io_uring", &loop, &error), -EPERM);
	cr_assert(strstr(error.text, "--io-engine threads"));
	cr_assert_eq(loop_new("auto", &loop, &error), 0);
	cr_assert_str_eq(loop_engine(loop), "threads");
	loop_free(loop);
}

Test(threads_loop, an_unknown_engine_is_refused)
{
	struct error error;

	cr_assert_eq(loop_new("aio", &loop, &error), -EINVAL);
	cr_assert(strstr(error.text, "'aio'"));
}
