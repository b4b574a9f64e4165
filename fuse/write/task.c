/* The queue of tasks. */
#include "fuse/write/task.h"

#include "base/clock.h"
#include "changes/notice.h"
#include "fuse/journal.h"

#define PAUSE (4 * MILLISECOND)

struct fuse_lowlevel_ops task_operations;
__thread struct task *task_running;

static void run_next(struct writable *writable);

static void task_free(void *context)
{
	struct task *task = context;

	loop_timer_stop(task->writable->front->config.loop, &task->pause);
	list_remove(&task->wait.link);
	file_close_variable(&task->fd);
	layer_release(task->writable->layer);
	free(task);
}

/* Whoever hears the reply must not find the file still open here. */
fuse_req_t task_request(struct task *task)
{
	struct inode *inode = inodes_get(task->writable->inodes, task->inode);

	if (inode && inode->fd >= 0 && !task_is_open(task, task->inode))
		inode_set_descriptor(inode, -1, false);
	return task->waiting->request;
}

static void reply(struct task *task)
{
	if (task->status != TASK_REPLIED)
		fuse_reply_err(task->waiting->request, -task->status);
	waiting_end(task->waiting);
	task->waiting = NULL;
}

static void wait_over(struct layer_wait *wait, int status)
{
	struct task *task = container_of(wait, struct task, wait);

	task->waiting->cancel = NULL;
	waiting_keep(task->waiting);
	task->status = status;
	if (status < 0) {
		reply(task);
		task_free(task);
		return;
	}
	list_append(&task->writable->queue, &task->link);
	run_next(task->writable);
}

static void pause_over(struct loop_timer *timer)
{
	struct task *task = container_of(timer, struct task, pause);

	wait_over(&task->wait, waiting_is_interrupted(task->waiting) ? -EINTR : 0);
}

/* A task that waits has changed nothing yet, so a signal may end it. */
static void let_wait(struct task *task)
{
	task->waiting->cancel = task_free;
	task->waiting->context = task;
	waiting_defer(task->waiting);
}

static void work(struct task *task, void (*run)(struct loop_job *), void (*done)(struct loop_job *))
{
	task->writable->jobs++;
	task->job = (struct loop_job){.run = run, .done = done};
	loop_work(task->writable->front->config.loop, &task->job);
}

static void run_slow_part(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);

	task->status = task->slow_part(task);
	reply(task);
}

static void slow_part_done(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);

	task->writable->jobs--;
	task_free(task);
}

static void run_task(struct loop_job *job)
{
	struct task *task = task_running = container_of(job, struct task, job);

	do {
		task->status = -EIO;
		fuse_session_process_buf(task->writable->front->session,
		                         &(struct fuse_buf){.size = task->size, .mem = task->request});
		if (task->status == OVERLAY_NEEDS_COPY)
			task->status = task_install(task);
	} while (task->status == TASK_REPEAT);
	task_running = NULL;
	task->status = overlay_explain(task->overlay, task->entry.covered, task->status);
	if (task->status == TASK_OF_SOURCE && !task->then)
		task->status = 0;
	if (task->status != TASK_REPLIED)
		task_request(task);
	if (task->status != TASK_WAIT && task->status != OVERLAY_NEEDS_COPY &&
	    task->status != TASK_OF_SOURCE && (task->status != 0 || !task->slow_part))
		reply(task);
}

static void task_done(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);
	struct writable *writable = task->writable;
	uint64_t refusals = writable->state->refusals[CHANGES_NEEDS_COPY].count;

	writable->jobs--;
	if (task->status < 0 && refusals != writable->refusals_told) {
		writable->refusals_told = refusals;
		changes_tell_refusal(layer_shared(writable->layer), CHANGES_NEEDS_COPY);
	}
	if (task->status == TASK_WAIT) {
		loop_timer_start(writable->front->config.loop, &task->pause, PAUSE);
		let_wait(task);
	} else if (task->status == OVERLAY_NEEDS_COPY) {
		task->copy.node = task->entry.node;
		task->copy.relative = overlay_relative(&task->entry);
		layer_copy(writable->layer, &task->copy, &task->wait);
		let_wait(task);
	} else if (task->status == 0 && task->waiting) {
		work(task, run_slow_part, slow_part_done);
	} else {
		if (task->status == TASK_OF_SOURCE)
			task->then(task->waiting, task->offset);
		task_free(task);
	}
	writable->running = false;
	run_next(writable);
}

/* Most requests only look at a name. On a local disk that takes less time than waking a thread. */
static bool is_quick(const struct task *task)
{
	uint32_t opcode = ((const struct fuse_in_header *)task->request)->opcode;

	return task->overlay.state->local && (opcode == FUSE_LOOKUP || opcode == FUSE_GETATTR);
}

static void run_next(struct writable *writable)
{
	if (writable->running || list_empty(&writable->queue))
		return;
	struct task *task = list_first(&writable->queue, struct task, link);

	list_remove(&task->link);
	task->overlay = layer_overlay(writable->layer);
	/* Such a task always replies, and one that has others behind it mustn't hold up the loop for them
	 * all. */
	if (is_quick(task) && list_empty(&writable->queue)) {
		run_task(&task->job);
		task_free(task);
		return;
	}
	writable->running = true;
	work(task, run_task, task_done);
}

bool task_start(fuse_req_t request, enum task_need need, bool has_read_only_answer)
{
	if (need == TASK_NONE && !has_read_only_answer)
		fuse_reply_err(request, 0);
	if (need < TASK_LOOKS)
		return need == TASK_ANSWERED || !has_read_only_answer;
	struct writable *writable = writable_of(request);
	const struct fuse_in_header *header = front_request();
	struct task *task = mem_alloc(sizeof(*task) + header->len);
	*task = (struct task){.writable = writable,
	                      .waiting = waiting_new(request, 0),
	                      .inode = header->nodeid,
	                      .replayed = writable->front->replaying,
	                      .entry.path = task->paths[0],
	                      .other.path = task->paths[1],
	                      .copy.limit = UINT64_MAX,
	                      .fd = -1,
	                      .wait.done = wait_over,
	                      .pause.fire = pause_over,
	                      .size = header->len};
	memcpy(task->request, header, task->size);
	list_init(&task->wait.link);
	layer_retain(writable->layer);
	if (need == TASK_CHANGES && !writable->state->begun) {
		layer_begin(writable->layer, &task->wait);
		let_wait(task);
	} else {
		wait_over(&task->wait, 0);
	}
	return true;
}
