#include "preload/fetch.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "preload/descriptor.h"
#include "preload/kernel.h"
#include "preload/skeleton.h"

#define GRACE_AFTER_SIGNAL_MS 1000

/* A folder, or anything under FUSE. */
OWN_FRAME static int open_by_kernel(const struct view *view, uint32_t node, int flags)
{
	char path[PATH_MAX];
	int status = skeleton_kernel_path(view, node, path);

	if (status < 0)
		return status;
	int fd = kernel_open(AT_FDCWD, path, flags & ~O_CREAT, 0);
	if (fd < 0)
		return -errno;
	return mount_has_fuse(view->mount) ? descriptor_note_foreign(fd) : descriptor_note(fd, view, node);
}

int fetch_folder(const struct view *view, uint32_t node, int flags)
{
	KEEP_ERRNO;

	return open_by_kernel(view, node, flags);
}

/* Programs don't expect EINTR from opening a file, so a stray SIGCHLD must not cost them a sample. But Ctrl-C
 * must end a wait for a dead link. So a signal ends the wait only if the file doesn't come soon after. */
static int await_reply(int socket)
{
	struct pollfd reply = {.fd = socket, .events = POLLIN};
	char byte;

	if (recv(socket, &byte, 1, MSG_PEEK) >= 0)
		return 0;
	if (errno != EINTR)
		return -errno;
	for (int waited = 0; waited < GRACE_AFTER_SIGNAL_MS; waited += 10)
		if (poll(&reply, 1, 10) > 0)
			return 0;
	return -EINTR;
}

static int exchange(const struct view *view, uint32_t node, struct control_message *message)
{
	int socket = control_connect(view->client.socket_path);

	if (socket < 0)
		return socket == -ENOENT || socket == -ECONNREFUSED ? -ENOTCONN : socket;
	message->code = CONTROL_OPEN;
	memcpy(message->values, (uint64_t[4]){node, (uint64_t)hook_process}, sizeof(message->values));
	message->fd_count = 0;
	message->text[0] = '\0';
	int status = view_was_replaced(view) ? -ENOTCONN : control_send(socket, message, 0);
	if (status == 0)
		status = await_reply(socket);
	if (status == 0)
		status = control_receive(socket, message, 0);
	kernel_close(socket);
	return status;
}

/* open gives the lowest free number, which the socket had. And a sealed memfd may come open for writing,
 * which before Linux 6.7 makes even a read-only shared mapping fail. */
static int copy_for_caller(int received, int flags)
{
	char link[DESCRIPTOR_LINK_SIZE];
	int fd = -1;

	if ((syscall(SYS_fcntl, received, F_GETFL) & O_ACCMODE) != O_RDONLY) {
		descriptor_link(received, link);
		fd = kernel_open(AT_FDCWD, link, O_RDONLY | (flags & O_CLOEXEC), 0);
	}
	if (fd < 0)
		fd = (int)syscall(SYS_fcntl, received, flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
	return fd < 0 ? -errno : fd;
}

static int open_container(const struct view *view, const struct index_node *member)
{
	struct shared *shared = view->client.shared;
	uint64_t copy = 0;

	if (object_is_sparse(view_node(view, member->container))) {
		copy = blocks_verified_copy(&shared->blocks, member->container, member->offset / CACHE_BLOCK,
		                            (member->offset + member->length - 1) / CACHE_BLOCK);
		if (!copy)
			return -1;
	} else if (atomic_load_explicit(&shared->states[member->container], memory_order_acquire) !=
	           OBJECT_READY) {
		return -1;
	}
	return view_open_cache_file(view, member->container, copy, O_CLOEXEC);
}

/* Writing past `ulimit -f` would kill the program. */
static bool may_write(uint64_t size)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= size;
}

/* A sealed memfd, open for writing; negative if the member isn't small, undecoded, cached and verified. */
static int copy_member(const struct view *view, uint32_t node)
{
	const struct index_node *member = view_node(view, node);
	char name[OBJECT_MEMFD_NAME_SIZE];
	off_t offset = (off_t)member->offset;

	if (member->codec != INDEX_RAW || !member->size || member->size > CACHE_WHOLE_MAX)
		return -1;
	int container = open_container(view, member);
	if (container < 0)
		return -1;
	object_memfd_name(view->client.shared->supervisor, node, name);
	int fd = may_write(member->size) ? memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
	bool whole = fd >= 0 && sendfile(fd, container, &offset, member->size) == (ssize_t)member->size &&
	             syscall(SYS_fcntl, fd, F_ADD_SEALS,
	                     F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL) == 0;

	kernel_close(container);
	if (fd >= 0 && !whole)
		kernel_close(fd);
	return whole ? fd : -1;
}

/* The fast paths: one system call for a file. Negative if the server must be asked. */
static int open_cached(const struct view *view, uint32_t node, int flags)
{
	struct shared *shared = view->client.shared;
	int fd = -1, copy;

	if (atomic_load_explicit(&shared->states[node], memory_order_acquire) == OBJECT_READY) {
		fd = view_open_cache_file(view, node, 0, flags & (O_CLOEXEC | O_NONBLOCK));
	} else if (view_node(view, node)->container && (copy = copy_member(view, node)) >= 0) {
		fd = copy_for_caller(copy, flags);
		kernel_close(copy);
	}
	if (fd >= 0 && shared_note_open(shared, node, (uint32_t)hook_process))
		control_notify(view->client.socket_path, &(struct control_message){.code = CONTROL_WAKE});
	return fd;
}

static int open_by_server(const struct view *view, uint32_t node, int flags)
{
	struct control_message message;
	int status = -ECONNRESET;

	for (int attempt = 0; status == -ECONNRESET && attempt < CONTROL_RESTARTS_TO_OUTLAST; attempt++)
		status = exchange(view, node, &message);
	if (status < 0)
		return status == -ECONNRESET ? -EIO : status;
	status = message.code < 0 ? message.code : message.fd_count == 1 ? 0 : -EIO;
	if (status == 0)
		status = copy_for_caller(message.fds[0], flags);
	control_close_fds(&message);
	return status;
}

static int open_file(const struct view *view, uint32_t node, int flags)
{
	bool fuse = mount_has_fuse(view->mount);

	/* Through FUSE a large file streams, where we would wait for all of it. */
	if (fuse && (flags & O_PATH || view_node(view, node)->size > CACHE_WHOLE_MAX))
		return open_by_kernel(view, node, flags);
	int fd = open_cached(view, node, flags);
	if (fd < 0)
		fd = open_by_server(view, node, flags);
	if (fuse && (fd == -EFBIG || fd == -ENOTCONN || fd == -EMFILE))
		return open_by_kernel(view, node, flags);
	return fd < 0 ? fd : descriptor_note(fd, view, node);
}

int fetch_open(const struct target *target, int flags)
{
	KEEP_ERRNO;

	if (flags & O_PATH)
		flags &= O_PATH | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW;
	if (target->error)
		return target->creatable && flags & O_CREAT ? -EROFS : -target->error;
	bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;
	if (flags & O_CREAT && flags & O_EXCL)
		return -EEXIST;
	if (view_is_folder(target->view, target->node)) {
		if ((flags & O_TMPFILE) == O_TMPFILE)
			return -EROFS;
		return writes || flags & O_CREAT ? -EISDIR
		                                 : open_by_kernel(target->view, target->node, flags);
	}
	if (flags & O_DIRECTORY)
		return -ENOTDIR;
	if (view_is_link(target->view, target->node))
		return -ELOOP;
	return writes ? -EROFS : open_file(target->view, target->node, flags);
}
