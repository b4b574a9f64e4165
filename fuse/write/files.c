/* Open files and folders. */
#include <dirent.h>
#include <sys/uio.h>

#include "fuse/write/task.h"

/* What an open folder has listed. Without it, a new server lists again and goes on from the same offset. */
struct open_listing {
	struct list link;
	uint64_t handle;
	uint32_t origin;
	struct overlay_listing listing;
	struct layer *layer; /* retained, since the listing's names are in its index */
};

/* For an OPEN or a CREATE, which has its flags in the same place. */
static uint64_t new_handle(const struct call *call, uint64_t kind)
{
	return ++call->front->writable->last_handle << 2 | kind |
	       (call->in.open.flags & O_ACCMODE ? HANDLE_WRITES : 0);
}

static void pin(struct writable *writable, struct overlay overlay, uint64_t inode)
{
	overlay_pin(overlay.state, overlay_subject(overlay, node_of(inode)),
	            writable->front->config.journal->inodes_fd, OVERLAY_PIN_PAGES, overlay_mark);
}

/* Pins the task's inode, and gives TASK_OF_SOURCE, unless it has been copied. */
static int pin_unless_copied(struct task *task)
{
	OVERLAY_GUARD(task->overlay.state, F_RDLCK);
	int status = task_find_open(task);

	if (status < 0 || task->entry.own)
		return status;
	pin(task->writable, task->overlay, task->inode);
	return TASK_OF_SOURCE;
}

static void uncount(void *context)
{
	const struct call *call = context;
	struct writable *writable = call->front->writable;

	writable_count(writable, layer_overlay(writable->layer), call->header.nodeid, -1);
}

/* Counts a handle of a source file, which is then the engine's to open. An earlier server may have counted
 * it. */
static void count_handle(struct call *call, struct overlay overlay)
{
	struct writable *writable = call->front->writable;
	uint64_t inode = call->header.nodeid;
	unsigned count = writable_count(writable, overlay, inode,
	                                !call->replayed || !writable_count(writable, overlay, inode, 0));
	/* Only a FLUSH says whose locks a close drops, but its round trip would slow reading a sample by a
	 * third. */
	bool is_sample = count == 1 && overlay.index->nodes[node_of(inode)].size <= CACHE_WHOLE_MAX;

	call->handle.fh = new_handle(call, 0);
	call->handle.open_flags = (writable_is_copied(writable, inode) ? 0 : FOPEN_KEEP_CACHE) |
	                          (is_sample && !(call->in.open.flags & O_ACCMODE) ? FOPEN_NOFLUSH : 0);
	call->cancel = uncount;
	call->context = call;
}

int open_unchanged(struct call *call)
{
	struct overlay overlay = layer_overlay(call->front->writable->layer);

	count_handle(call, overlay);
	pin(call->front->writable, overlay, call->header.nodeid);
	return answer_by_engine(call);
}

/* The kernel doesn't say when a file is mapped, so a handle pins it, unless its opener has promised to say.
 */
static int open_source(struct task *task, int flags)
{
	bool watched = flags & O_ACCMODE && (flags & CHANGES_OPEN_WATCHED) == CHANGES_OPEN_WATCHED;

	count_handle(task->call, task->overlay);
	int status = watched ? TASK_OF_SOURCE : pin_unless_copied(task);
	if (status != TASK_OF_SOURCE)
		writable_count(task->writable, task->overlay, task->inode, -1);
	return status ? status : TASK_REPEAT;
}

int run_open(struct task *task)
{
	int flags = (int)task->call->in.open.flags;
	bool cuts = flags & O_TRUNC, writes = flags & (O_ACCMODE | O_TRUNC);
	int status = task_find(task, task->inode, &task->entry);

	task->copy.limit = cuts ? 0 : UINT64_MAX;
	task->copy.opener = task->call->header.pid;
	if (status < 0 || (!task->entry.own && writes && !overlay_can_wait(flags)))
		return status < 0 ? status : OVERLAY_NEEDS_COPY;
	if (!task->entry.own && writes && !overlay_is_large(task->overlay.index, task->entry.node) &&
	    (status = task_install(task), !overlay_is_pinned(status)))
		return status;
	if (!task->entry.own)
		return open_source(task, flags);
	int fd = task_descriptor(task, writes);
	if (fd < 0 || (cuts && ftruncate(fd, 0) < 0))
		return fd == TASK_OF_SOURCE ? -EBUSY : fd < 0 ? fd : -errno;
	struct inode *record = inodes_get(task->writable->inodes, task->inode);
	record->handles++;
	if (record->paged)
		task_announce(task, record, true);
	else if (task->entry.length)
		overlay_refuse(task->overlay.state, CHANGES_UNPAGED, overlay_relative(&task->entry));
	if (inode_is_source(task->inode))
		front_note_opened(task->writable->front, task->inode, NULL, 0);
	/* Without the page cache, reads and writes meet those from outside at once, and shared mappings are
	 * refused. */
	struct fuse_open_out out = {new_handle(task->call, HANDLE_OF_CHANGE),
	                            .open_flags = record->paged ? 0 : FOPEN_DIRECT_IO};
	return task_reply(task, &out, sizeof(out));
}

