#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "libmds/internal.h"
#include "tree.h"

#define NAMES "a/0", "a/1", "a/2", "a/3", "a/4", "a/5", "a/6"
#define EPOCH_LENGTH 1000

struct writer {
	struct mds_schedule *schedule;
	uint32_t first_file; /* the seven are numbered from here */
	uint64_t length;
};

static struct writer writer_make(const struct tree *tree, uint64_t length)
{
	struct writer writer = {.first_file = mds_lookup(tree->folder, "a/0"), .length = length};

	cr_assert_eq(mds_schedule_create(&writer.schedule, tree->folder, NULL), 0);
	return writer;
}

/* Never 0, which is what memory holds before it is written. */
static uint32_t entry_at(const struct writer *writer, uint64_t at)
{
	if (at % EPOCH_LENGTH == 0)
		return SCHEDULE_EPOCH | (uint32_t)(at / EPOCH_LENGTH);
	return (writer->first_file + (uint32_t)(at % 7)) | (at % 3 ? 0 : MDS_COMPANION);
}

static void *write_all(void *argument)
{
	const struct writer *writer = argument;
	uint32_t files[64];

	for (uint64_t at; (at = mds_schedule_length(writer->schedule)) < writer->length;) {
		size_t count =
		    min_u64(1 + at % 61, min_u64(writer->length - at, EPOCH_LENGTH - at % EPOCH_LENGTH));

		for (size_t i = 0; i < count; i++)
			files[i] = entry_at(writer, at + i);
		int status = at % EPOCH_LENGTH
		                 ? mds_schedule_append(writer->schedule, files, count)
		                 : mds_schedule_epoch(writer->schedule, (uint32_t)(at / EPOCH_LENGTH));
		if (status < 0)
			break;
	}
	mds_schedule_finish(writer->schedule);
	return NULL;
}

/* Reads as the server does, from `at`. Returns how far the entries are right. */
static uint64_t follow(const struct writer *writer, uint64_t at)
{
	struct schedule *shared = writer->schedule->shared;
	bool finished = atomic_load_explicit(&shared->finished, memory_order_acquire);
	uint64_t published = atomic_load_explicit(&shared->published, memory_order_acquire);

	while (at < published && shared->entries[at] == entry_at(writer, at))
		at++;
	if (at != published || (finished && at != writer->length))
		cr_assert_fail("entry %llu is wrong or missing", (unsigned long long)at);
	atomic_store_explicit(&shared->position, at, memory_order_relaxed);
	return at;
}

Test(threads_schedule, a_reader_sees_only_whole_entries_in_order, .timeout = 120)
{
	TREE(tree, NAMES);
	struct writer writer = writer_make(&tree, 1000000);
	pthread_t thread;

	cr_assert_eq(pthread_create(&thread, NULL, write_all, &writer), 0);
	for (uint64_t at = 0; at < writer.length;)
		at = follow(&writer, at);
	pthread_join(thread, NULL);
	cr_assert_eq(mds_schedule_position(writer.schedule), writer.length);
	mds_schedule_free(writer.schedule);
}

/* What a kill would leave is what is there between two instructions, so this looks after every one. */
Test(schedule, is_valid_wherever_its_writer_stops, .timeout = 120)
{
	TREE(tree, NAMES);
	struct writer writer = writer_make(&tree, 40);
	unsigned steps = 0;
	int status;
	pid_t child = fork();

	if (child == 0) {
		if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0 && raise(SIGSTOP) == 0)
			write_all(&writer);
		_exit(0);
	}
	for (; waitpid(child, &status, 0) == child && WIFSTOPPED(status); steps++) {
		if (follow(&writer, 0) == writer.length || ptrace(PTRACE_SINGLESTEP, child, NULL, NULL) < 0)
			kill(child, SIGKILL);
	}
	uint64_t length = follow(&writer, 0);
	mds_schedule_free(writer.schedule);
	if (steps <= 1)
		cr_skip_test("needs ptrace");
	cr_assert_eq(length, writer.length);
}

Test(schedule, a_killed_writer_leaves_a_shorter_one_that_can_be_continued, .timeout = 120)
{
	TREE(tree, NAMES);
	struct writer writer = writer_make(&tree, 20000000);
	uint64_t at = 0;

	for (uint64_t round = 0; round < 10 && at < writer.length; round++) {
		pid_t child = fork();

		if (child == 0) {
			write_all(&writer);
			_exit(0);
		}
		while (mds_schedule_length(writer.schedule) == at)
			sched_yield();
		kill(child, SIGKILL);
		cr_assert_eq(waitpid(child, NULL, 0), child);
		at = follow(&writer, at);
	}
	cr_assert_gt(at, 0);
	mds_schedule_free(writer.schedule);
}

