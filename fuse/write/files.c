/* Open files and folders. */
#include <dirent.h>
#include <sys/uio.h>

#include "fuse/journal.h"
#include "fuse/write/task.h"

/* What an open folder has listed. Without it, a new server lists again and goes on from the same offset. */
struct open_listing {
	struct list link;
	uint64_t handle;
	uint32_t origin;
	struct overlay_listing listing;
	struct layer *layer; /* retained, since the listing's names are in its index */
};

static uint64_t new_handle(struct writable *writable, int flags, uint64_t kind)
{
	return ++writable->last_handle << 2 | kind | (flags & O_ACCMODE ? HANDLE_WRITES : 0);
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
	const struct waiting *waiting = context;
	struct writable *writable = waiting->front->writable;

	writable_count(writable, layer_overlay(writable->layer), inode_of(waiting->node), -1);
}

/* Counts a handle of a source file, which is then the engine's to open. An earlier server may have counted
 * it. */
static void count_handle(struct waiting *waiting, struct overlay overlay, uint64_t inode, int flags,
                         bool replayed)
{
	struct writable *writable = waiting->front->writable;
	unsigned count = writable_count(writable, overlay, inode,
	                                !replayed || !writable_count(writable, overlay, inode, 0));
	/* Only a FLUSH says whose locks a close drops, but it would cost each sample a round trip. */
	bool is_sample = count == 1 && overlay.index->nodes[node_of(inode)].size <= CACHE_WHOLE_MAX;

	waiting->node = node_of(inode);
	waiting->handle = (struct fuse_file_info){.fh = new_handle(writable, flags, 0),
	                                          .keep_cache = writable_is_uncopied(writable, inode, false),
	                                          .noflush = !(flags & O_ACCMODE) && is_sample};
}

static void open_by_engine(struct waiting *waiting, off_t offset UNUSED)
{
	waiting->cancel = uncount;
	waiting->context = waiting;
	answer_open(waiting);
}

static enum task_need need_to_open(fuse_req_t request, fuse_ino_t inode, int flags)
{
	struct writable *writable = writable_of(request);

	if (flags & (O_ACCMODE | O_TRUNC) || IF_CHANGED)
		return flags & (O_ACCMODE | O_TRUNC) ? TASK_CHANGES : TASK_LOOKS;
	struct waiting *waiting = waiting_new(request, 0);
	count_handle(waiting, layer_overlay(writable->layer), inode, flags, writable->front->replaying);
	pin(writable, layer_overlay(writable->layer), inode);
	open_by_engine(waiting, 0);
	return TASK_ANSWERED;
}

/* The kernel doesn't say when a file is mapped, so a handle pins it, unless its opener has promised to say.
 */
static int open_source(struct task *task, int flags)
{
	bool watched = flags & O_ACCMODE && (flags & CHANGES_OPEN_WATCHED) == CHANGES_OPEN_WATCHED;

	count_handle(task->waiting, task->overlay, task->inode, flags, task->replayed);
	int status = watched ? TASK_OF_SOURCE : pin_unless_copied(task);
	if (status != TASK_OF_SOURCE)
		writable_count(task->writable, task->overlay, task->inode, -1);
	task->then = open_by_engine;
	return status ? status : TASK_REPEAT;
}

TASK(open, need_to_open(request, inode, file->flags), (inode, file), fuse_ino_t inode,
     struct fuse_file_info *file)
{
	bool cuts = file->flags & O_TRUNC, writes = file->flags & (O_ACCMODE | O_TRUNC);
	int status = task_find(task, inode, &task->entry);

	task->copy.limit = cuts ? 0 : UINT64_MAX;
	task->copy.opener = (uint32_t)fuse_req_ctx(task->waiting->request)->pid;
	if (status < 0 || (!task->entry.own && writes && !overlay_can_wait(file->flags)))
		return status < 0 ? status : OVERLAY_NEEDS_COPY;
	if (!task->entry.own && writes && !overlay_is_large(task->overlay.index, task->entry.node) &&
	    (status = task_install(task), !overlay_is_pinned(status)))
		return status;
	if (!task->entry.own)
		return open_source(task, file->flags);
	int fd = task_descriptor(task, writes);
	if (fd < 0 || (cuts && ftruncate(fd, 0) < 0))
		return fd == TASK_OF_SOURCE ? -EBUSY : fd < 0 ? fd : -errno;
	struct inode *record = inodes_get(task->writable->inodes, inode);
	record->handles++;
	if (record->paged)
		task_announce(task, record, true);
	else if (task->entry.length)
		overlay_refuse(task->overlay.state, CHANGES_UNPAGED, overlay_relative(&task->entry));
	if (inode_is_source(inode))
		front_note_opened(task->writable->front, node_of(inode), NULL, 0);
	/* Without the page cache, reads and writes meet those from outside at once, and shared mappings are
	 * refused. */
	return TASK_REPLY(
	    task, open,
	    &(struct fuse_file_info){.fh = new_handle(task->writable, file->flags, HANDLE_OF_CHANGE),
	                             .direct_io = !record->paged});
}