int run_create(struct task *task)
{
	const struct call *call = task->call;
	int flags = O_RDWR | O_CREAT | O_CLOEXEC | (call->replayed ? 0 : O_EXCL);
	int status = task_find_child(task, task->inode, call->rest, &task->entry);
	mode_t mode = call->in.create.mode & ALLPERMS;
	struct {
		struct fuse_entry_out found;
		struct fuse_open_out handle;
	} out = {.handle.fh = new_handle(call, HANDLE_OF_CHANGE)};

	if (status < 0)
		return status;
	AUTO_CLOSE int fd = overlay_open(&task->entry, flags, mode | S_IRUSR | S_IWUSR);
	/* Somebody has made it since the kernel looked, so the kernel must look again, and open that. */
	if (fd == OVERLAY_NEEDS_COPY || (fd == -EEXIST && !(call->in.create.flags & O_EXCL)))
		return -ESTALE;
	if (fd < 0 && !(call->replayed && task->entry.own))
		return fd;
	fchmod(fd, mode);
	if ((status = task_look_up(task, &out.found)) < 0)
		return status;
	struct inode *inode = inodes_get(task->writable->inodes, out.found.nodeid);
	if (inode && !inode->handles++) {
		inode_set_descriptor(inode, fd, true);
		inode->paged = true;
		task_announce(task, inode, true);
		fd = -1;
	}
	return task_reply(task, &out, sizeof(out));
}

int run_read(struct task *task)
{
	const struct fuse_read_in *in = &task->call->in.read;
	int fd = task_descriptor(task, false);
	size_t done = 0;

	if (fd < 0)
		return fd;
	AUTO_FREE char *bytes = mem_alloc(in->size);
	/* The kernel takes a short read for the end of the file. */
	for (ssize_t got = 1; got && done < in->size; done += (size_t)got)
		if ((got = pread(fd, bytes + done, in->size - done, (off_t)(in->offset + done))) < 0)
			return -errno;
	return task_reply(task, bytes, done);
}

int run_write(struct task *task)
{
	const struct fuse_write_in *in = &task->call->in.write;
	bool of_pages = in->write_flags & FUSE_WRITE_CACHE;
	/* The kernel's idea of the end misses what others have appended. But appending can't be repeated. */
	bool appends = in->flags & O_APPEND && !task->call->replayed && !of_pages;
	int fd = task_descriptor(task, true);

	if (fd < 0)
		return fd;
	ssize_t written = pwritev2(fd, &(struct iovec){(char *)task->call->rest, in->size}, 1,
	                           (off_t)in->offset, appends ? RWF_APPEND : 0);
	if (written < 0 || (of_pages && (size_t)written < in->size))
		return written < 0 ? -errno : -ENOSPC;
	return task_reply(task, &(struct fuse_write_out){.size = written}, sizeof(struct fuse_write_out));
}

int run_fallocate(struct task *task)
{
	const struct fuse_fallocate_in *in = &task->call->in.fallocate;
	int fd = task_descriptor(task, true);

	return fd < 0                                                                   ? fd
	       : fallocate(fd, (int)in->mode, (off_t)in->offset, (off_t)in->length) < 0 ? -errno
	                                                                                : 0;
}

int run_map(struct task *task)
{
	int status = pin_unless_copied(task);

	if (status == 0 && (status = task_descriptor(task, true)) >= 0 &&
	    !inodes_get(task->writable->inodes, task->inode)->paged)
		return overlay_refuse(task->overlay.state, CHANGES_MAPPING, overlay_relative(&task->entry));
	if (status < 0 && status != TASK_OF_SOURCE)
		return status;
	return task_reply(task, &(struct fuse_ioctl_out){0}, sizeof(struct fuse_ioctl_out));
}

