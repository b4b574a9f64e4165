/* The answers to the kernel's requests on a writable mount: those of a read-only one while there are no
 * changes, and tasks from then on.
 *
 * What the kernel remembers from before is dealt with by making it forget attributes alone. It checks
 * permissions at each step of a path, so it asks for them, is told ESTALE where a name has changed, and looks
 * the path up again. Unlike forgetting names, that needs no lock that a waiting writer may hold.
 */
#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "fuse/task.h"

#define MAX_HANDLES 127

#define START(request, ...) task_start(writable_of(request), request, &(struct task){__VA_ARGS__})
#define START_CHANGE(request, ...) START(request, .changes = true, __VA_ARGS__)

static struct writable *writable_of(fuse_req_t request)
{
	return ((struct front *)fuse_req_userdata(request))->writable;
}

static bool is_unchanged(fuse_req_t request)
{
	return !writable_of(request)->state->present;
}

/* Whether an inode's bytes are certainly the source's. */
static bool is_uncopied(fuse_req_t request, fuse_ino_t inode)
{
	return inode_is_source(inode) && !writable_node(writable_of(request), inode)->copied;
}

void front_forget_attributes(struct front *front, const struct index *index)
{
	for (uint32_t folder = 0; folder < index->count; folder++) {
		if (index->nodes[folder].kind != INDEX_FOLDER ||
		    fuse_lowlevel_notify_inval_inode(front->session, inode_of(folder), -1, 0) == -ENOENT)
			continue;
		for (uint64_t i = 0; i < index->nodes[folder].size; i++)
			fuse_lowlevel_notify_inval_inode(front->session,
			                                 inode_of(index_children(index, folder)[i]), -1, 0);
	}
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
	front_operations.init(context, connection);
	connection->want &= ~(unsigned)FUSE_CAP_HANDLE_KILLPRIV;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	const struct index *index = layer_overlay(writable_of(request)->layer).index;
	size_t length = strlen(name);

	if (length > INDEX_MAX_NAME)
		fuse_reply_err(request, ENAMETOOLONG);
	else if (!is_unchanged(request))
		START(request, .type = &lookup_task, .inode = parent, .name = (char *)name);
	else if (index_child(index, (uint32_t)(parent - FUSE_ROOT_ID), name, length) == INDEX_NONE)
		fuse_reply_err(request, ENOENT); /* which the kernel doesn't remember */
	else
		front_operations.lookup(request, parent, name);
}

static void on_forget(fuse_req_t request, fuse_ino_t inode, uint64_t lookups)
{
	if (!is_unchanged(request) && !is_uncopied(request, inode))
		task_start(writable_of(request), NULL,
		           &(struct task){.type = &forget_task, .inode = inode, .size = lookups});
	fuse_reply_none(request);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	if (is_unchanged(request))
		front_operations.getattr(request, inode, file);
	else
		START(request, .type = &getattr_task, .inode = inode);
}

static void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *attributes, int flags,
                       struct fuse_file_info *file)
{
	bool open = file || (inode_is_source(inode) && writable_node(writable_of(request), inode)->handles);

	START_CHANGE(request, .type = &setattr_task, .inode = inode, .attributes = *attributes,
	             .flags = (unsigned)flags, .file.fh = open);
}

static void on_readlink(fuse_req_t request, fuse_ino_t inode)
{
	if (is_unchanged(request))
		front_operations.readlink(request, inode);
	else
		START(request, .type = &readlink_task, .inode = inode);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	START_CHANGE(request, .type = &make_task, .inode = parent, .name = (char *)name,
	             .attributes = {.st_mode = mode, .st_rdev = device});
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	on_mknod(request, parent, name, mode | S_IFDIR, 0);
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t parent, const char *name)
{
	START_CHANGE(request, .type = &make_task, .inode = parent, .name = (char *)name,
	             .new_name = (char *)text, .attributes.st_mode = S_IFLNK);
}

static void on_link(fuse_req_t request, fuse_ino_t inode, fuse_ino_t parent, const char *name)
{
	START_CHANGE(request, .type = &link_task, .inode = inode, .new_parent = parent,
	             .new_name = (char *)name);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	START_CHANGE(request, .type = &unlink_task, .inode = parent, .name = (char *)name);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	START_CHANGE(request, .type = &rmdir_task, .inode = parent, .name = (char *)name);
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
	START_CHANGE(request, .type = &rename_task, .inode = parent, .name = (char *)name,
	             .new_parent = new_parent, .new_name = (char *)new_name, .flags = flags);
}

