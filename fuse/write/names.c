/* Names and attributes. Others change the same folder, so the kernel may remember no answer. */
#include <sys/statvfs.h>

#include "base/clock.h"
#include "fuse/write/task.h"

/* The kernel asks before each read, to learn of writes from outside. A file that is pinned has none. */
#define PINNED_VALID (100 * MILLISECOND)

int task_look_up(struct task *task, struct fuse_entry_out *found)
{
	const struct call *call = task->call;
	int status = task_find_child(task, call->header.nodeid, call->rest, &task->entry);

	if (status < 0 || !task->entry.type)
		return status < 0 ? status : -ENOENT;
	uint64_t number = task_identify(task, call->header.nodeid, call->rest, &task->entry);
	struct inode *inode = inodes_get(task->writable->inodes, number);
	*found = (struct fuse_entry_out){number, .attr = task_describe(task, number)};
	if (inode)
		inode->lookups++;
	return 0;
}

int run_lookup(struct task *task)
{
	struct fuse_entry_out found;
	int status = task_look_up(task, &found);

	return status < 0 ? status : task_reply(task, &found, sizeof(found));
}

static void forget(struct task *task, uint64_t number, uint64_t lookups)
{
	struct inode *inode = inodes_get(task->writable->inodes, number);

	if (!inode)
		return;
	inode->lookups -= min_u64(inode->lookups, lookups);
	/* One that has no name can't have been looked up since. */
	if (inode->lookups || (inode->uncounted && inode->parent))
		return;
	holds_drop(&task->writable->holds, &(struct hold){.inode = number, .kind = HOLD_FILE});
	inodes_remove(task->writable->inodes, inode);
}

int run_forget(struct task *task)
{
	const struct call *call = task->call;
	const struct fuse_forget_one *each = (const void *)call->rest;

	if (call->header.opcode == FUSE_FORGET)
		forget(task, task->inode, call->in.forget.nlookup);
	else
		for (uint32_t i = 0; i < call->in.batch_forget.count; i++)
			forget(task, each[i].nodeid, each[i].nlookup);
	return 0;
}

/* The kernel doesn't say whether it asks for a path, which it would look up again, or for a descriptor. */
int run_getattr(struct task *task)
{
	const struct fuse_getattr_in *in = &task->call->in.getattr;
	bool for_read = task->call->header.opcode == FUSE_GETATTR && in->getattr_flags & FUSE_GETATTR_FH;
	int status = task_find_open(task);

	if (status < 0)
		return status;
	struct fuse_attr_out out = {.attr = task_describe(task, task->inode)};
	if (!task->entry.own && for_read && !(in->fh & HANDLE_WRITES))
		out.attr_valid_nsec = PINNED_VALID;
	if (!task->entry.own && !task->entry.length)
		out.attr.nlink = 0;
	return task_reply(task, &out, sizeof(out));
}

static struct timespec time_to_set(bool given, bool now, uint64_t seconds, uint32_t nanoseconds)
{
	return (struct timespec){(time_t)seconds, now ? UTIME_NOW : given ? nanoseconds : UTIME_OMIT};
}

int run_setattr(struct task *task)
{
	const struct fuse_setattr_in *in = &task->call->in.setattr;
	const struct timespec times[] = {
	    time_to_set(in->valid & FATTR_ATIME, in->valid & FATTR_ATIME_NOW, in->atime, in->atimensec),
	    time_to_set(in->valid & FATTR_MTIME, in->valid & FATTR_MTIME_NOW, in->mtime, in->mtimensec)};
	bool cuts = in->valid & FATTR_SIZE;
	int status = cuts && !(in->valid & FATTR_FH) ? task_find(task, task->inode, &task->entry) : 0;

	task->copy.limit = cuts ? in->size : UINT64_MAX;
	if (status == 0 && cuts && (status = task_descriptor(task, true)) >= 0)
		status = ftruncate(status, (off_t)in->size) < 0 ? -errno : 0;
	if (status < 0 || (status = task_find_open(task)) < 0)
		return status;
	if ((status = task->entry.length ? overlay_own(&task->entry)
	              : task->entry.own  ? 0
	                                 : OVERLAY_NEEDS_COPY) < 0)
		return status;
	const char *path = task->entry.path;
	int how = task->entry.length ? AT_SYMLINK_NOFOLLOW : 0;
	uid_t user = in->valid & FATTR_UID ? in->uid : (uid_t)-1;
	gid_t group = in->valid & FATTR_GID ? in->gid : (gid_t)-1;
	if ((in->valid & (FATTR_UID | FATTR_GID) && fchownat(AT_FDCWD, path, user, group, how) < 0) ||
	    (in->valid & FATTR_MODE && chmod(path, in->mode & ALLPERMS) < 0) ||
	    utimensat(AT_FDCWD, path, times, how) < 0)
		return -errno;
	return run_getattr(task);
}

int run_readlink(struct task *task)
{
	char text[PATH_MAX] = INDEX_BROKEN_TARGET;
	int status = task_find(task, task->inode, &task->entry);

	if (status < 0)
		return status;
	ssize_t length =
	    task->entry.own ? readlink(task->entry.path, text, sizeof(text) - 1) : (ssize_t)strlen(text);
	return length < 0 ? -errno : task_reply(task, text, (size_t)length);
}

