/* Listing folders, from the index and the changes. */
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
	struct overlay_listing merged; /* if the mount has changes, and then `path` is set */
	char *path;
	uint64_t position;
	struct dirent entry;
};

static struct listing *as_listing(DIR *folder)
{
	return folder && *(const int *)folder == LISTING_MARK ? (struct listing *)folder : NULL;
}

static void clear(struct listing *listing)
{
	view_release(listing->view);
	overlay_listing_free(&listing->merged);
	free(listing->path);
}

/* Replaces what a listing shows. 0 or -errno. */
static int fill(struct listing *listing, struct target *target)
{
	KEEP_ERRNO;
	struct listing fresh = {.mark = LISTING_MARK, .fd = listing->fd, .node = target->node};
	int status = target->error ? -target->error : target_type(target) == S_IFDIR ? 0 : -ENOTDIR;

	if (status == 0 && target->changed && (status = overlay_list(&target->entry, &fresh.merged)) == 0 &&
	    (status = target_name(target)) == 0 && !(fresh.path = strdup(target->buffer)))
		status = -ENOMEM;
	if (status == 0) {
		view_retain(fresh.view = target->view);
		clear(listing);
		*listing = fresh;
	} else {
		clear(&fresh);
	}
	return status;
}

static DIR *new_listing(struct target *target, int fd)
{
	struct listing *listing = calloc(1, sizeof(*listing));

	if (!listing)
		return NULL;
	listing->fd = fd;
	int status = fill(listing, target);
	if (status == 0)
		return (DIR *)listing;
	free(listing);
	return hook_fail_pointer(-status);
}

static void put_entry(struct dirent *entry, const struct overlay_item *item)
{
	entry->d_ino = item->inode;
	entry->d_off = (off_t)item->position + 1;
	entry->d_reclen =
	    (unsigned short)(divide_up(offsetof(struct dirent, d_name) + item->length + 1, 8) * 8);
	entry->d_type = item->type;
	*(char *)mempcpy(entry->d_name, item->name, item->length) = '\0';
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
	uint8_t type = view_is_folder(view, node) ? DT_DIR : view_is_link(view, node) ? DT_LNK : DT_REG;
	put_entry(entry, &(struct overlay_item){position, (uint64_t)node + 1, name, (uint8_t)length, type});
	return true;
}

static struct dirent *next_entry(struct listing *listing, struct dirent *entry)
{
	size_t at = overlay_seek(&listing->merged, listing->position);

	if (at < listing->merged.count)
		put_entry(entry, &listing->merged.items[at]);
	else if (listing->path || !read_entry(listing->view, listing->node, listing->position, entry))
		return NULL;
	listing->position = (uint64_t)entry->d_off;
	return entry;
}

HOOK(int, dirfd, DIR *folder)
{
	struct listing *listing = as_listing(folder);

	if (!listing)
		return NEXT(dirfd)(folder);
	if (listing->fd < 0)
		listing->fd =
		    listing->path
		        ? open(listing->path, O_DIRECTORY | O_CLOEXEC)
		        : hook_result(fetch_folder(listing->view, listing->node, O_DIRECTORY | O_CLOEXEC));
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
	clear(listing);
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

OWN_FRAME static void list_changes_again(struct listing *listing)
{
	struct target target;
	char path[PATH_MAX];

	if (listing->fd >= 0 && !mount_has_fuse(listing->view->mount))
		target_of_descriptor(&target, listing->fd);
	else if (listing->path || view_path(listing->view, listing->node, path) >= 0)
		target_find(&target, AT_FDCWD, listing->path ? listing->path : path, 0);
	else
		return;
	if (target.inside)
		fill(listing, &target);
}

HOOK(void, rewinddir, DIR *folder)
{
	struct listing *listing = as_listing(folder);

	if (!listing) {
		NEXT(rewinddir)(folder);
		return;
	}
	const struct view *now = mount_view(listing->view->mount);
	if (now && view_changes(now)->present)
		list_changes_again(listing);
	else if (now && !listing->path &&
	         now->client.shared->supervisor == listing->view->client.shared->supervisor) {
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

OWN_FRAME static ssize_t read_entries(int fd, void *out, size_t size)
{
	struct listing listing = {.fd = fd};
	struct target target;
	size_t used = 0;

	target_of_descriptor(&target, fd);
	off_t position = lseek(fd, 0, SEEK_CUR);
	int status = position >= 0 && target.inside ? fill(&listing, &target) : -ENOENT;
	listing.position = (uint64_t)position;
	for (const struct dirent *entry; status == 0 && (entry = next_entry(&listing, &listing.entry));) {
		if (entry->d_reclen > size - used) {
			status = used ? 0 : -EINVAL;
			break;
		}
		memcpy((char *)out + used, entry, entry->d_reclen);
		used += entry->d_reclen;
		position = entry->d_off;
	}
	clear(&listing);
	return status < 0 ? hook_fail(-status) : lseek(fd, position, SEEK_SET) < 0 ? -1 : (ssize_t)used;
}

/* The stand-in's own offset keeps the position, so lseek and dup work as usual. */
HOOK(ssize_t, getdents64, int fd, void *out, size_t size)
{
	uint32_t node;
	const struct view *view = descriptor_find(fd, NULL, &node);

	return view && view_is_folder(view, node) ? read_entries(fd, out, size)
	                                          : NEXT(getdents64)(fd, out, size);
}
