#include "preload/cached.h"

#include <sys/resource.h>

#include "abi/verified.h"
#include "abi/zip.h"
#include "base/crc32.h"
#include "preload/request.h"

/* Beyond this, the server's quicker CRC makes up for asking it. */
#define MAX_UNZIPPED (16 * KIB)

static struct extent in_object(const struct view *view, struct extent range)
{
	return verified_in_object(&view->client.index, range);
}

bool cached_find(struct cached *found, const struct view *view, struct extent within, uint64_t offset)
{
	struct object_place place;
	bool verified = verified_find(view->client.shared, &view->client.index, &within, offset, &place);

	*found = (struct cached){view, within, place.copy, place.offset};
	return verified;
}

bool cached_find_small(struct cached *found, const struct view *view, uint32_t node)
{
	const struct index_node *record = view_node(view, node);
	struct extent whole =
	    object_is_member(record) && record->codec == ZIP_STORED_CODEC && record->length <= MAX_UNZIPPED
	        ? object_extent(&view->client.index, node)
	        : (struct extent){node, 0, record->size};

	return whole.length <= CACHE_WHOLE_MAX && cached_find(found, view, whole, whole.offset) &&
	       found->range.length == whole.length;
}

bool cached_unzip(const struct index_node *member, char *bytes)
{
	uint64_t offset = zip_contents_offset(cursor_make(bytes, member->length));

	return offset <= member->length && member->size <= member->length - offset &&
	       crc32_plain(0, cursor_make(memmove(bytes, bytes + offset, member->size), member->size)) ==
	           member->version;
}

static struct extent in_cache_file(const struct cached *part)
{
	struct extent object = in_object(part->view, part->range);

	object.offset += part->start;
	return object;
}

/* Holes are punched only in a file that has been renamed, and a name never comes back. */
static bool is_intact(const struct cached *part)
{
	return !cache_is_sparse(part->copy) ||
	       view_has_cache_file(part->view, in_object(part->view, part->range).node, part->copy);
}

int cached_open(const struct cached *part, bool pin)
{
	int fd =
	    view_open_cache_file(part->view, in_object(part->view, part->range).node, part->copy, O_CLOEXEC);

	if (fd < 0 || !pin || (cache_pin(fd, F_RDLCK) && is_intact(part)))
		return fd;
	kernel_close(fd);
	return -1;
}

bool cached_read_from(const struct cached *part, int fd, void *out)
{
	struct extent object = in_cache_file(part);

	cache_before_reading(fd, part->start);
	return kernel_pread(fd, out, object.length, object.offset) == (ssize_t)object.length &&
	       is_intact(part);
}

bool cached_read(const struct cached *part, void *out)
{
	int fd = cached_open(part, false);
	bool whole = fd >= 0 && cached_read_from(part, fd, out);

	if (fd >= 0)
		kernel_close(fd);
	return whole;
}

/* Other threads may be using the number, so it is never closed: it only gets a new descriptor. */
static void renew_folder(struct view *view, uint64_t kept)
{
	int fd = kernel_open(AT_FDCWD, view->client.shared->cache_path, O_RDONLY | O_CLOEXEC, 0);
	uint64_t replaced = connection_is_intact(kept, S_IFDIR, &(struct stat){0}) ? kept : 0;

	/* A stand-in has to refuse reads, and CephFS's folders can be made to answer them. */
	if (fd >= 0 && (kernel_pread(fd, &(char){0}, 1, 0) >= 0 || errno != EISDIR ||
	                kernel_seek(fd, CACHED_FOLDER_POSITION, SEEK_SET) != CACHED_FOLDER_POSITION)) {
		kernel_close(fd);
		return;
	}
	uint64_t fresh = fd < 0 ? 0 : connection_move_up(fd, replaced);

	if (fresh && !atomic_compare_exchange_strong(&view->cache_folder, &kept, fresh) && !replaced)
		kernel_close(connection_socket(fresh));
}

int cached_open_by_folder(const struct cached *part, int *folder)
{
	uint32_t node = in_object(part->view, part->range).node;
	uint64_t kept = part->view->cache_folder;
	char path[CACHE_PATH_SIZE];

	cache_data_path(cache_is_segment(part->copy) ? (struct index_key){0}
	                                             : index_key(&part->view->client.index, node),
	                part->copy, path);
	*folder = connection_socket(kept);
	/* No other folder has such a name, so this also shows that the program has left ours alone. */
	int fd = kept ? kernel_open(*folder, path, O_RDONLY | O_CLOEXEC, 0) : -1;
	if (fd < 0)
		renew_folder((struct view *)part->view, kept);
	return fd;
}

bool cached_may_copy(uint64_t size)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= size;
}

int cached_memfd(int32_t supervisor, uint32_t node, uint64_t size)
{
	char name[OBJECT_MEMFD_NAME_SIZE];

	object_memfd_name(supervisor, node, name);
	return cached_may_copy(size) ? memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
}

bool cached_seal(int memfd)
{
	return fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL) == 0;
}

int cached_copy(const struct cached *part)
{
	struct extent object = in_cache_file(part);
	int source = cache_before_reading(cached_open(part, false), part->start);

	if (source < 0)
		return -1;
	int fd = cached_memfd(part->view->client.shared->supervisor, part->range.node, object.length);
	bool whole =
	    fd >= 0 &&
	    syscall(SYS_sendfile, fd, source, &object.offset, object.length) == (long)object.length &&
	    cached_seal(fd) && is_intact(part);

	kernel_close(source);
	if (fd >= 0 && !whole)
		kernel_close(fd);
	return whole ? fd : -1;
}

void cached_note_read(const struct view *view, struct extent range)
{
	if (reads_note(&view->client.shared->reads, range, (uint32_t)hook_process))
		request_wake(view);
}