TASK(create, TASK_CHANGES, (parent, name, mode, file), fuse_ino_t parent, const char *name, mode_t mode,
     struct fuse_file_info *file)
{
	int flags = O_RDWR | O_CREAT | O_CLOEXEC | (task->replayed ? 0 : O_EXCL);
	int status = task_find_child(task, parent, name, &task->entry);
	struct fuse_entry_param found;

	if (status < 0)
		return status;
	AUTO_CLOSE int fd = overlay_open(&task->entry, flags, (mode & ALLPERMS) | S_IRUSR | S_IWUSR);
	/* Somebody has made it since the kernel looked, so the kernel must look again, and open that. */
	if (fd == OVERLAY_NEEDS_COPY || (fd == -EEXIST && !(file->flags & O_EXCL)))
		return -ESTALE;
	if (fd < 0 && !(task->replayed && task->entry.own))
		return fd;
	fchmod(fd, mode & ALLPERMS);
	if ((status = task_look_up(task, parent, name, &found)) < 0)
		return status;
	struct inode *inode = inodes_get(task->writable->inodes, found.ino);
	if (inode && !inode->handles++) {
		inode_set_descriptor(inode, fd, true);
		inode->paged = true;
		task_announce(task, inode, true);
		fd = -1;
	}
	return TASK_REPLY(
	    task, create, &found,
	    &(struct fuse_file_info){.fh = new_handle(task->writable, file->flags, HANDLE_OF_CHANGE)});
}

TASK(read, IF_COPIED(inode), (inode, size, offset, file), fuse_ino_t inode, size_t size, off_t offset,
     struct fuse_file_info *file UNUSED)
{
	int fd = task_descriptor(task, false);
	size_t done = 0;

	task->waiting->node = node_of(inode);
	task->waiting->size = size;
	task->offset = offset;
	task->then = answer_read;
	if (fd < 0)
		return fd;
	AUTO_FREE char *bytes = mem_alloc(size);
	/* The kernel takes a short read for the end of the file. */
	for (ssize_t got = 1; got && done < size; done += (size_t)got)
		if ((got = pread(fd, bytes + done, size - done, offset + (off_t)done)) < 0)
			return -errno;
	return TASK_REPLY(task, buf, bytes, done);
}

TASK(write, TASK_CHANGES, (inode, data, size, offset, file), fuse_ino_t inode UNUSED, const char *data,
     size_t size, off_t offset, struct fuse_file_info *file)
{
	/* The kernel's idea of the end misses what others have appended. But appending can't be repeated. */
	bool appends = file->flags & O_APPEND && !task->replayed;
	int fd = task_descriptor(task, true);

	if (fd < 0)
		return fd;
	ssize_t written = pwritev2(fd, &(struct iovec){(char *)data, size}, 1, offset,
	                           appends && !file->writepage ? RWF_APPEND : 0);
	if (written < 0 || (file->writepage && (size_t)written < size))
		return written < 0 ? -errno : -ENOSPC;
	return TASK_REPLY(task, write, (size_t)written);
}

TASK(fallocate, TASK_CHANGES, (inode, mode, offset, length, file), fuse_ino_t inode UNUSED, int mode,
     off_t offset, off_t length, struct fuse_file_info *file UNUSED)
{
	int fd = task_descriptor(task, true);

	return fd < 0 ? fd : fallocate(fd, mode, offset, length) < 0 ? -errno : 0;
}

TASK(ioctl, command == CHANGES_IOCTL_MAP && file->fh & HANDLE_WRITES ? TASK_LOOKS : TASK_NONE,
     (inode, command, argument, file, flags, in, in_size, out_size), fuse_ino_t inode,
     unsigned command UNUSED, void *argument UNUSED, struct fuse_file_info *file UNUSED,
     unsigned flags UNUSED, const void *in UNUSED, size_t in_size UNUSED, size_t out_size UNUSED)
{
	int status = pin_unless_copied(task);

	if (status == 0 && (status = task_descriptor(task, true)) >= 0 &&
	    !inodes_get(task->writable->inodes, inode)->paged)
		return overlay_refuse(task->overlay.state, CHANGES_MAPPING, overlay_relative(&task->entry));
	return status < 0 && status != TASK_OF_SOURCE ? status : TASK_REPLY(task, ioctl, 0, NULL, 0);
}

/* A network file system sends what was written at a close, and says only then if that failed. */
static int close_duplicate(struct task *task)
{
	int fd = task->fd;

	task->fd = -1;
	return close(fd) < 0 ? -errno : 0;
}

static int sync_duplicate(struct task *task)
{
	return (task->offset ? fdatasync(task->fd) : fsync(task->fd)) < 0 ? -errno : close_duplicate(task);
}

