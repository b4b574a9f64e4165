/* Reading the kernel's requests. A writable mount's must be taken in order, so the loop reads those itself.
 * Otherwise threads wait in read(), where the kernel wakes them in turn. Each answers what the index or the
 * cache can, and passes the rest to the loop. */
#include <fcntl.h>
#include <poll.h>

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

	call->front->passed--;
	handle(call);
}

static void take_unmounted(struct loop_job *job)
{
	struct front *front = container_of(job, struct reader, unmounted)->front;

	front->passed--;
	front->config.ended(front->config.context);
}

static void pass_to_loop(struct front *front, struct loop_job *job, void (*take)(struct loop_job *job))
{
	job->done = take;
	front->passed++;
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

void readers_start(struct front *front)
{
	struct front_journal *journal = front->config.journal;

	journal_replay(journal, replay, front);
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
	fcntl(front->config.fd, F_SETFL, O_NONBLOCK);
	journal_own(journal->inboxes);
	front->watch = loop_watch_add(front->config.loop, front->config.fd, POLLIN, read_in_loop, front);
}

void readers_stop(struct front *front)
{
	front->stopping = true;
	for (unsigned i = 0; i < front->reader_count; i++) {
		/* One nudge may come just before the read() that it is meant for. */
		while (!front->readers[i].ended && pthread_kill(front->readers[i].thread, NUDGE) == 0)
			clock_sleep(100 * MICROSECOND);
		pthread_join(front->readers[i].thread, NULL);
	}
	while (front->passed)
		loop_run_once(front->config.loop);
	loop_watch_remove(front->watch);
	free(front->readers);
}
