#include "changes/copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"

#define STEP MIB

struct copy {
	struct list link, waits;
	struct loop_job job;
	struct loop *loop;
	struct engine *engine;
	struct engine_op *op;
	struct overlay overlay;
	uint32_t node;
	char *relative, *temporary, *orphan;
	uint64_t size, offset;
	struct buffer bytes; /* to go at `offset` */
	int fd, status;
	bool ended, abandoned;
};

void layer_wake(struct list *waits, int status)
{
	struct list due;

	list_init(&due);
	list_for_each (link, waits) {
		list_remove(link);
		list_append(&due, link);
	}
	while (!list_empty(&due)) {
		struct layer_wait *wait = list_first(&due, struct layer_wait, link);

		list_remove(&wait->link);
		wait->done(wait, status);
	}
}

/* Claims the space at once, so that a disk that is too small says so before the source is read. */
static int create(struct copy *copy)
{
	copy->fd = open(copy->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (copy->fd < 0)
		return -errno;
	if (copy->size && fallocate(copy->fd, 0, 0, (off_t)copy->size) < 0 &&
	    (errno == ENOSPC || errno == EDQUOT))
		return -errno;
	return 0;
}

static int install(struct copy *copy)
{
	struct overlay_entry entry;
	char path[PATH_MAX];
	struct stat source;

	index_stat(copy->overlay.index, copy->node, &source);
	if (fchmod(copy->fd, source.st_mode & ALLPERMS) < 0 ||
	    futimens(copy->fd, (struct timespec[]){source.st_atim, source.st_mtim}) < 0 ||
	    fsync(copy->fd) < 0)
		return -errno;
	if (copy->orphan)
		return rename(copy->temporary, copy->orphan) < 0 ? -errno : 0;
	int status = overlay_find(&entry, copy->overlay, path, copy->relative);
	if (status == 0 && entry.node == copy->node)
		status = overlay_install(&entry, copy->temporary);
	return status == -EEXIST || status == -ENOENT || status == -ENOTDIR ? 0 : status;
}

static void write_step(struct loop_job *job)
{
	struct copy *copy = container_of(job, struct copy, job);

	if (copy->status == 0)
		copy->status =
		    copy->fd < 0 ? create(copy)
		                 : file_write_at(copy->fd, copy->bytes.data, copy->bytes.size, copy->offset);
	copy->offset += copy->bytes.size;
	copy->ended = copy->status < 0 || copy->offset == copy->size;
	if (!copy->ended)
		return;
	if (copy->status == 0)
		copy->status = install(copy);
	file_close_variable(&copy->fd);
	unlink(copy->temporary);
}

static void step_read(void *context, const struct engine_result *result)
{
	struct copy *copy = context;

	copy->op = NULL;
	copy->status = result->status == 0 && !result->size ? -EIO : result->status;
	buffer_cut(&copy->bytes, 0);
	if (copy->status == 0)
		buffer_add(&copy->bytes, result->data, result->size);
	loop_work(copy->loop, &copy->job);
}

static void end(struct copy *copy)
{
	if (copy->status < 0 && !copy->abandoned)
		log_line("can't copy %s into %s: %s", copy->relative ? copy->relative + 1 : "a removed file",
		         copy->overlay.state->folder, strerror(-copy->status));
	list_remove(&copy->link);
	layer_wake(&copy->waits, copy->status);
	buffer_free(&copy->bytes);
	free(copy->relative);
	free(copy->temporary);
	free(copy->orphan);
	free(copy);
}

static void step_written(struct loop_job *job)
{
	struct copy *copy = container_of(job, struct copy, job);

	if (copy->ended)
		end(copy);
	else if (copy->abandoned)
		step_read(copy, &(struct engine_result){.status = -ECANCELED});
	else
		copy->op = engine_read(copy->engine, copy->node, 0, copy->offset,
		                       min_u64(STEP, copy->size - copy->offset), step_read, copy);
}

static bool is_same_text(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

void copy_start(struct list *copies, const struct copy_config *config, const struct layer_copy *what,
                struct layer_wait *wait)
{
	list_for_each (link, copies) {
		struct copy *copy = container_of(link, struct copy, link);

		if (copy->node == what->node && is_same_text(copy->relative, what->relative)) {
			list_append(&copy->waits, &wait->link);
			return;
		}
	}
	struct copy *copy = mem_alloc(sizeof(*copy));
	*copy = (struct copy){.job = {.run = write_step, .done = step_written},
	                      .loop = config->loop,
	                      .engine = config->engine,
	                      .overlay = config->overlay,
	                      .node = what->node,
	                      .relative = what->relative ? mem_string(what->relative) : NULL,
	                      .temporary = mem_string(config->temporary),
	                      .orphan = what->relative ? NULL : mem_string(config->orphan),
	                      .size = min_u64(what->limit, config->overlay.index->nodes[what->node].size),
	                      .fd = -1};
	list_init(&copy->waits);
	list_append(&copy->waits, &wait->link);
	list_append(copies, &copy->link);
	loop_work(copy->loop, &copy->job);
}

void copy_abandon_all(struct list *copies)
{
	list_for_each (link, copies) {
		struct copy *copy = container_of(link, struct copy, link);

		copy->abandoned = true;
		if (copy->op) {
			engine_cancel(copy->op);
			step_read(copy, &(struct engine_result){.status = -ECANCELED});
		}
	}
}
