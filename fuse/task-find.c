/* From the kernel's inode numbers to entries of the overlay, and back. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "fuse/task.h"

static bool is_at_home(const struct index *index, uint32_t node, uint64_t parent, const char *name)
{
	const struct index_node *record = &index->nodes[node];

	return inode_of(record->parent) == parent && record->name_length == strlen(name) &&
	       memcmp(index_name(index, node), name, record->name_length) == 0;
}

/* A source file that waits for its copy takes the first file to appear under its name. */
static bool is_record_of(struct task *task, struct inode *inode, const struct overlay_entry *entry)
{
	if (entry->node != INDEX_NONE || !entry->own || inode->type != entry->type)
		return false;
	if (!inode->real && inode->type == S_IFREG) {
		inode->real = entry->real.st_ino;
		inodes_save(task->writable->inodes, inode);
	}
	return inode->real == entry->real.st_ino;
}

static int find_orphan(struct task *task, uint64_t number, struct overlay_entry *entry, char path[PATH_MAX])
{
	layer_orphan_path(task->writable->layer, number, path);
	*entry = (struct overlay_entry){
	    .overlay = task->overlay, .path = path, .type = S_IFREG, .node = INDEX_NONE, .own = true};
	return lstat(path, &entry->real) == 0 ? 0 : errno == ENOENT ? -ESTALE : -errno;
}

int task_find(struct task *task, uint64_t number, struct overlay_entry *entry, char path[PATH_MAX])
{
	struct inode *inode = inodes_get(task->writable->inodes, number);
	char buffer[PATH_MAX];

	if (inode && inode->orphan)
		return find_orphan(task, number, entry, path);
	const char *relative = inodes_path(task->writable->inodes, task->overlay.index, number, buffer);
	int status = relative ? overlay_find(entry, task->overlay, path, relative) : -ENOENT;
	if (status < 0)
		return status == -ENOENT || status == -ENOTDIR ? -ESTALE : status;
	if (entry->node != INDEX_NONE && inode_of(entry->node) == number)
		return 0;
	return inode && is_record_of(task, inode, entry) ? 0 : -ESTALE;
}

int task_find_child(struct task *task, uint64_t parent, const char *name, struct overlay_entry *entry,
                    char path[PATH_MAX])
{
	int status = task_find(task, parent, entry, path);

	return status < 0 ? status : overlay_step(entry, name, strlen(name));
}

uint64_t task_identify(struct task *task, uint64_t parent, const char *name,
                       const struct overlay_entry *entry)
{
	struct inodes *inodes = task->writable->inodes;
	struct inode *inode = inodes_child(inodes, parent, name);

	if (entry->node == INDEX_NONE) {
		if (inode && is_record_of(task, inode, entry))
			return inode->number;
		inode = inodes_add(inodes, 0, entry->type);
		inode->real = entry->real.st_ino;
		inodes_name(inodes, inode, parent, name);
		return inode->number;
	}
	uint64_t number = inode_of(entry->node);
	struct inode *known = inodes_get(inodes, number);
	/* The source's file shows again, because its copy was discarded. */
	if (known && (known->real || known->orphan)) {
		inodes_remove(inodes, known);
		known = NULL;
	}
	if (known ? known != inode : !is_at_home(task->overlay.index, entry->node, parent, name))
		inodes_name(inodes, inodes_add(inodes, number, entry->type), parent, name);
	return number;
}

struct inode *task_record(struct task *task, uint32_t node)
{
	const struct index *index = task->overlay.index;
	struct inode *inode = inodes_get(task->writable->inodes, inode_of(node));
	char name[INDEX_MAX_NAME + 1];
	struct stat info;

	if (inode)
		return inode;
	index_stat(index, node, &info);
	snprintf(name, sizeof(name), "%.*s", index->nodes[node].name_length, index_name(index, node));
	inode = inodes_add(task->writable->inodes, inode_of(node), info.st_mode & S_IFMT);
	inodes_name(task->writable->inodes, inode, inode_of(index->nodes[node].parent), name);
	return inode;
}

int task_copy(struct task *task, uint32_t node, const struct overlay_entry *entry, uint64_t limit)
{
	struct inodes *inodes = task->writable->inodes;

	free(task->copy_path);
	task->copy_path = entry ? mem_string(overlay_relative(entry)) : NULL;
	task->copy = (struct layer_copy){node, limit, task->copy_path, inode_of(node)};
	if (entry) {
		task_record(task, node);
	} else {
		struct inode *inode = inodes_add(inodes, inode_of(node), S_IFREG);

		inode->orphan = true;
		inodes_name(inodes, inode, 0, NULL);
	}
	return OVERLAY_NEEDS_COPY;
}

/* The kernel checked the file's mode when it was opened, and that may have been another. */
static int open_regardless(const struct overlay_entry *entry, bool writes)
{
	int flags = (writes ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NOFOLLOW, fd = open(entry->path, flags);
	mode_t mode = entry->real.st_mode & ALLPERMS;

	if (fd >= 0 || errno != EACCES || chmod(entry->path, mode | S_IRUSR | S_IWUSR) < 0)
		return fd < 0 ? -errno : fd;
	fd = open(entry->path, flags);
	fd = fd < 0 ? -errno : fd;
	chmod(entry->path, mode);
	return fd;
}

/* Somebody else has copied the file that we have open, so we write to their copy. */
static bool was_copied_elsewhere(struct task *task, struct overlay_entry *entry, char path[PATH_MAX])
{
	char buffer[PATH_MAX];
	const char *relative = inodes_path(task->writable->inodes, task->overlay.index, task->inode, buffer);

	return relative && overlay_find(entry, task->overlay, path, relative) == 0 && overlay_is_copy(entry);
}

int task_descriptor(struct task *task, bool writes, uint64_t limit)
{
	struct inode *inode = inodes_get(task->writable->inodes, task->inode);
	uint32_t node = (uint32_t)(task->inode - FUSE_ROOT_ID);
	struct overlay_entry entry;
	char path[PATH_MAX];

	if (inode && inode->fd >= 0 && (inode->fd_writes || !writes))
		return inode->fd;
	int status = task_find(task, task->inode, &entry, path);
	bool uncopied = status == 0
	                    ? !entry.own
	                    : status == -ESTALE && inode_is_source(task->inode) && !(inode && inode->real);
	if (uncopied && !writes) {
		task->of_source = true;
		return -1;
	}
	if (uncopied && (status == 0 || was_copied_elsewhere(task, &entry, path)))
		return task_copy(task, node, &entry, limit);
	if (uncopied)
		return task_copy(task, node, NULL, limit);
	int fd = status < 0 || !inode ? -ESTALE : open_regardless(&entry, writes);
	if (fd >= 0) {
		file_close_variable(&inode->fd);
		inode->fd = fd;
		inode->fd_writes = writes;
	}
	return status < 0 ? status : fd;
}

void task_describe(const struct task *task, uint64_t number, struct stat *attributes)
{
	const struct inode *inode = inodes_get(task->writable->inodes, number);

	/* SQLite takes a file whose number has changed for one that was replaced. */
	if (inode_is_source(number))
		attributes->st_ino = number;
	if (inode && inode->orphan && attributes->st_nlink)
		attributes->st_nlink--;
	attributes->st_uid = task->writable->front->uid;
	attributes->st_gid = task->writable->front->gid;
	/* Python and stdio size their buffers by this, and each read or write is a round trip. */
	if (S_ISREG(attributes->st_mode))
		attributes->st_blksize = 128 * KIB;
}