static int go_on_with_duplicate(struct task *task, int (*slow_part)(struct task *))
{
	int fd = task_descriptor(task, false);

	if (fd < 0 || (task->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return fd < 0 ? fd : -errno;
	task->slow_part = slow_part;
	return 0;
}

#define IF_LOCKS_OR(need) (writable_of(request)->holds.any_locks ? TASK_LOOKS : (need))

#define MUST_CLOSE(state, file) ((file)->fh & HANDLE_WRITES && (state)->present && !(state)->local)

TASK(flush, IF_LOCKS_OR(MUST_CLOSE(writable_of(request)->state, file) ? IF_COPIED(inode) : TASK_NONE),
     (inode, file), fuse_ino_t inode, struct fuse_file_info *file)
{
	holds_drop(&task->writable->holds, &(struct hold){inode, file->lock_owner, .kind = HOLD_LOCKS});
	return MUST_CLOSE(task->overlay.state, file) ? go_on_with_duplicate(task, close_duplicate) : 0;
}

TASK(fsync, IF_COPIED(inode), (inode, data_only, file), fuse_ino_t inode UNUSED, int data_only,
     struct fuse_file_info *file UNUSED)
{
	task->offset = data_only;
	return go_on_with_duplicate(task, sync_duplicate);
}

static enum task_need need_to_release(fuse_req_t request, fuse_ino_t inode, const struct fuse_file_info *file)
{
	struct writable *writable = writable_of(request);
	enum task_need need = IF_LOCKS_OR(IF_COPIED(inode));

	if (!(file->fh & HANDLE_OF_CHANGE))
		writable_count(writable, layer_overlay(writable->layer), inode, -1);
	if (!(file->fh & HANDLE_OF_CHANGE) && need != TASK_NONE)
		engine_release(writable->front->config.engine, node_of(inode));
	return need;
}

TASK(release, need_to_release(request, inode, file), (inode, file), fuse_ino_t inode,
     struct fuse_file_info *file)
{
	struct inode *record = inodes_get(task->writable->inodes, inode);

	if (record && record->handles && file->fh & HANDLE_OF_CHANGE)
		record->handles--;
	holds_drop(&task->writable->holds, &(struct hold){inode, .handle = file->fh, .kind = HOLD_LOCKS});
	if (record && record->real && !task_is_open(task, inode))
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
static off_t offset_after(const struct index *index, uint32_t origin, const struct overlay_item *item)
{
	if (item->position < 2 || item->position >= OVERLAY_FIRST_NEW)
		return (off_t)item->position + 1;
	return (off_t)index_child(index, origin, item->name, item->length) + FIRST_CHILD_OFFSET;
}

static int list_folder(struct task *task, size_t size, uint64_t position, uint64_t handle, bool plus)
{
	int status = position && find_listing(task, handle) ? 0 : list_anew(task, handle);
	const struct open_listing *open = find_listing(task, handle);
	const struct index *index = task->overlay.index;
	AUTO_FREE char *reply = mem_alloc(size);
	char name[INDEX_MAX_NAME + 1];
	size_t used = 0;

	if (!open)
		return status;
	if (position < OVERLAY_FIRST_NEW && open->origin != INDEX_NONE)
		position = place_after(index, open->origin, position);
	for (size_t at = overlay_seek(&open->listing, position); at < open->listing.count; at++) {
		const struct overlay_item *item = &open->listing.items[at];
		/* With no inode number of its own, an entry is only a name, which the kernel looks up later.
		 */
		struct fuse_entry_param entry = {
		    .attr = {.st_ino = item->inode, .st_mode = DTTOIF(item->type)}};
		off_t next = offset_after(index, open->origin, item);

		snprintf(name, sizeof(name), "%.*s", item->length, item->name);
		size_t added =
		    plus ? fuse_add_direntry_plus(NULL, reply + used, size - used, name, &entry, next)
		         : fuse_add_direntry(NULL, reply + used, size - used, name, &entry.attr, next);
		if (added > size - used)
			break;
		used += added;
	}
	return TASK_REPLY(task, buf, reply, used);
}

TASK(readdir, IF_CHANGED, (inode, size, offset, file), fuse_ino_t inode UNUSED, size_t size, off_t offset,
     struct fuse_file_info *file)
{
	return list_folder(task, size, (uint64_t)offset, file->fh, false);
}

TASK(readdirplus, IF_CHANGED, (inode, size, offset, file), fuse_ino_t inode UNUSED, size_t size, off_t offset,
     struct fuse_file_info *file)
{
	return list_folder(task, size, (uint64_t)offset, file->fh, true);
}

TASK(releasedir, IF_CHANGED, (inode, file), fuse_ino_t inode UNUSED, struct fuse_file_info *file)
{
	return drop_listing(find_listing(task, file->fh));
}

TASK(fsyncdir, IF_CHANGED, (inode, data_only, file), fuse_ino_t inode, int data_only UNUSED,
     struct fuse_file_info *file UNUSED)
{
	int status = task_find(task, inode, &task->entry);

	return status < 0 ? status : overlay_sync(&task->entry);
}
