/* Listing folders, from the index. */
#include <dirent.h>
#include <stdlib.h>

#include "preload/descriptor.h"
#include "preload/fetch.h"
#include "preload/kernel.h"

/* glibc's DIR starts with its descriptor, which is never negative. */
#define LISTING_MARK (-0x6d6473)
#define DOT_ENTRIES 2

/* What a DIR pointer points to, when it is ours. It lists one snapshot until it is rewound. */
struct listing {
	int mark;
	int fd; /* -1 until somebody asks for one */
	const struct view *view;
	uint32_t node;
	uint64_t position;
	struct dirent entry;
};

static struct listing *as_listing(DIR *folder)
{
	return folder && *(const int *)folder == LISTING_MARK ? (struct listing *)folder : NULL;
}

static DIR *new_listing(const struct target *target, int fd)
{
	if (target->error)
		return hook_fail_pointer(target->error);
	if (!view_is_folder(target->view, target->node))
		return hook_fail_pointer(ENOTDIR);
	struct listing *listing = malloc(sizeof(*listing));
	if (!listing)
		return NULL;
	view_retain(target->view);
	*listing =
	    (struct listing){.mark = LISTING_MARK, .fd = fd, .view = target->view, .node = target->node};
	return (DIR *)listing;
}

/* False at the end. */
static bool read_entry(const struct view *view, uint32_t folder, uint64_t position, struct dirent *entry)
{
	const struct index *index = &view->client.index;

	if (position >= DOT_ENTRIES + view_node(view, folder)->size)
		return false;
	uint32_t node = position == 0 ? folder : view_node(view, folder)->parent;
	const char *name = "..";
	size_t length = position + 1;
	if (position >= DOT_ENTRIES) {
		node = index_children(index, folder)[position - DOT_ENTRIES];
		name = index_name(index, node);
		length = view_node(view, node)->name_length;
	}
	entry->d_ino = (ino_t)node + 1;
	entry->d_off = (off_t)position + 1;
	entry->d_reclen = (unsigned short)(divide_up(offsetof(struct dirent, d_name) + length + 1, 8) * 8);
	entry->d_type = view_is_folder(view, node) ? DT_DIR : view_is_link(view, node) ? DT_LNK : DT_REG;
	*(char *)mempcpy(entry->d_name, name, length) = '\0';
	return true;
}

static struct dirent *next_entry(struct listing *listing, struct dirent *entry)
{
	if (!read_entry(listing->view, listing->node, listing->position, entry))
		return NULL;
	listing->position++;
	return entry;
}

HOOK(int, dirfd, DIR *folder)
{
	struct listing *listing = as_listing(folder);

	if (!listing)
		return NEXT(dirfd)(folder);
	if (listing->fd < 0)
		listing->fd =
		    hook_result(fetch_folder(listing->view, listing->node, O_DIRECTORY | O_CLOEXEC));
	return listing->fd;
}

HOOK(int, closedir, DIR *folder)
{
	struct listing *listing = as_listing(folder);

	if (!listing) {
		descriptor_forget(folder ? NEXT(dirfd)(folder) : -1);
		return NEXT(closedir)(folder);
	}
	int fd = listing->fd;
	view_release(listing->view);
	free(listing);
	return fd < 0 ? 0 : kernel_close(descriptor_forget(fd));
}

/* A link may have led libc to the real, empty folder that a mount hides. */
static DIR *amend_outside(DIR *folder, struct target *target)
{
	struct stat real;

	if (!folder)
		return NULL;
	int fd = descriptor_note_foreign(NEXT(dirfd)(folder));
	if (!mounts.any_covering || kernel_fstat(fd, &real) < 0 || !target_uncover(target, &real))
		return folder;
	hook_closedir(folder);
	return new_listing(target, -1);
}

HOOK(DIR *, opendir, const char *path)
{
	struct target target;

	target_find(&target, AT_FDCWD, path, 0);
	return TARGET_ROUTE(&target, NULL, new_listing(&target, -1),
	                    amend_outside(NEXT(opendir)(target.path), &target));
}

HOOK(DIR *, fdopendir, int fd)
{
	struct target target;

	target_of_descriptor(&target, fd);
	return target.inside ? new_listing(&target, fd) : NEXT(fdopendir)(fd);
}

#define READ_HOOKS(readdir)                                                                                  \
	HOOK(struct dirent *, readdir, DIR *folder)                                                          \
	{                                                                                                    \
		struct listing *listing = as_listing(folder);                                                \
		return listing ? next_entry(listing, &listing->entry) : NEXT(readdir)(folder);               \
	}                                                                                                    \
	HOOK(int, readdir##_r, DIR *folder, struct dirent *entry, struct dirent **result)                    \
	{                                                                                                    \
		struct listing *listing = as_listing(folder);                                                \
		if (!listing)                                                                                \
			return NEXT(readdir##_r)(folder, entry, result);                                     \
		*result = next_entry(listing, entry);                                                        \
		return 0;                                                                                    \
	}

READ_HOOKS(readdir)
READ_HOOKS(readdir64)

HOOK(void, rewinddir, DIR *folder)
{
	struct listing *listing = as_listing(folder);

	if (!listing) {
		NEXT(rewinddir)(folder);
		return;
	}
	const struct view *now = mount_view(listing->view->mount);
	if (now && now->client.shared->supervisor == listing->view->client.shared->supervisor) {
		view_retain(now);
		view_release(listing->view);
		listing->view = now;
	}
	listing->position = 0;
}

HOOK(long, telldir, DIR *folder)
{
	struct listing *listing = as_listing(folder);

	return listing ? (long)listing->position : NEXT(telldir)(folder);
}

HOOK(void, seekdir, DIR *folder, long position)
{
	struct listing *listing = as_listing(folder);

	if (listing)
		listing->position = (uint64_t)position;
	else
		NEXT(seekdir)(folder, position);
}

/* The stand-in's own offset keeps the position, so lseek and dup work as usual. */
HOOK(ssize_t, getdents64, int fd, void *out, size_t size)
{
	uint32_t node;
	const struct view *view = descriptor_find(fd, NULL, &node);
	struct dirent entry;
	size_t used = 0;

	if (!view || !view_is_folder(view, node))
		return NEXT(getdents64)(fd, out, size);
	off_t position = lseek(fd, 0, SEEK_CUR);
	for (; position >= 0 && read_entry(view, node, (uint64_t)position, &entry); position++) {
		if (entry.d_reclen > size - used) {
			if (!used)
				return hook_fail(EINVAL);
			break;
		}
		memcpy((char *)out + used, &entry, entry.d_reclen);
		used += entry.d_reclen;
	}
	return position < 0 || lseek(fd, position, SEEK_SET) < 0 ? -1 : (ssize_t)used;
}
