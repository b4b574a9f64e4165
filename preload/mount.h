/* The mounts that this process was told about, and what it has mapped of each. Any thread may call. */
#pragma once

#include <string.h>

#include "abi/environment.h"
#include "abi/object.h"
#include "abi/walk.h"
#include "client/client.h"
#include "overlay/overlay.h"
#include "preload/connection.h"

struct mount_path {
	const char *text; /* NULL if there is none */
	size_t length;
};

struct mount {
	struct mount_path point, alias;
	struct mount_path skeleton; /* none under FUSE */
	const char *socket_path;
	/* With no FUSE, the real folder at `point`, which we hide; inode 0 if there is none. */
	dev_t covered_device;
	ino_t covered_inode;
	struct view *_Atomic view; /* published with release, once complete */
};

/* One generation of a mount. Only its last fields change. It is unmapped when its last user has let it go. */
struct view {
	struct mount *mount;
	_Atomic unsigned users;
	struct client client;
	dev_t device;
	uid_t owner;
	gid_t group;
	struct stat socket; /* tells this daemon from a later one at the same place */
	struct connections connections;
	_Atomic uint64_t cache_folder; /* kept open, as a connection is; or 0 */
	/* See write/swap.h: the count of copies, mapped, and how far that is followed and claimed. */
	const _Atomic uint64_t *_Atomic copies;
	_Atomic uint64_t copies_followed, copies_claimed;
};

/* Fixed before main starts. */
extern struct mount_table {
	unsigned count;
	bool any_without_fuse, any_covering;
	unsigned name_count;
	struct mount_path names[2 * PRELOAD_MAX_MOUNTS]; /* the last parts of the points and aliases */
	struct mount slots[PRELOAD_MAX_MOUNTS];
} mounts;

#define mount_for_each(mount)                                                                                \
	for (struct mount * (mount) = mounts.slots; (mount) < mounts.slots + mounts.count; (mount)++)

void mount_read_environment(void);

#define mount_has_fuse(mount) (!(mount)->skeleton.text)

/* If `path` is `folder` or below it, what follows `folder`: "" or "/...". Otherwise NULL. */
static inline const char *mount_path_below(struct mount_path folder, const char *path)
{
	if (!folder.text || strncmp(path, folder.text, folder.length) != 0)
		return NULL;
	return path[folder.length] == '/' || !path[folder.length] ? path + folder.length : NULL;
}

/* Writes `folder` and then `rest`, which may lie in `path`. 0 or -ENAMETOOLONG. */
int mount_path_join(char path[PATH_MAX], struct mount_path folder, const char *rest);

/* The mount that an absolute path with no links is in, or NULL. */
struct mount *mount_holding(const char *path);
/* The mount whose point or alias an absolute path starts with, or NULL. Moves `path` past that. */
struct mount *mount_named(const char **path);
/* How much of `path` there is up to the end of a part with a mount's name; 0 if it has none. */
size_t mount_mention(const char *path);
/* A mount whose point is this path, of `length` bytes, or lies below it; or NULL. */
struct mount *mount_beyond(const char *path, size_t length);
/* The mount that hides the real folder described, or NULL. */
struct mount *mount_covering(const struct stat *info);

/* The current view, attached if need be. NULL if the daemon can't be reached. Keeps errno. The view
 * is good until the hook returns; whatever keeps it longer must retain it. */
const struct view *mount_view(struct mount *mount);
/* Can't fail for a view that is still good. */
bool view_retain(const struct view *view);
void view_release(const struct view *view); /* takes NULL; keeps errno */
/* Whether the daemon that answers now isn't the view's, so that node numbers mean nothing to it. Then the
 * next mount_view attaches again. */
bool view_was_replaced(const struct view *view);

/* Gives a stat the mount's device and owner. */
void view_claim(const struct view *view, struct stat *out);
/* Opens the file that cache_data_path names, to read. Returns -1 and sets errno if it can't. */
int view_open_cache_file(const struct view *view, uint32_t node, uint64_t copy, int flags);
bool view_has_cache_file(const struct view *view, uint32_t node, uint64_t copy);
/* Writes the node's absolute path. 0 or -ENAMETOOLONG. */
int view_path(const struct view *view, uint32_t node, char path[PATH_MAX]);

#define view_is_current(view) ((view)->client.generation == (view)->client.shared->generation)
#define view_node(view, node) (&(view)->client.index.nodes[node])
#define view_changes(view) (&(view)->client.shared->changes)
#define view_overlay(view) ((struct overlay){&(view)->client.index, view_changes(view)})
#define view_type(view, node) walk_type(&(view)->client.index, node)
#define view_is_folder(view, node) (view_type(view, node) == S_IFDIR)
