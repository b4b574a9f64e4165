/* The queue of tasks. */
#include "fuse/task.h"

#include <string.h>

#include "base/file.h"
#include "base/mem.h"

static void run_next(struct writable *writable);

struct node_use *writable_node(struct writable *writable, uint64_t inode)
{
	struct buffer *nodes = &writable->nodes;

	if (inode >= nodes->size) {
		size_t more = inode + 1 - nodes->size;

		memset(buffer_extend(nodes, more), 0, more);
	}
	return (struct node_use *)nodes->data + inode;
}

static void task_free(struct task *task)
{
	list_remove(&task->wait.link);
	file_close_variable(&task->fd);
	buffer_free(&task->bytes);
	free(task->name);
	free(task->new_name);
	free(task->copy_path);
	layer_release(task->writable->layer);
	free(task);
}

static void finish(struct task *task)
{
	if (task->status < 0 && task->type->failed)
		task->type->failed(task);
	else if (task->status == 0 && task->type->reply)
		task->type->reply(task);
	else if (task->waiting)
		fuse_reply_err(task->waiting->request, -task->status);
	if (task->waiting)
		waiting_end(task->waiting);
	task_free(task);
}

static void enqueue(struct task *task)
{
	list_append(&task->writable->queue, &task->link);
	run_next(task->writable);
}

static void wait_over(struct layer_wait *wait, int status)
{
	struct task *task = container_of(wait, struct task, wait);

	task->waiting->cancel = NULL;
	waiting_keep(task->waiting);
	task->status = status;
	if (status < 0)
		finish(task);
	else
		enqueue(task);
}

static void cancel(void *task)
{
	task_free(task);
}

/* A task that waits for the layer has changed nothing yet, so a signal may end it. */
static void wait_for_layer(struct task *task)
{
	task->waiting->cancel = cancel;
	task->waiting->context = task;
	waiting_defer(task->waiting);
}

static void run_slow_part(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);

	task->status = task->type->slow_part(task);
}

static void slow_part_done(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);

	task->writable->jobs--;
	finish(task);
}

static void work(struct task *task, void (*run)(struct loop_job *), void (*done)(struct loop_job *))
{
	task->writable->jobs++;
	task->job = (struct loop_job){.run = run, .done = done};
	loop_work(task->writable->front->config.loop, &task->job);
}

static void run_task(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);
	int status = task->type->run(task);
	struct inode *inode = inodes_get(task->writable->inodes, task->inode);

	task->status = status < 0 && !task->of_source ? status : 0;
	if (inode && !inode->handles) {
		file_close_variable(&inode->fd);
		inode->fd = -1;
	}
}

static void task_done(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);
	struct writable *writable = task->writable;

	writable->jobs--;
	if (task->status == OVERLAY_NEEDS_COPY) {
		writable_node(writable, inode_of(task->copy.node))->copied = true;
		layer_copy(writable->layer, &task->copy, &task->wait);
		wait_for_layer(task);
	} else if (task->status == 0 && task->type->slow_part) {
		work(task, run_slow_part, slow_part_done);
	} else {
		finish(task);
	}
	writable->running = false;
	run_next(writable);
}

static void run_next(struct writable *writable)
{
	if (writable->running || list_empty(&writable->queue))
		return;
	struct task *task = list_first(&writable->queue, struct task, link);

	list_remove(&task->link);
	writable->running = true;
	task->overlay = layer_overlay(writable->layer);
	work(task, run_task, task_done);
}

void task_start(struct writable *writable, fuse_req_t request, const struct task *model)
{
	struct task *task = memcpy(mem_alloc(sizeof(*task)), model, sizeof(*task));

	task->writable = writable;
	layer_retain(writable->layer);
	task->replayed = writable->front->replaying;
	task->name = model->name ? mem_string(model->name) : NULL;
	task->new_name = model->new_name ? mem_string(model->new_name) : NULL;
	task->fd = -1;
	task->wait.done = wait_over;
	list_init(&task->wait.link);
	if (request) {
		task->waiting = waiting_new(request, task->size);
		waiting_keep(task->waiting);
	}
	if (request && task->changes && !writable->state->begun) {
		layer_begin(writable->layer, &task->wait);
		wait_for_layer(task);
	} else {
		enqueue(task);
	}
}

static void note_loaded(void *context, const struct inode *inode)
{
	if (inode_is_source(inode->number) && inode->type == S_IFREG)
		writable_node(context, inode->number)->copied = true;
}

struct writable *writable_new(struct front *front, int inodes_fd)
{
	struct writable *writable = mem_new(struct writable);

	writable->front = front;
	writable->layer = front->config.layer;
	writable->state = layer_overlay(writable->layer).state;
	list_init(&writable->queue);
	list_init(&writable->listings);
	writable->inodes = inodes_new(inodes_fd, note_loaded, writable);
	return writable;
}

void writable_drain(struct writable *writable)
{
	while (writable->jobs)
		loop_run_once(writable->front->config.loop);
}

void writable_free(struct writable *writable)
{
	writable_free_listings(writable);
	inodes_free(writable->inodes);
	buffer_free(&writable->nodes);
	free(writable);
}
