/* From the kernel's inode numbers to entries of the overlay, and back; and on to descriptors. */
#include "changes/folder.h"
#include "fuse/write/task.h"

bool task_is_open(struct task *task, uint64_t number)
{
	const struct inode *inode = inodes_get(task->writable->inodes, number);

	return (inode && inode->handles) ||
	       (inode_is_source(number) && writable_count(task->writable, task->overlay, number, 0));
}

static bool is_record_of(const struct inode *inode, const struct overlay_entry *entry)
{
	return inode && entry->node == INDEX_NONE && entry->own && inode->type == entry->type &&
	       inode->real == entry->real.st_ino;
}

/* A source's file keeps its number when it is copied, by anyone. */
static struct inode *adopt(struct task *task, uint32_t node, const struct overlay_entry *copy)
{
	struct inode *inode = inodes_of_node(task->writable->inodes, task->overlay.index, node);

	journal_mark(task->writable->front->config.journal, inode->number, JOURNAL_COPIED);
	inodes_set(task->writable->inodes, inode, inode->parent, NULL, copy->real.st_ino);
	return inode;
}

static struct inode *adopt_if_copy(struct task *task, const struct overlay_entry *entry)
{
	const struct inode *inode = inodes_get(task->writable->inodes, inode_of(entry->covered));

	return (!inode || (inode->fd < 0 && inode->parent)) && overlay_is_copy(entry)
	           ? adopt(task, entry->covered, entry)
	           : NULL;
}

void task_keep_file(struct task *task, const struct inode *inode, const struct overlay_entry *entry)
{
	if (!holds_find(&task->writable->holds, inode->number, HOLD_FILE, 0))
		holds_add(&task->writable->holds, (struct hold){.inode = inode->number,
		                                                .kind = HOLD_FILE,
		                                                .fd = open(entry->path, O_PATH | O_CLOEXEC)});
}

static int find_by_descriptor(struct task *task, const struct inode *inode, struct overlay_entry *entry)
{
	const struct hold *hold = holds_find(&task->writable->holds, inode->number, HOLD_FILE, 0);
	int fd = hold ? hold->fd : inode->fd;

	*entry = (struct overlay_entry){task->overlay,      entry->path,           .type = S_IFREG,
	                                .node = INDEX_NONE, .covered = INDEX_NONE, .own = true};
	proc_descriptor_link(fd, entry->path);
	return fd < 0 ? -ESTALE : fstat(fd, &entry->real) < 0 ? -errno : 0;
}

int task_find(struct task *task, uint64_t number, struct overlay_entry *entry)
{
	struct inode *inode = inodes_get(task->writable->inodes, number);
	const char *relative = inodes_path(task->writable->inodes, task->overlay.index, number, entry->path);

	if (inode && !inode->parent)
		return find_by_descriptor(task, inode, entry);
	int status = relative ? overlay_find(entry, task->overlay, entry->path, relative) : -ENOENT;
	if (status < 0)
		return status == -ENOENT || status == -ENOTDIR ? -ESTALE : status;
	if (entry->node == INDEX_NONE || inode_of(entry->node) != number)
		return is_record_of(inode, entry) ||
		               (inode_of(entry->covered) == number && adopt_if_copy(task, entry))
		           ? 0
		           : -ESTALE;
	/* It had a copy that nobody wrote to. */
	if (inode && inode->real)
		inodes_set(task->writable->inodes, inode, inode->parent, NULL, 0);
	return 0;
}

int task_find_child(struct task *task, uint64_t parent, const char *name, struct overlay_entry *entry)
{
	int status = task_find(task, parent, entry);

	return status < 0 ? status : overlay_step(entry, name, strlen(name));
}

int task_find_open(struct task *task)
{
	struct overlay_entry *entry = &task->entry;
	int status = task_find(task, task->inode, entry);
	struct inode *inode = inodes_get(task->writable->inodes, task->inode);
	uint32_t node = node_of(task->inode);

	if (status != -ESTALE || !task_is_open(task, task->inode))
		return status;
	if (inode && inode->real)
		return find_by_descriptor(task, inode, entry);
	if ((status = overlay_find_copy(entry, task->overlay, entry->path, node)) == 0) {
		task_keep_file(task, inode = adopt(task, node, entry), entry);
		return find_by_descriptor(task, inode, entry);
	}
	if (status == -ESTALE)
		overlay_refuse_node(task->overlay, CHANGES_PASSING, node);
	else if (overlay_find_node(entry, task->overlay, entry->path, node) < 0)
		*entry = (struct overlay_entry){task->overlay, entry->path, .type = S_IFREG, .node = node};
	return status == -ESTALE ? status : 0;
}

uint64_t task_identify(struct task *task, uint64_t parent, const char *name,
                       const struct overlay_entry *entry)
{
	struct inodes *inodes = task->writable->inodes;
	const struct index *index = task->overlay.index;
	uint32_t node = entry->node;

	if (node != INDEX_NONE) {
		if (entry->renamed || inode_of(index->nodes[node].parent) != parent ||
		    inodes_get(inodes, inode_of(node)))
			inodes_set(inodes, inodes_of_node(inodes, index, node), parent, name, 0);
		return inode_of(node);
	}
	struct inode *inode = inodes_with_real(inodes, entry->real.st_ino);
	if (is_record_of(inode, entry) && inode->parent == parent && strcmp(inode->name, name) == 0)
		return inode->number;
	/* A file has one inode, and so one set of pages, by whichever name it is found. But a real number may
	 * have been used again, and then must not pass for a folder that somebody is in, or for a source's
	 * file. */
	if (!is_record_of(inode, entry) ||
	    (inode->fd < 0 && (inode_is_source(inode->number) || S_ISDIR(inode->type))))
		inode = adopt_if_copy(task, entry);
	inode = inode ? inode : inodes_add(inodes, 0, entry->type);
	inodes_set(inodes, inode, parent, name, entry->real.st_ino);
	return inode->number;
}

