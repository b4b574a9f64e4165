#include "engine/direct.h"

#include <errno.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "abi/verified.h"
#include "base/file.h"

/* Linux 5.12's; older headers lack them. */
#define OPENAT2 437
#define RESOLVE_FROM_MEMORY 0x20

/* The threads are few, so whatever has to wait for the disk is left to the loop, which has many reads in
 * flight. Where the kernel can't tell, these two wait. */
static int open_at_once(int folder, const char *path)
{
	uint64_t how[] = {O_RDONLY | O_NOATIME | O_CLOEXEC, 0, RESOLVE_FROM_MEMORY};
	int fd = (int)syscall(OPENAT2, folder, path, how, sizeof(how));

	return fd >= 0 || errno == EAGAIN ? fd : openat(folder, path, (int)how[0]);
}

static bool read_at_once(int fd, struct extent extent, void *out)
{
	ssize_t got = preadv2(fd, &(struct iovec){out, extent.length}, 1, (off_t)extent.offset, RWF_NOWAIT);

	if (got < 0 && errno != EAGAIN)
		return file_read_at(fd, out, extent.length, extent.offset) == 0;
	return got == (ssize_t)extent.length;
}

/* Whether all of `wanted` is cached and verified, and has been read into `out` unless that is NULL. */
static bool take(const struct context *c, struct extent wanted, void *out)
{
	struct extent found = wanted, object = verified_in_object(&c->index, wanted);
	char path[CACHE_PATH_SIZE];
	struct object_place place;

	if (!verified_find(c->shared, &c->index, &found, wanted.offset, &place) ||
	    found.length < wanted.length)
		return false;
	if (!out)
		return true;
	cache_data_path(index_key(&c->index, object.node), place.copy, path);
	object.offset += place.offset;
	AUTO_CLOSE int fd = cache_before_reading(open_at_once(cache_folder(c->cache), path), place.offset);
	return fd >= 0 && read_at_once(fd, object, out) &&
	       (!cache_is_sparse(place.copy) || faccessat(cache_folder(c->cache), path, F_OK, 0) == 0);
}

/* 0 for anything but a file. */
static uint64_t size_of(const struct context *c, uint32_t node)
{
	return node < c->index.count && context_node(c, node)->kind == INDEX_FILE
	           ? context_node(c, node)->size
	           : 0;
}

bool direct_open(struct rings *r, uint32_t node, uint32_t reader, void *out)
{
	uint64_t size = size_of(r->c, node);

	if (!size || size > CACHE_WHOLE_MAX || !take(r->c, (struct extent){node, 0, size}, out))
		return false;
	if (shared_note_open(r->c->shared, node, reader))
		rings_wake_soon(r);
	return true;
}

ssize_t direct_read(struct rings *r, struct extent extent, uint32_t reader, void *out)
{
	extent.length = min_u64(extent.length, minus_u64(size_of(r->c, extent.node), extent.offset));
	if (!extent.length || !take(r->c, extent, out))
		return -1;
	if (reads_note(&r->c->shared->reads, extent, reader))
		rings_wake_soon(r);
	return (ssize_t)extent.length;
}

void direct_release(struct rings *r, uint32_t node)
{
	struct shared *shared = r->c->shared;

	/* What is cached isn't held in memory. */
	if (size_of(r->c, node) && shared->states[node] != OBJECT_READY &&
	    reads_note(&shared->reads, (struct extent){.node = node}, 0))
		rings_wake_soon(r);
}