Test(schedule, an_append_is_all_or_nothing)
{
	TREE(tree, NAMES);
	uint32_t file = mds_lookup(tree.folder, "a/3");
	struct mds_schedule *schedule;

	cr_assert_eq(
	    mds_schedule_create(&schedule, tree.folder, &(struct mds_schedule_options){.capacity = 3}), 0);
	cr_assert_eq(mds_schedule_append(schedule, (uint32_t[]){file, MDS_NO_FILE}, 2), -ERANGE);
	cr_assert_eq(mds_schedule_append(schedule, (uint32_t[]){file, INDEX_ROOT}, 2), -ERANGE);
	cr_assert_eq(mds_schedule_append(schedule, (uint32_t[]){file, file, file, file}, 4), -ENOSPC);
	cr_assert_eq(mds_schedule_length(schedule), 0);
	cr_assert_eq(mds_schedule_append(schedule, (uint32_t[]){file, file}, 2), 0);
	cr_assert_eq(mds_schedule_publish(schedule), -ENODEV);
	cr_assert_eq(ftruncate(schedule->fd, 0), -1, "the server would crash on a memfd that shrank");
	mds_schedule_finish(schedule);
	cr_assert_eq(mds_schedule_epoch(schedule, 1), -EINVAL);
	cr_assert_eq(mds_schedule_length(schedule), 2);
	mds_schedule_free(schedule);
}

Test(schedule, ranges_are_stored_as_the_server_reads_them)
{
	struct tree tree = tree_make((const char *[]){NAMES, NULL});
	uint32_t file = mds_lookup(tree.folder, "a/3");
	struct mds_range good = {5 * GIB, 7, file}, empty = {0, 0, file}, folder = {0, 1, INDEX_ROOT};
	struct mds_schedule *schedule;

	cr_assert_eq(
	    mds_schedule_create_ranges(&schedule, tree.folder, &(struct mds_schedule_options){.capacity = 3}),
	    0);
	cr_assert_eq(mds_schedule_epoch(schedule, 9), 0);
	cr_assert_eq(mds_schedule_append(schedule, &file, 1), -EINVAL);
	cr_assert_eq(mds_schedule_append_ranges(schedule, (struct mds_range[]){good, empty}, 2), -EINVAL);
	cr_assert_eq(mds_schedule_append_ranges(schedule, (struct mds_range[]){good, folder}, 2), -ERANGE);
	cr_assert_eq(mds_schedule_append_ranges(schedule, (struct mds_range[]){good, good, good}, 3),
	             -ENOSPC);
	cr_assert_eq(mds_schedule_append_ranges(schedule, &good, 1), 0);
	mds_schedule_consume(schedule, 100);

	const struct schedule_range expected[] = {{.offset = 9}, {5 * GIB, 7, file}};
	cr_assert_eq(schedule->shared->version, SCHEDULE_VERSION_RANGES);
	cr_assert_eq(schedule->shared->published, 2);
	cr_assert_eq(schedule->shared->consumed, 2);
	cr_assert_eq(memcmp(schedule_ranges(schedule->shared), expected, sizeof(expected)), 0);
	mds_schedule_free(schedule);

	cr_assert_eq(mds_schedule_create(&schedule, tree.folder, NULL), 0);
	cr_assert_eq(mds_schedule_append_ranges(schedule, &good, 1), -EINVAL);
	mds_schedule_free(schedule);
	tree_remove(&tree);
}

Test(schedule, bad_options_are_refused)
{
	TREE(tree, NAMES);
	struct mds_schedule_options rank = {.rank = 2, .world_size = 2}, huge = {.capacity = UINT64_MAX};
	char name[65] = "";
	struct mds_schedule *schedule;

	memset(name, 'x', sizeof(name) - 1);
	cr_assert_eq(mds_schedule_create(&schedule, tree.folder, &rank), -EINVAL);
	cr_assert_eq(mds_schedule_create(&schedule, tree.folder, &huge), -EFBIG);
	cr_assert_eq(
	    mds_schedule_create(&schedule, tree.folder, &(struct mds_schedule_options){.publisher = name}),
	    -EINVAL);
	cr_assert_null(schedule);
}

Test(schedule, the_default_capacity_fits_a_limit_on_file_size)
{
	TREE(tree, NAMES);
	struct mds_schedule *schedule;

	cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100 * MIB, 100 * MIB}), 0);
	cr_assert_eq(mds_schedule_create(&schedule, tree.folder, NULL), 0);
	cr_assert_leq(schedule->capacity, 25 * MIB);
	mds_schedule_free(schedule);
}