void task_announce(struct task *task, const struct inode *inode, bool open)
{
	uint64_t number = inode->real | OVERLAY_OWN_INODE;
	int lock = holds_lock_file(&task->writable->holds, task->overlay.state);

	writable_count(task->writable, task->overlay, number, open ? 1 : INT_MIN);
	overlay_lock_byte(lock, open ? F_RDLCK : F_UNLCK, changes_paged_byte(inode->real, false));
	if (!open || inode->fd_writes)
		overlay_lock_byte(lock, open ? F_RDLCK : F_UNLCK, changes_paged_byte(inode->real, true));
}

/* The server's own descriptors would spoil the answer, and those for locks were there before any other's. */
static bool may_page(const struct task *task, const struct inode *inode)
{
	holds_for_each (hold, &task->writable->holds)
		if (hold->inode == inode->number && hold->kind == HOLD_LOCKS)
			return true;
	return !task->overlay.state->local ||
	       changes_try_lease(inode->fd, inode->fd_writes ? F_WRLCK : F_RDLCK) != -EAGAIN;
}

/* Takes the descriptor over. */
static int use_descriptor(struct task *task, struct inode *inode, int fd, bool writes)
{
	inode_set_descriptor(inode, fd, writes);
	inode->paged = may_page(task, inode);
	if (inode_is_source(inode->number) && writable_count(task->writable, task->overlay, inode->number, 0))
		task_announce(task, inode, true);
	return fd;
}

int task_install(struct task *task)
{
	struct overlay_entry *entry = &task->entry;
	uint32_t node = entry->node;

	if (!entry->length) {
		overlay_refuse_node(task->overlay, CHANGES_NEEDS_COPY, node);
		return -ESTALE;
	}
	OVERLAY_GUARD(task->overlay.state, F_WRLCK);
	int status = overlay_install(entry, task->copy.limit, &guard);
	if (status == 0 && task_is_open(task, inode_of(node))) {
		struct inode *inode = adopt(task, node, entry);
		int fd = open(entry->path, O_RDONLY | O_CLOEXEC);

		status = fd < 0 ? -errno
		                : task_move_locks(task, inode->number, use_descriptor(task, inode, fd, false),
		                                  true);
	}
	return status == 0 || status == -EEXIST ? TASK_REPEAT : status;
}

static int open_entry(struct overlay_entry *entry, int flags)
{
	int fd = entry->length ? overlay_open(entry, flags, 0) : open(entry->path, flags);

	return fd == -1 && !entry->length ? -errno : fd;
}

int task_descriptor(struct task *task, bool writes)
{
	struct inode *inode = inodes_get(task->writable->inodes, task->inode);
	struct overlay_entry *entry = &task->entry;
	int flags = (writes ? O_RDWR : O_RDONLY) | O_CLOEXEC;
	struct stat opened;

	if (inode && inode->fd >= 0 && (inode->fd_writes || !writes))
		return inode->fd;
	int status = task_find_open(task);
	if (status < 0 || !entry->own)
		return status < 0 ? status : writes ? OVERLAY_NEEDS_COPY : TASK_OF_SOURCE;
	inode = inodes_get(task->writable->inodes, task->inode);
	AUTO_CLOSE int fd = open_entry(entry, flags);
	/* The kernel checked the file's mode when it was opened, and that may have been another. */
	if (fd == -EACCES && chmod(entry->path, entry->real.st_mode | S_IRUSR | S_IWUSR) == 0) {
		mode_t mode = entry->real.st_mode;

		fd = open_entry(entry, flags);
		chmod(entry->path, mode);
	}
	/* It may have gone, or been replaced, since it was found. */
	if (fd == -ENOENT || fd == OVERLAY_NEEDS_COPY ||
	    (fstat(fd, &opened) == 0 && opened.st_ino != inode->real))
		return TASK_REPEAT;
	int lock = holds_lock_file(&task->writable->holds, task->overlay.state);
	if ((status = fd < 0 ? fd : overlay_check_unmapped(entry, lock, writes)) < 0)
		return status;
	if (task_move_locks(task, task->inode, fd, false) < 0)
		return writes ? overlay_refuse_node(task->overlay, CHANGES_NEEDS_COPY, node_of(task->inode))
		              : TASK_OF_SOURCE;
	status = use_descriptor(task, inode, fd, writes);
	fd = -1;
	return status;
}

struct fuse_attr task_describe(const struct task *task, uint64_t number)
{
	struct stat info;

	overlay_stat(&task->entry, &info);
	/* SQLite takes a file whose number has changed for one that was replaced. But links must share one.
	 */
	if (inode_is_source(number) && (S_ISDIR(info.st_mode) || info.st_nlink <= 1))
		info.st_ino = number;
	/* Python and stdio size their buffers by this, and each read or write is a round trip. */
	if (S_ISREG(info.st_mode))
		info.st_blksize = 128 * KIB;
	return front_attributes(task->writable->front, &info);
}
