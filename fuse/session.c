/* The front end's life, which is spent reading the kernel's requests. A writable mount's must be taken in
 * order, so the loop reads those itself. Otherwise threads wait in read(), where the kernel wakes them in
 * turn. Each answers what the index or the cache can, and passes the rest to the loop. */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/thread.h"
#include "fuse/write/requests.h"

/* Ends a read(). Nothing else sends it, and by default it is ignored. */
#define NUDGE SIGURG
#define REQUESTS_A_TURN 64 /* of the loop */

struct reader {
	struct front *front;
	struct inbox *inbox;
	pthread_t thread;
	atomic_bool ended;
	struct loop_job unmounted;
	uint8_t buffer[MAX_TRANSFER];
};

static void handle(struct call *call)
{
	call_finish(call, call->front->writable ? writable_answer(call) : answer(call));
}

static void replay(void *front, const struct fuse_in_header *request, int slot)
{
	struct call *call = call_new(front, request, slot);

	call->replayed = true;
	handle(call);
}

static bool is_unmounted(int error)
{
	return error == ENODEV || error == ECONNABORTED;
}

static void read_in_loop(void *context, unsigned events UNUSED)
{
	struct front *front = context;
	struct inbox *inbox = front->config.journal->inboxes;
	int left = REQUESTS_A_TURN;

	for (; left && journal_read(inbox, front->config.fd); left--) {
		handle(call_new(front, &inbox->header, -1));
		inbox->header.len = 0;
	}
	if (left && is_unmounted(errno)) {
		loop_watch_remove(front->watch);
		front->watch = NULL;
		front->config.ended(front->config.context);
	}
}

static void take_call(struct loop_job *job)
{
	struct call *call = container_of(job, struct call, job);

	call->front->jobs--;
	handle(call);
}

static void take_unmounted(struct loop_job *job)
{
	struct front *front = container_of(job, struct reader, unmounted)->front;

	front->jobs--;
	front->config.ended(front->config.context);
}

static void pass_to_loop(struct front *front, struct loop_job *job, void (*take)(struct loop_job *job))
{
	job->done = take;
	front->jobs++;
	loop_post(front->config.loop, job);
}

static void answer_or_pass(struct reader *reader)
{
	struct front *front = reader->front;
	struct call *call = call_new(front, &reader->inbox->header, -1);

	pthread_rwlock_rdlock(&front->answering);
	int status = answer_at_once(call, reader->buffer);
	pthread_rwlock_unlock(&front->answering);
	if (status == -ENOSYS) {
		call_keep(call);
		pass_to_loop(front, &call->job, take_call);
	} else {
		call_finish(call, status);
	}
}

static void *run_reader(void *argument)
{
	struct reader *reader = argument;
	struct front *front = reader->front;
	sigset_t nudge;

	sigemptyset(&nudge);
	sigaddset(&nudge, NUDGE);
	pthread_sigmask(SIG_UNBLOCK, &nudge, NULL);
	journal_own(reader->inbox);
	while (!front->stopping) {
		if (journal_read(reader->inbox, front->config.fd)) {
			answer_or_pass(reader);
			reader->inbox->header.len = 0;
		} else if (is_unmounted(errno)) {
			pass_to_loop(front, &reader->unmounted, take_unmounted);
			break;
		}
	}
	reader->ended = true;
	return NULL;
}

static void on_nudge(int signal UNUSED)
{
}

static void start_reading(struct front *front)
{
	struct front_journal *journal = front->config.journal;

	if (!front->writable && journal->inbox_count > 1) {
		front->readers = mem_zero(journal->inbox_count, sizeof(struct reader));
		sigaction(NUDGE, &(struct sigaction){.sa_handler = on_nudge}, NULL);
		fcntl(front->config.fd, F_SETFL, 0);
	}
	for (unsigned i = 0; front->readers && i < journal->inbox_count; front->reader_count = ++i) {
		front->readers[i].front = front;
		front->readers[i].inbox = &journal->inboxes[i];
		if (thread_start_small(&front->readers[i].thread, "fuse", i, run_reader, &front->readers[i]) <
		    0)
			break;
	}
	if (front->reader_count)
		return;
	/* As journal_replay maps the first page. Half of a WRITE would be failed, and then replayed. */
	if (front->writable)
		memset(journal->inboxes->bytes, 0, sizeof(journal->inboxes->bytes));
	fcntl(front->config.fd, F_SETFL, O_NONBLOCK);
	journal_own(journal->inboxes);
	front->watch = loop_watch_add(front->config.loop, front->config.fd, POLLIN, read_in_loop, front);
}

struct front *front_start(const struct front_config *config)
{
	struct front *front = mem_new(struct front);

	*front = (struct front){.config = *config,
	                        .uid = geteuid(),
	                        .gid = getegid(),
	                        .answering = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
	list_init(&front->deferred);
	for (size_t i = 0; i < ARRAY_SIZE(front->opening); i++)
		pthread_mutex_init(&front->opening[i], NULL);
	if (!config->journal->nodes_known)
		config->journal->nodes_known = engine_index(config->engine)->count;
	if (config->layer)
		front->writable = writable_new(front);
	journal_replay(config->journal, replay, front);
	start_reading(front);
	return front;
}

void front_stop(struct front *front)
{
	if (!front)
		return;
	front->stopping = true;
	for (unsigned i = 0; i < front->reader_count; i++) {
		/* One nudge may come just before the read() that it is meant for. */
		while (!front->readers[i].ended && pthread_kill(front->readers[i].thread, NUDGE) == 0)
			clock_sleep(100 * MICROSECOND);
		pthread_join(front->readers[i].thread, NULL);
	}
	loop_watch_remove(front->watch);
	while (front->jobs)
		loop_run_once(front->config.loop);
	list_for_each (link, &front->deferred)
		call_give_up(container_of(link, struct call, link), -ENOTCONN);
	if (front->writable)
		writable_free(front->writable);
	free(front->readers);
	free(front);
}

void front_pause(struct front *front, bool paused)
{
	if (front)
		(paused ? pthread_rwlock_wrlock : pthread_rwlock_unlock)(&front->answering);
}
