/* Locks, which are taken in the changes folder, where other jobs' and the preload library's are. Each of the
 * kernel's owners gets a descriptor, on which its locks are an open file description's. Until a source's file
 * has a copy, those are descriptors of a memfd, and pin it. */
#include <sys/mman.h>

#include "fuse/write/task.h"

#define NO_END INT64_MAX /* as the last byte of a range */

static int reopen(int fd, bool writes)
{
	int fresh = writes ? proc_reopen(fd, O_RDWR | O_CLOEXEC) : -1;

	return fresh >= 0 ? fresh : proc_reopen(fd, O_RDONLY | O_CLOEXEC);
}

static int open_memory(const struct task *task)
{
	holds_for_each (hold, &task->writable->holds)
		if (hold->inode == task->inode && hold->in_memory)
			return reopen(hold->fd, true);
	AUTO_CLOSE int memory = memfd_create("mdsfs-locks", MFD_CLOEXEC);
	return memory < 0 ? -errno : reopen(memory, true);
}

int task_move_locks(struct task *task, uint64_t inode, int copy, bool ours)
{
	holds_for_each (hold, &task->writable->holds) {
		if (hold->inode != inode || !hold->in_memory)
			continue;
		struct overlay_locks locks = {0};
		AUTO_CLOSE int fd = reopen(copy, true);
		int status = fd < 0                        ? fd
		             : ours                        ? overlay_save_locks(&locks, hold->fd)
		             : overlay_has_locks(hold->fd) ? -EBUSY
		                                           : 0;

		if (status == 0 && dup3(fd, hold->fd, O_CLOEXEC) < 0)
			status = -errno;
		overlay_restore_locks(&locks, NULL, 0);
		if (status < 0)
			return status;
		hold->in_memory = false;
		holds_save(&task->writable->holds);
	}
	return 0;
}

/* Whoever held the lock before may have written the file, from outside this mount. */
static int drop_pages(struct task *task)
{
	front_forget_inode(task->writable->front, task->inode, true);
	return 0;
}

/* Gives the copy's descriptor, or TASK_OF_SOURCE. */
static int find_place(struct task *task, const struct overlay_lock *lock)
{
	uint32_t node = node_of(task->inode);
	int status = task->overlay.state->present ? task_descriptor(task, false) : TASK_OF_SOURCE;

	if (status != TASK_OF_SOURCE || !task->overlay.state->begun || !overlay_is_exclusive(lock) ||
	    !overlay_copies_to_lock(task->overlay, node, lock))
		return status;
	status = task->entry.own ? -EBUSY : task_install(task);
	if (status == TASK_REPEAT || status == OVERLAY_NEEDS_COPY)
		return status;
	status = overlay_explain_lock(task->overlay, node, lock, status);
	return status < 0 ? status : TASK_OF_SOURCE;
}

static int try_lock(struct task *task, const struct fuse_lk_in *in, struct overlay_lock *lock)
{
	struct changes_state *state = task->overlay.state;
	struct holds *holds = &task->writable->holds;

	if (lock->range.l_type == F_UNLCK && !holds_find(holds, task->inode, HOLD_LOCKS, in->owner))
		return 0;
	int own = find_place(task, lock);
	bool of_source = own == TASK_OF_SOURCE, had_copy = task->entry.own;
	if (own < 0 && !of_source)
		return own;
	OVERLAY_GUARD(state, of_source && state->present ? F_WRLCK : F_UNLCK);
	if (guard.fd >= 0 && !had_copy && task_find_open(task) == 0 && task->entry.own)
		return TASK_REPEAT;
	const struct hold *hold = holds_find(holds, task->inode, HOLD_LOCKS, in->owner);
	/* A descriptor for writing would make others think that the file may be written. */
	bool writes = lock->command != OVERLAY_FLOCK || !state->local;
	lock->fd = hold
	               ? hold->fd
	               : holds_add(holds, (struct hold){task->inode, in->owner, in->fh, HOLD_LOCKS, of_source,
	                                                of_source ? open_memory(task) : reopen(own, writes)});
	if (!of_source && lock->range.l_type != F_UNLCK)
		task->slow_part = drop_pages;
	return lock->fd < 0 ? lock->fd
	       : of_source  ? overlay_lock_source(state, overlay_subject(task->overlay, node_of(task->inode)),
	                                          lock, &guard)
	                    : overlay_lock(lock);
}

int run_lock(struct task *task)
{
	const struct fuse_lk_in *in = &task->call->in.lock;
	uint32_t opcode = task->call->header.opcode;
	struct overlay_lock lock = {-1,
	                            opcode == FUSE_GETLK ? F_OFD_GETLK : F_OFD_SETLK,
	                            {.l_type = (short)in->lk.type, .l_start = (off_t)in->lk.start}};

	if (in->lk_flags & FUSE_LK_FLOCK)
		lock.command = OVERLAY_FLOCK;
	if (in->lk.end != NO_END)
		lock.range.l_len = (off_t)(in->lk.end - in->lk.start + 1);
	int status = try_lock(task, in, &lock);
	if (status < 0 || opcode != FUSE_GETLK)
		return status == -EAGAIN && opcode == FUSE_SETLKW ? TASK_WAIT : status;
	off_t end = lock.range.l_len ? lock.range.l_start + (lock.range.l_len - 1) : NO_END;
	struct fuse_file_lock found = {.start = lock.range.l_start, .end = end, .type = lock.range.l_type};
	return task_reply(task, &found, sizeof(found));
}