void writable_open_source(struct writable *writable, struct waiting *waiting, int flags)
{
	struct node_use *use = writable_node(writable, inode_of(waiting->node));

	use->handles += use->handles < MAX_HANDLES;
	waiting->handle =
	    (struct fuse_file_info){.keep_cache = !use->copied, .noflush = (flags & O_ACCMODE) == O_RDONLY};
	answer_open(waiting);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	bool cuts = file->flags & O_TRUNC;

	if (cuts || !is_unchanged(request)) {
		START(request, .type = &open_task, .inode = inode, .file = *file,
		      .changes =
		          cuts || (!is_uncopied(request, inode) && (file->flags & O_ACCMODE) != O_RDONLY));
		return;
	}
	struct waiting *waiting = waiting_new(request, 0);
	waiting->node = (uint32_t)(inode - FUSE_ROOT_ID);
	writable_open_source(writable_of(request), waiting, file->flags);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
	START_CHANGE(request, .type = &create_task, .inode = parent, .name = (char *)name,
	             .attributes.st_mode = mode, .file = *file);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
	if (is_uncopied(request, inode))
		front_operations.read(request, inode, size, offset, file);
	else
		START(request, .type = &read_task, .inode = inode, .size = size, .offset = offset);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
	struct buffer bytes = {0};

	buffer_add(&bytes, data, size);
	START_CHANGE(request, .type = &write_task, .inode = inode, .bytes = bytes, .size = size,
	             .offset = offset, .file = *file);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
                         struct fuse_file_info *file UNUSED)
{
	START_CHANGE(request, .type = &fallocate_task, .inode = inode, .flags = (unsigned)mode,
	             .offset = offset, .length = length);
}

static void on_flush(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file UNUSED)
{
	if (is_uncopied(request, inode))
		fuse_reply_err(request, 0);
	else
		START(request, .type = &flush_task, .inode = inode);
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int data_only, struct fuse_file_info *file UNUSED)
{
	if (is_uncopied(request, inode))
		fuse_reply_err(request, 0);
	else
		START(request, .type = &fsync_task, .inode = inode, .flags = (unsigned)data_only);
}

static void on_release(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	if (file->fh == HANDLE_OF_CHANGE) {
		START(request, .type = &release_task, .inode = inode);
		return;
	}
	struct node_use *use = writable_node(writable_of(request), inode);
	use->handles -= use->handles && use->handles < MAX_HANDLES;
	front_operations.release(request, inode, file);
}

static void on_opendir(fuse_req_t request, fuse_ino_t inode UNUSED, struct fuse_file_info *file)
{
	static uint64_t last;

	file->fh = last = max_u64(last + 1, clock_now());
	file->keep_cache = file->cache_readdir = is_unchanged(request);
	fuse_reply_open(request, file);
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
	if (is_unchanged(request))
		front_operations.readdir(request, inode, size, offset, file);
	else
		START(request, .type = &readdir_task, .inode = inode, .size = size, .offset = offset,
		      .file = *file);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
	if (is_unchanged(request))
		front_operations.readdirplus(request, inode, size, offset, file);
	else
		START(request, .type = &readdir_task, .inode = inode, .size = size, .offset = offset,
		      .file = *file, .flags = 1);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	if (is_unchanged(request))
		fuse_reply_err(request, 0);
	else
		START(request, .type = &releasedir_task, .inode = inode, .file = *file);
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t inode, int data_only UNUSED,
                        struct fuse_file_info *file UNUSED)
{
	if (is_unchanged(request))
		fuse_reply_err(request, 0);
	else
		START(request, .type = &fsyncdir_task, .inode = inode);
}

static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
	START(request, .type = &statfs_task, .inode = inode);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t inode, const char *name, size_t size)
{
	if (is_uncopied(request, inode))
		front_operations.getxattr(request, inode, name, size);
	else
		fuse_reply_err(request, ENODATA);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t inode, size_t size)
{
	if (is_uncopied(request, inode))
		front_operations.listxattr(request, inode, size);
	else if (size)
		fuse_reply_buf(request, NULL, 0);
	else
		fuse_reply_xattr(request, 0);
}

struct fuse_lowlevel_ops writable_operations(void)
{
	return (struct fuse_lowlevel_ops){
	    .init = on_init,
	    .lookup = on_lookup,
	    .forget = on_forget,
	    .getattr = on_getattr,
	    .setattr = on_setattr,
	    .readlink = on_readlink,
	    .mknod = on_mknod,
	    .mkdir = on_mkdir,
	    .symlink = on_symlink,
	    .link = on_link,
	    .unlink = on_unlink,
	    .rmdir = on_rmdir,
	    .rename = on_rename,
	    .open = on_open,
	    .create = on_create,
	    .read = on_read,
	    .write = on_write,
	    .fallocate = on_fallocate,
	    .flush = on_flush,
	    .fsync = on_fsync,
	    .release = on_release,
	    .opendir = on_opendir,
	    .readdir = on_readdir,
	    .readdirplus = on_readdirplus,
	    .releasedir = on_releasedir,
	    .fsyncdir = on_fsyncdir,
	    .statfs = on_statfs,
	    .getxattr = on_getxattr,
	    .listxattr = on_listxattr,
	    .ioctl = front_operations.ioctl,
	};
}
