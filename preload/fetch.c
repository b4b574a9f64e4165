#include "preload/fetch.h"

#include "abi/verified.h"
#include "preload/cached.h"
#include "preload/descriptor.h"
#include "preload/rehearsal.h"
#include "preload/request.h"
#include "preload/sample.h"
#include "preload/skeleton.h"

OWN_FRAME static int open_by_fuse(const struct view *view, uint32_t node, int flags)
{
	char path[PATH_MAX];

	if (view_path(view, node, path) < 0)
		return -ENAMETOOLONG;
	int fd = kernel_open(AT_FDCWD, path, flags, 0);
	return fd < 0 ? -errno : descriptor_note_foreign(fd);
}

/* With `lasting`, every open of the file gets the same folder, so that their locks meet. -EFBIG if its
 * position can't go as far as the file does. */
OWN_FRAME static int open_stand_in(const struct view *view, uint32_t node, int flags, const char *home,
                                   bool lasting)
{
	char path[PATH_MAX + 3 + OBJECT_MEMFD_NAME_SIZE];
	uint64_t size = view_node(view, node)->size;
	int fd;

	object_memfd_name(view->client.shared->supervisor, node,
	                  stpcpy(mempcpy(path, home, strnlen(home, PATH_MAX)), "/"));
	/* Only ever a folder. O_DIRECTORY would show in F_GETFL. */
	stpcpy(path + strlen(path), flags & O_ACCMODE ? DESCRIPTOR_WRITES "/" : "/");
	flags =
	    (flags & (O_CLOEXEC | DESCRIPTOR_CARRIED_FLAGS)) | (flags & O_WRONLY ? DESCRIPTOR_WRITE_ONLY : 0);
	while ((fd = kernel_open(AT_FDCWD, path, flags, 0)) < 0) {
		if (errno != ENOENT || (syscall(SYS_mkdirat, AT_FDCWD, path, 0700) < 0 && errno != EEXIST))
			return -errno;
	}
	if (!lasting)
		syscall(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR);
	if (size <= INT32_MAX || flags & O_PATH ||
	    (kernel_seek(fd, size, SEEK_SET) >= 0 && kernel_seek(fd, 0, SEEK_SET) == 0))
		return fd;
	kernel_close(fd);
	return -EFBIG;
}

/* An empty folder, whose reads the kernel refuses and the hooks answer. The kernel keeps its position and its
 * locks. */
int fetch_stand_in(const struct view *view, uint32_t node, int flags)
{
	skeleton_make_root(view->mount);
	int fd = open_stand_in(view, node, flags, view->mount->skeleton.text, true);
	/* In Linux 6.6 to 6.8 the position of a folder on tmpfs ends at 4 GiB. */
	if (fd == -EFBIG)
		fd = open_stand_in(view, node, flags, view->client.shared->cache_path, false);
	return fd == -ENOENT ? -ENOTCONN
	       : fd < 0      ? fd
	                     : descriptor_note_stand_in(fd, view, node, flags & O_ACCMODE);
}

/* A sealed memfd may come open for writing, and open gives the lowest free number. Takes `received` over. */
static int ready_for_caller(int received, const struct view *view, uint32_t node, int flags)
{
	int fd = (fcntl(received, F_GETFL) & O_ACCMODE) != O_RDONLY ? proc_reopen(received, flags & O_CLOEXEC)
	                                                            : -1;

	if (fd < 0)
		fd = fcntl(received, flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
	fd = fd < 0 ? -errno : fd;
	bool lowered = fd > received && syscall(SYS_dup3, fd, received, flags & O_CLOEXEC) >= 0;
	kernel_close(lowered ? fd : received);
	if (fd >= 0)
		sample_watch(fd = descriptor_note(lowered ? received : fd, view, node),
		             view_node(view, node)->size);
	return fd;
}

/* Negative if the file isn't small, undecoded, cached and verified. */
static int open_part(const struct view *view, uint32_t node, int flags)
{
	struct cached part;

	if (!cached_find_small(&part, view, node))
		return -1;
	if (!(flags & O_DIRECT) && !rehearsal_is_on() && sample_may_hold(part.range.length)) {
		int folder, fd = cached_open_by_folder(&part, &folder);

		if (fd >= 0 &&
		    sample_hold(descriptor_note(fd, view, node), node, &part, folder, flags & O_CLOEXEC))
			return fd;
		kernel_close(descriptor_forget(fd));
	}
	int copy = part.range.node == node ? cached_copy(&part) : -1;
	return copy < 0 ? -1 : ready_for_caller(copy, view, node, flags);
}

/* The fast paths. Negative if the server must be asked. */
static int open_cached(const struct view *view, uint32_t node, int flags)
{
	struct shared *shared = view->client.shared;
	struct object_place place = {0};
	int fd = verified_whole(shared, node, &place) && !place.copy
	             ? descriptor_note(view_open_cache_file(view, node, 0, flags & (O_CLOEXEC | O_NONBLOCK)),
	                               view, node)
	             : open_part(view, node, flags);

	if (fd >= 0 && shared_note_open(shared, node, (uint32_t)hook_process))
		request_wake(view);
	return fd;
}

int fetch_open(const struct view *view, uint32_t node, int flags)
{
	bool fuse = mount_has_fuse(view->mount);
	int instead = rehearsal_open(view, node, flags);

	if (instead != REHEARSAL_CARRY_ON)
		return instead;
	/* The kernel streams better than we can. */
	if (fuse && (flags & O_PATH || view_node(view, node)->size > CACHE_WHOLE_MAX))
		return open_by_fuse(view, node, flags);
	if (flags & O_PATH)
		return fetch_stand_in(view, node, flags);
	int fd = open_cached(view, node, flags);
	if (fd < 0 && (fd = request_descriptor(view, CONTROL_OPEN, (struct extent){.node = node})) >= 0)
		fd = ready_for_caller(fd, view, node, flags);
	if (fd == -ENODATA && !fuse)
		return fetch_stand_in(view, node, flags);
	if (fuse && (fd == -ENODATA || fd == -ENOTCONN || fd == -EMFILE))
		return open_by_fuse(view, node, flags);
	return fd;
}