/* The system call of a SYMLINK, a MKDIR, a MKNOD, or a LINK to the task's entry. */
static int make(const struct task *task, const char *path)
{
	const struct call *call = task->call;
	mode_t mode = call->in.mknod.mode;

	if (call->header.opcode == FUSE_SYMLINK)
		return symlink(call->rest + strlen(call->rest) + 1, path);
	if (call->header.opcode == FUSE_LINK)
		return linkat(AT_FDCWD, task->entry.path, AT_FDCWD, path,
		              task->entry.length ? 0 : AT_SYMLINK_FOLLOW);
	return call->header.opcode == FUSE_MKDIR ? mkdir(path, mode & ALLPERMS)
	                                         : mknod(path, mode, call->in.mknod.rdev);
}

int run_make(struct task *task)
{
	const struct call *call = task->call;
	struct overlay_entry *made = &task->other;
	int status = task_find_child(task, call->header.nodeid, call->rest, made);

	if (status < 0 || (made->type && !call->replayed))
		return status < 0 ? status : -EEXIST;
	if (!made->type && ((status = overlay_prepare(made)) < 0 || make(task, made->path) < 0))
		return status < 0 ? status : -errno;
	/* It is the caller's umask that counts. A folder keeps the set-group-ID bit that it has inherited. */
	if ((call->header.opcode == FUSE_MKDIR || call->header.opcode == FUSE_MKNOD) &&
	    overlay_reload(made) == 0)
		chmod(made->path, (call->in.mknod.mode & ALLPERMS) | (made->real.st_mode & S_ISGID));
	/* With a descriptor, the new name is found to be this inode's. */
	if (call->header.opcode == FUSE_LINK && task->entry.type == S_IFREG)
		task_descriptor(task, false);
	return run_lookup(task);
}

int run_link(struct task *task)
{
	task->inode = task->call->in.link.oldnodeid;
	int status = task_find(task, task->inode, &task->entry);

	return status < 0 || (status = overlay_own(&task->entry)) < 0 ? status : run_make(task);
}

/* The record of what is about to lose a name, if it is in the changes folder. */
static struct inode *prepare_removal(struct task *task, uint64_t parent, const char *name,
                                     const struct overlay_entry *entry)
{
	if (!entry->own || entry->node != INDEX_NONE)
		return NULL;
	struct inode *inode = inodes_get(task->writable->inodes, task_identify(task, parent, name, entry));
	if (inode->type == S_IFREG && (inode->uncounted || inode->handles))
		task_keep_file(task, inode, entry);
	return inode;
}

int run_remove(struct task *task)
{
	const struct call *call = task->call;
	int status = task_find_child(task, task->inode, call->rest, &task->entry);

	if (status < 0 || (!task->entry.type && call->replayed))
		return status;
	struct inode *inode = prepare_removal(task, task->inode, call->rest, &task->entry);
	status =
	    call->header.opcode == FUSE_RMDIR ? overlay_rmdir(&task->entry) : overlay_unlink(&task->entry);
	if (status == 0 && inode)
		inodes_set(task->writable->inodes, inode, 0, NULL, inode->real);
	return status;
}

int run_rename(struct task *task)
{
	const struct call *call = task->call;
	uint64_t parent = task->inode, new_parent = call->in.rename.newdir;
	const char *name = call->rest, *new_name = name + strlen(name) + 1;
	unsigned flags = call->header.opcode == FUSE_RENAME2 ? call->in.rename.flags : 0;
	struct inodes *inodes = task->writable->inodes;
	struct overlay_entry *from = &task->entry, *to = &task->other;
	int status = task_find_child(task, parent, name, from);

	if (status < 0 || (status = task_find_child(task, new_parent, new_name, to)) < 0)
		return status;
	if (from->type || !call->replayed) {
		if (from->own && to->own && from->real.st_ino == to->real.st_ino && !flags)
			return 0;
		if (from->type)
			task_identify(task, parent, name, from);
		struct inode *replaced = prepare_removal(task, new_parent, new_name, to);
		if ((status = overlay_rename(from, to, flags)) < 0 || overlay_reload(to) < 0)
			return status;
		if (replaced)
			inodes_set(inodes, replaced, 0, NULL, replaced->real);
	}
	struct inode *moved = to->node != INDEX_NONE ? inodes_of_node(inodes, task->overlay.index, to->node)
	                      : to->own              ? inodes_with_real(inodes, to->real.st_ino)
	                                             : NULL;
	if (moved)
		inodes_set(inodes, moved, new_parent, new_name, moved->real);
	return 0;
}

/* Each process with the preload library asks, so a mount with no changes must not wait for their disk. */
int run_statfs(struct task *task)
{
	const struct changes_state *state = task->overlay.state;
	struct statvfs info;

	if (!state->present || statvfs(state->folder, &info) < 0)
		info = (struct statvfs){4096, 4096, state->disk_blocks, state->disk_free,
		                        .f_bavail = state->disk_free};
	struct fuse_kstatfs out = {info.f_blocks, info.f_bfree, info.f_bavail,  info.f_files,
	                           info.f_ffree,  info.f_bsize, INDEX_MAX_NAME, .frsize = info.f_frsize};
	return task_reply(task, &out, sizeof(out));
}
