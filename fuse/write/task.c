/* The queue of tasks. */
#include "fuse/write/task.h"

#include "base/clock.h"
#include "changes/notice.h"

#define PAUSE (4 * MILLISECOND)

static void run_next(struct writable *writable);

static void task_free(void *context)
{
	struct task *task = context;

	loop_timer_stop(task->writable->front->config.loop, &task->pause);
	list_remove(&task->wait.link);
	layer_release(task->writable->layer);
	free(task);
}

/* Whoever hears the reply must not find the file still open here. */
static void close_unless_open(struct task *task)
{
	struct inode *inode = inodes_get(task->writable->inodes, task->inode);

	if (inode && inode->fd >= 0 && !task_is_open(task, task->inode))
		inode_set_descriptor(inode, -1, false);
}

int task_reply(struct task *task, const void *data, size_t size)
{
	close_unless_open(task);
	call_reply(task->call, data, size);
	task->call = NULL;
	return CALL_TAKEN;
}

static void wait_over(struct layer_wait *wait, int status)
{
	struct task *task = container_of(wait, struct task, wait);

	task->call->cancel = NULL;
	call_keep(task->call);
	if (status < 0) {
		call_finish(task->call, status);
		task_free(task);
		return;
	}
	list_append(&task->writable->queue, &task->link);
	run_next(task->writable);
}

static void pause_over(struct loop_timer *timer)
{
	struct task *task = container_of(timer, struct task, pause);

	wait_over(&task->wait, call_is_interrupted(task->call) ? -EINTR : 0);
}

/* A task that waits has changed nothing yet, so a signal may end it. */
static void let_wait(struct task *task)
{
	task->call->cancel = task_free;
	task->call->context = task;
	call_defer(task->call);
}

static void work(struct task *task, void (*run)(struct loop_job *), void (*done)(struct loop_job *))
{
	task->writable->front->jobs++;
	task->job = (struct loop_job){.run = run, .done = done};
	loop_work(task->writable->front->config.loop, &task->job);
}

static void run_slow_part(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);

	call_finish(task->call, task->slow_part(task));
}

static void slow_part_done(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);

	task->writable->front->jobs--;
	task_free(task);
}

static void run_task(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);
	int status;

	do {
		status = task->run(task);
		if (status == OVERLAY_NEEDS_COPY)
			status = task_install(task);
	} while (status == TASK_REPEAT);
	task->status = status = overlay_explain(task->overlay, task->entry.covered, status);
	if (!task->call)
		return;
	close_unless_open(task);
	if (status == TASK_WAIT || status == OVERLAY_NEEDS_COPY || status == TASK_OF_SOURCE ||
	    (status == 0 && task->slow_part))
		return;
	call_finish(task->call, status);
	task->call = NULL;
}

static void task_done(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);
	struct writable *writable = task->writable;
	uint64_t refusals = writable->state->refusals[CHANGES_NEEDS_COPY].count;

	writable->front->jobs--;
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
	} else if (task->status == 0 && task->call) {
		work(task, run_slow_part, slow_part_done);
	} else {
		if (task->status == TASK_OF_SOURCE)
			answer_by_engine(task->call);
		task_free(task);
	}
	writable->running = false;
	run_next(writable);
}

/* Most requests only look at a name. On a local disk that takes less time than waking a thread. */
static bool is_quick(const struct task *task)
{
	uint32_t opcode = task->call->header.opcode;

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

static struct task *task_new(struct call *call, task_handler *run)
{
	struct task *task = mem_alloc(sizeof(*task));

	*task = (struct task){.writable = call->front->writable,
	                      .call = call,
	                      .run = run,
	                      .inode = call->header.nodeid,
	                      .entry.path = task->paths[0],
	                      .other.path = task->paths[1],
	                      .copy.limit = UINT64_MAX,
	                      .wait.done = wait_over,
	                      .pause.fire = pause_over};
	list_init(&task->wait.link);
	layer_retain(task->writable->layer);
	return task;
}

int task_start(struct call *call, task_handler *run)
{
	wait_over(&task_new(call, run)->wait, 0);
	return CALL_TAKEN;
}

int task_start_change(struct call *call, task_handler *run)
{
	if (call->front->writable->state->begun)
		return task_start(call, run);
	struct task *task = task_new(call, run);
	layer_begin(task->writable->layer, &task->wait);
	let_wait(task);
	return CALL_TAKEN;
}
