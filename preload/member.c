#include "preload/member.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#include "engine/object.h"
#include "preload/descriptor.h"
#include "preload/hook.h"
#include "preload/kernel.h"

OWN_FRAME static int open_container(const struct view *view, const struct index_node *member)
{
	struct shared *shared = view->client.shared;
	char path[PATH_MAX + 1 + CACHE_PATH_SIZE];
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
	view_cache_path(view, member->container, copy, path);
	return kernel_open(AT_FDCWD, path, O_RDONLY | O_CLOEXEC, 0);
}

/* Writing past `ulimit -f` would kill the program. */
static bool may_write(uint64_t size)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= size;
}

int member_copy(const struct view *view, uint32_t node)
{
	const struct index_node *member = view_node(view, node);
	char name[DESCRIPTOR_MEMFD_NAME_SIZE];
	off_t offset = (off_t)member->offset;

	if (member->codec != INDEX_RAW || !member->size || member->size > CACHE_WHOLE_MAX)
		return -1;
	int container = open_container(view, member);
	if (container < 0)
		return -1;
	descriptor_memfd_name(view, node, name);
	int fd = may_write(member->size) ? memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
	bool whole = fd >= 0 && sendfile(fd, container, &offset, member->size) == (ssize_t)member->size &&
	             syscall(SYS_fcntl, fd, F_ADD_SEALS,
	                     F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL) == 0;

	kernel_close(container);
	if (fd >= 0 && !whole)
		kernel_close(fd);
	return whole ? fd : -1;
}
