/* What a writable mount's requests share, and which of them need a task. */
#include "fuse/write/requests.h"

#include "base/clock.h"
#include "fuse/write/task.h"

bool writable_is_copied(const struct writable *writable, uint64_t inode)
{
	return !inode_is_source(inode) ||
	       journal_mark(writable->front->config.journal, inode, 0) & JOURNAL_COPIED;
}

/* When the table is full, the preload library sees the file as another job does. */
unsigned writable_count(struct writable *writable, struct overlay overlay, uint64_t number, int change)
{
	struct changes_state *state = writable->state;
	int count = 0;

	pthread_mutex_lock(&writable->lock);
	uint32_t place = state->held_end;
	for (uint32_t i = place; i-- > 0 && !count;)
		if (!state->held[i] || state->held[i] == number)
			count = state->held[place = i] ? state->holders[i] : 0;
	count = count + change > 0 ? count + change : 0;
	/* First, or the preload library could find the pin of a file that it no longer leaves to us. */
	if (change < 0 && !count && inode_is_source(number))
		overlay_unpin(overlay_subject(overlay, node_of(number)),
		              writable->front->config.journal->inodes_fd, OVERLAY_PIN_PAGES);
	if (change && place < CHANGES_MAX_HELD) {
		state->holders[place] = count;
		state->held[place] = count ? number : 0;
		state->held_end += count && place == state->held_end;
	}
	pthread_mutex_unlock(&writable->lock);
	return (unsigned)count;
}

/* The read-only answer will do for a name while there are no changes, and for bytes until they are copied. */
int writable_answer(struct call *call)
{
	struct writable *writable = call->front->writable;
	uint64_t inode = call->header.nodeid;
	bool changed = writable->state->present, copied = writable_is_copied(writable, inode);
	bool locked = writable->holds.any_locks;

	switch (call->header.opcode) {
	case FUSE_LOOKUP:
		return changed ? task_start(call, run_lookup) : answer(call);
	case FUSE_FORGET:
		return copied ? task_start(call, run_forget) : 0;
	case FUSE_BATCH_FORGET:
		return changed ? task_start(call, run_forget) : 0;
	case FUSE_GETATTR:
		return changed ? task_start(call, run_getattr) : answer(call);
	case FUSE_SETATTR:
		return task_start_change(call, run_setattr);
	case FUSE_GETXATTR:
		return copied ? -ENODATA : answer(call);
	case FUSE_LISTXATTR:
		return copied ? answer_value(call, NULL, 0) : answer(call);
	case FUSE_READLINK:
		return changed ? task_start(call, run_readlink) : answer(call);
	case FUSE_MKNOD:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
		return task_start_change(call, run_make);
	case FUSE_LINK:
		return task_start_change(call, run_link);
	case FUSE_UNLINK:
	case FUSE_RMDIR:
		return task_start_change(call, run_remove);
	case FUSE_RENAME:
	case FUSE_RENAME2:
		return task_start_change(call, run_rename);
	case FUSE_STATFS:
		return task_start(call, run_statfs);

	case FUSE_OPEN:
		if (call->in.open.flags & (O_ACCMODE | O_TRUNC))
			return task_start_change(call, run_open);
		return changed ? task_start(call, run_open) : open_unchanged(call);
	case FUSE_CREATE:
		return task_start_change(call, run_create);
	case FUSE_READ:
		return copied ? task_start(call, run_read) : answer(call);
	case FUSE_WRITE:
		return task_start_change(call, run_write);
	case FUSE_FALLOCATE:
		return task_start_change(call, run_fallocate);
	case FUSE_IOCTL:
		if (call->in.ioctl.cmd == CHANGES_IOCTL_MAP && call->in.ioctl.fh & HANDLE_WRITES)
			return task_start(call, run_map);
		return answer(call);
	case FUSE_GETLK:
	case FUSE_SETLK:
	case FUSE_SETLKW:
		if (call->header.opcode != FUSE_GETLK && call->in.lock.lk.type == F_WRLCK &&
		    !writable->state->failure)
			return task_start_change(call, run_lock);
		return task_start(call, run_lock);
	case FUSE_FLUSH:
		return locked || (copied && writable_must_close(writable, call->in.flush.fh))
		           ? task_start(call, run_flush)
		           : 0;
	case FUSE_FSYNC:
		return copied ? task_start(call, run_fsync) : 0;
	case FUSE_RELEASE:
		if (!(call->in.release.fh & HANDLE_OF_CHANGE)) {
			writable_count(writable, layer_overlay(writable->layer), inode, -1);
			engine_release(call->front->config.engine, node_of(inode));
		}
		return locked || copied ? task_start(call, run_release) : 0;

	case FUSE_OPENDIR:
		call->handle.fh = ++writable->last_handle << 2;
		call->handle.open_flags = changed ? 0 : FOPEN_KEEP_CACHE | FOPEN_CACHE_DIR;
		return call_reply(call, &call->handle, sizeof(call->handle));
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
		return changed ? task_start(call, run_readdir) : answer(call);
	case FUSE_FSYNCDIR:
		return changed ? task_start(call, run_fsyncdir) : 0;
	case FUSE_RELEASEDIR:
		return changed ? task_start(call, run_releasedir) : 0;
	default:
		return answer(call);
	}
}

struct writable *writable_new(struct front *front)
{
	struct writable *writable = mem_new(struct writable);

	writable->front = front;
	writable->layer = front->config.layer;
	writable->state = layer_overlay(writable->layer).state;
	writable->last_handle = clock_now(); /* beyond those of any earlier server */
	pthread_mutex_init(&writable->lock, NULL);
	list_init(&writable->queue);
	list_init(&writable->listings);
	holds_load(&writable->holds, front->config.journal->holds_sockets);
	writable->inodes = inodes_new(front->config.journal->inodes_fd);
	return writable;
}

void writable_free(struct writable *writable)
{
	writable_free_listings(writable);
	inodes_free(writable->inodes);
	holds_drop(&writable->holds, NULL);
	buffer_free(&writable->holds.all);
	free(writable);
}