/* Closes the task's descriptor, after syncing it for an FSYNC. */
static int close_duplicate(struct task *task)
{
	int status = 0;

	if (task->call->header.opcode == FUSE_FSYNC &&
	    (task->call->in.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync : fsync)(task->fd) < 0)
		status = -errno;
	return close(task->fd) < 0 && status == 0 ? -errno : status;
}

int run_fsync(struct task *task)
{
	int fd = task_descriptor(task, false);

	if (fd < 0)
		return fd == TASK_OF_SOURCE ? 0 : fd;
	task->slow_part = close_duplicate;
	return (task->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0 ? -errno : 0;
}

int run_flush(struct task *task)
{
	const struct fuse_flush_in *in = &task->call->in.flush;

	holds_drop(&task->writable->holds, &(struct hold){task->inode, in->lock_owner, .kind = HOLD_LOCKS});
	return writable_must_close(task->writable, in->fh) ? run_fsync(task) : 0;
}

int run_release(struct task *task)
{
	struct inode *record = inodes_get(task->writable->inodes, task->inode);
	uint64_t handle = task->call->in.release.fh;

	if (record && record->handles && handle & HANDLE_OF_CHANGE)
		record->handles--;
	holds_drop(&task->writable->holds, &(struct hold){task->inode, .handle = handle, .kind = HOLD_LOCKS});
	if (record && record->real && !task_is_open(task, task->inode))
		task_announce(task, record, false);
	return 0;
}

static struct open_listing *find_listing(const struct task *task, uint64_t handle)
{
	list_for_each (link, &task->writable->listings)
		if (container_of(link, struct open_listing, link)->handle == handle)
			return container_of(link, struct open_listing, link);
	return NULL;
}

static int drop_listing(struct open_listing *open)
{
	if (!open)
		return 0;
	overlay_listing_free(&open->listing);
	layer_release(open->layer);
	list_remove(&open->link);
	free(open);
	return 0;
}

void writable_free_listings(struct writable *writable)
{
	list_for_each (link, &writable->listings)
		drop_listing(container_of(link, struct open_listing, link));
}

static int list_anew(struct task *task, uint64_t handle)
{
	struct overlay_listing listing;
	int status = task_find(task, task->inode, &task->entry);

	drop_listing(find_listing(task, handle));
	if (status < 0 || (status = overlay_list(&task->entry, &listing)) < 0)
		return status == -ESTALE ? -ENOENT : status;
	struct open_listing *open = mem_alloc(sizeof(*open));
	*open = (struct open_listing){.handle = handle, .origin = task->entry.node, .listing = listing};
	layer_retain(open->layer = task->writable->layer);
	list_prepend(&task->writable->listings, &open->link);
	return 0;
}

/* The origin's children have the offsets that they have on a mount with no changes, which this may have been
 * when the listing began. */
static uint64_t offset_after(const struct index *index, uint32_t origin, const struct overlay_item *item)
{
	if (item->position < 2 || item->position >= OVERLAY_FIRST_NEW)
		return item->position + 1;
	return (uint64_t)index_child(index, origin, item->name, item->length) + FIRST_CHILD_OFFSET;
}

int run_readdir(struct task *task)
{
	uint64_t position = task->call->in.read.offset, handle = task->call->in.read.fh;
	int status = position && find_listing(task, handle) ? 0 : list_anew(task, handle);
	const struct open_listing *open = find_listing(task, handle);
	const struct index *index = task->overlay.index;
	AUTO_BUFFER struct buffer reply = {0};

	if (!open)
		return status;
	if (position < OVERLAY_FIRST_NEW && open->origin != INDEX_NONE)
		position = place_after(index, open->origin, position);
	for (size_t at = overlay_seek(&open->listing, position); at < open->listing.count; at++) {
		const struct overlay_item *item = &open->listing.items[at];
		/* With no `nodeid`, an entry is only a name, which the kernel looks up later. */
		struct fuse_entry_out entry = {.attr = {.ino = item->inode, .mode = DTTOIF(item->type)}};

		if (!add_to_listing(task->call, &reply, &entry, item->name, item->length,
		                    offset_after(index, open->origin, item)))
			break;
	}
	return task_reply(task, reply.data, reply.size);
}

int run_releasedir(struct task *task)
{
	return drop_listing(find_listing(task, task->call->in.release.fh));
}

int run_fsyncdir(struct task *task)
{
	int status = task_find(task, task->inode, &task->entry);

	return status < 0 ? status : overlay_sync(&task->entry);
}
