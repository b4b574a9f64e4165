#include "preload/target.h"

#include <libgen.h>
#include <time.h>

#include "overlay/sharing.h"
#include "preload/cwd.h"
#include "preload/descriptor.h"
#include "preload/skeleton.h"

#define MAX_LINKS 40 /* as in the kernel */
#define NO_START (-1)
#define DEAD_END_SLOTS 4096

/* A path, partly followed. Outside the mounts, what has been followed is in the target's buffer: absolute,
 * with no links, and empty for the root. */
struct way {
	struct target *target;
	size_t length;
	const char *rest;
	bool diverted; /* it has been somewhere that the kernel can't follow */
	unsigned links;
	int start;              /* the folder that it starts from, if that is in a mount; or NO_START */
	char spliced[PATH_MAX]; /* holds `rest`, after a link */
};

enum walk_end {
	WALK_FOUND,   /* in a mount */
	WALK_OUTSIDE, /* as far as it is worth following */
	WALK_UNSURE,  /* at a name that may be a link, which a walk by text alone can't pass */
	WALK_MISSING, /* at a name that doesn't exist */
};

struct name {
	const char *text;
	size_t length;
	bool here, up; /* it is "" or "."; it is ".." */
};

/* Hashes of folders that were lately found to lead into no mount. Losing one only costs time. */
static _Atomic uint64_t dead_ends[DEAD_END_SLOTS];
#define DEAD_END(key) dead_ends[(key) % DEAD_END_SLOTS]
static _Atomic uint32_t links_serial;
/* Whether a missing name came more lately than a link did. */
static atomic_bool expecting_misses;

static struct name take_name(const char **path)
{
	const char *text = *path;

	while (*text == '/')
		text++;
	size_t length = (size_t)((*path = strchrnul(text, '/')) - text);
	return (struct name){text, length, !length || (length == 1 && text[0] == '.'),
	                     length == 2 && text[0] == '.' && text[1] == '.'};
}

static bool has_names(const char *path)
{
	return take_name(&path).length;
}

static void enter(struct target *target, const struct view *view, uint32_t node)
{
	target->inside = true;
	target->view = view;
	target->node = node;
	target->error = view ? 0 : ENOTCONN;
	target->creatable = target->changed = false;
}

static void walk_from(struct way *walk, const char *folder)
{
	walk->length = folder[1] ? strlen(folder) : 0;
	memmove(walk->target->buffer, folder, walk->length);
	walk->target->buffer[walk->length] = '\0';
}

static void walk_up(struct way *walk)
{
	char *followed = walk->target->buffer;

	while (walk->length && followed[--walk->length] != '/')
		continue;
	followed[walk->length] = '\0';
}

/* Puts the text of the link that was just taken in front of the rest. 0 or -errno. */
static int walk_splice(struct way *walk, const char *text, size_t length)
{
	size_t rest = strlen(walk->rest);

	if (++walk->links > MAX_LINKS || length + rest >= PATH_MAX)
		return -ELOOP;
	memmove(walk->spliced + length, walk->rest, rest + 1);
	walk->rest = memcpy(walk->spliced, text, length);
	if (text[0] == '/')
		walk_from(walk, "/");
	else
		walk_up(walk);
	return 0;
}

/* Follows the name just taken outside, if it is a link. 0 or -errno. */
OWN_FRAME static int walk_link(struct way *walk)
{
	char text[PATH_MAX];
	int length = descriptor_read_link(walk->target->buffer, text);

	return length >= 0 ? walk_splice(walk, text, (size_t)length) : length == -EINVAL ? 0 : length;
}

/* A link in the changes folder means what it would at its place in the mount. 0 or -errno. */
OWN_FRAME static int walk_link_inside(struct way *walk)
{
	struct target *target = walk->target;
	char text[PATH_MAX] = INDEX_BROKEN_TARGET;
	ssize_t length = target->changed && target->entry.own
	                     ? kernel_readlink(AT_FDCWD, target->buffer, text, sizeof(text))
	                     : (ssize_t)strlen(text);
	int status = length < 0 ? -errno : target_name(target);

	walk->length = strlen(target->buffer);
	walk->diverted = true;
	return status < 0 ? status : walk_splice(walk, text, (size_t)length);
}

bool target_is_for_kernel(const struct target *target)
{
	const struct overlay_entry *entry = &target->entry;
	const struct changes_state *state = view_changes(target->view);
	uint64_t source = (uint64_t)entry->covered + 1,
	         own = entry->own ? entry->real.st_ino | OVERLAY_OWN_INODE : source;

	for (uint32_t i = 0, end = entry->type == S_IFREG ? state->held_end : 0; i < end; i++)
		if (state->held[i] == source || state->held[i] == own)
			return true;
	return entry->type == S_IFDIR && mount_has_fuse(target->view->mount);
}

/* Hands a changed file over to libc. */
static void expose(struct target *target)
{
	const struct overlay_entry *entry = &target->entry;

	if (!target->changed || target->keeps_entry || target->error || !entry->own || entry->type == S_IFDIR)
		return;
	if (target_is_for_kernel(target))
		target->error = -target_name(target);
	target->inside = target->error;
	target->path = target->buffer;
	target->settled = true;
	target->exposed = entry->covered != INDEX_NONE;
}

/* Moves the target from a folder of a mount, but not out of that. 0 or -errno. */
static int step(struct target *target, struct name name)
{
	const struct index *index = &target->view->client.index;

	if (name.here)
		return 0;
	if (target->changed) {
		int status = name.up ? overlay_up(&target->entry)
		                     : overlay_step(&target->entry, name.text, name.length);

		target->node = target->entry.node;
		return status;
	}
	target->node = name.up ? index->nodes[target->node].parent
	                       : index_child(index, target->node, name.text, name.length);
	return name.length > INDEX_MAX_NAME ? -ENAMETOOLONG : 0;
}

/* From the target's place in a mount; `status` is from finding that. True if the path ends in the mount.
 * Otherwise the walk goes on from the buffer. */
static bool walk_inside(struct way *walk, int status)
{
	struct target *target = walk->target;
	struct name name = {.here = true};

	while (status == 0 && *walk->rest && target_type(target)) {
		name = take_name(&walk->rest);
		if (name.up &&
		    (target->changed ? !*overlay_relative(&target->entry) : target->node == INDEX_ROOT)) {
			walk->diverted |= !mount_has_fuse(target->view->mount);
			walk_from(walk, target->view->mount->point.text);
			walk_up(walk);
			return target->inside = target->changed = false;
		}
		status = target_type(target) == S_IFDIR ? step(target, name) : -ENOTDIR;
		if (status == 0 && target_type(target) == S_IFLNK &&
		    (*walk->rest || !(target->flags & AT_SYMLINK_NOFOLLOW)) &&
		    (status = walk_link_inside(walk)) == 0)
			return target->inside = target->changed = false;
	}
	target->error = status < 0 ? -status : target_type(target) ? 0 : ENOENT;
	target->creatable = status == 0 && target->error && !name.here && !name.up && !has_names(walk->rest);
	expose(target);
	return true;
}

/* Finds the entry for the path in the buffer. The kernel's path for the folder that a walk starts from is out
 * of date if that has been renamed. 0 or -errno. */
static int find_entry(struct target *target, int start, const char *rest)
{
	struct overlay_entry *entry = &target->entry;
	const struct mount *mount = target->view->mount;
	int status = overlay_find(entry, view_overlay(target->view), target->buffer,
	                          target->buffer + mount->point.length);
	uint64_t inode = start == NO_START ? 0 : skeleton_inode(mount, start);
	struct stat found = {0};

	if (inode && status == 0 && entry->type == S_IFDIR)
		overlay_stat(entry, &found);
	if (found.st_ino != inode && (status = overlay_locate(entry, inode)) == 0)
		skeleton_move(mount, start, overlay_relative(entry));
	/* Nothing records what a removed folder's parent was. */
	struct name name = take_name(&rest);
	while (name.here && *rest)
		name = take_name(&rest);
	if (inode && status == -ENOENT && name.up) {
		overlay_refuse(view_changes(target->view), CHANGES_NO_PARENT, name.text);
		status = -ESTALE;
	}
	target->changed = true;
	target->node = entry->node;
	return status;
}

/* As walk_inside, from the path in the buffer. */
static bool walk_mount(struct way *walk, const struct view *view)
{
	struct target *target = walk->target;
	int start = walk->start;

	walk->start = NO_START;
	enter(target, view, INDEX_ROOT);
	if (view && !view_changes(view)->present)
		target->node =
		    index_find(&view->client.index, INDEX_ROOT, target->buffer + view->mount->point.length);
	return !view ||
	       walk_inside(walk, view_changes(view)->present ? find_entry(target, start, walk->rest) : 0);
}

static enum walk_end walk_on(struct way *walk, bool follow_links)
{
	struct target *target = walk->target;

	for (;;) {
		for (struct mount *mount; (mount = mount_holding(target->buffer));) {
			const struct view *view = mount_view(mount);

			if (!view && mount_has_fuse(mount))
				return WALK_OUTSIDE;
			if (walk_mount(walk, view))
				return WALK_FOUND;
		}
		const char *rest = walk->rest;
		struct name name = take_name(&rest);
		if (!name.length || walk->length + 1 + name.length >= PATH_MAX)
			return WALK_OUTSIDE;
		walk->rest = rest;
		if (name.up)
			walk_up(walk);
		if (name.up || name.here)
			continue;
		*(char *)mempcpy(stpcpy(target->buffer + walk->length, "/"), name.text, name.length) = '\0';
		walk->length += 1 + name.length;
		/* The way to a mount point has no links, and may not exist. */
		if (mount_beyond(target->buffer, walk->length))
			continue;
		if (!*rest && target->flags & AT_SYMLINK_NOFOLLOW)
			return WALK_OUTSIDE;
		if (!follow_links || walk_link(walk) < 0)
			return follow_links ? WALK_MISSING : WALK_UNSURE;
	}
}

/* Puts the walk where its target's path starts. False if it is over already. */
static bool walk_begin(struct way *walk, struct target *target)
{
	const struct view *view;
	uint32_t node;

	walk->target = target;
	/* The walk writes over the buffer, which may be where the path is. */
	walk->diverted = target->path == target->buffer;
	walk->rest =
	    walk->diverted ? memcpy(walk->spliced, target->path, strlen(target->path) + 1) : target->path;
	walk->links = 0;
	walk->start = NO_START;
	if (target->path[0] == '/') {
		const struct mount *mount = mount_named(&walk->rest);

		walk_from(walk, mount ? mount->point.text : "/");
		return true;
	}
	if (target->folder == AT_FDCWD) {
		enum cwd_kind kind = cwd_get(target->buffer);

		if (kind == CWD_LOST)
			return false;
		walk->diverted = kind == CWD_STAND_IN;
	} else if ((view = descriptor_find_folder(target->folder, &node)) &&
	           !(view_changes(view)->present && view_is_folder(view, node))) {
		enter(target, view, node);
		return !walk_inside(walk, 0);
	} else {
		walk->diverted = view;
		if (descriptor_read_link(PROC_LINK(target->folder), target->buffer) <= 0 ||
		    target->buffer[0] != '/')
			return false;
	}
	if (mount_holding(target->buffer))
		walk->start = target->folder;
	walk_from(walk, target->buffer);
	return true;
}

/* Of a walk that ended outside: gives libc a path that works from anywhere, if the caller's wouldn't. */
static void walk_finish(struct way *walk)
{
	struct target *target = walk->target;

	if (walk->diverted && walk->length + strlen(walk->rest) >= PATH_MAX) {
		enter(target, NULL, INDEX_NONE);
		target->error = ENAMETOOLONG;
	} else if (walk->diverted) {
		stpcpy(target->buffer + walk->length, walk->rest);
		target->path = target->buffer[0] ? target->buffer : "/";
	}
}

/* Identifies the first `length` bytes of the target's path for about a second; 0 if they can't be. */
static uint64_t dead_end_key(const struct target *target, size_t length)
{
	uint64_t base = target->path[0] == '/' ? UINT64_MAX : target->folder == AT_FDCWD ? cwd_serial() : 0;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	uint64_t moment = (uint64_t)links_serial << 32 | (uint32_t)now.tv_sec;
	return base ? index_key_of_file(target->path, length, base, moment).low : 0;
}

void target_forget_links(void)
{
	links_serial++;
}

/* `mentioned` is from mount_mention. Such a path may get there by a link, as when /home is one. */
OWN_FRAME static void find_by_walking(struct target *target, size_t mentioned, bool follow_links)
{
	KEEP_ERRNO;
	struct way walk;
	enum walk_end end = walk_begin(&walk, target) ? walk_on(&walk, follow_links) : WALK_FOUND;

	if (end == WALK_UNSURE && (mentioned || walk.diverted)) {
		uint64_t key = walk.diverted ? 0 : dead_end_key(target, mentioned);

		if ((!key || DEAD_END(key) != key) && walk_link(&walk) == 0)
			end = walk_on(&walk, true);
		if (!target->view && !walk.diverted)
			DEAD_END(key) = key;
	}
	if (end != WALK_FOUND)
		walk_finish(&walk);
}

/* A folder above a mount point that doesn't exist is served by its stand-in. */
static bool find_missing_ancestor(struct way *walk)
{
	struct target *target = walk->target;
	struct mount *mount = walk->length ? mount_beyond(target->buffer, walk->length) : NULL;

	/* Making the mount point's stand-in makes those above it. */
	if (!mount || mount_has_fuse(mount) || has_names(walk->rest) ||
	    skeleton_make(mount, memcpy(target->buffer, mount->point.text, mount->point.length + 1), 0) < 0)
		return false;
	target->buffer[mount->skeleton.length + walk->length] = '\0';
	target->path = target->buffer;
	return true;
}

/* True if the target may have changed. `key` is the dead end to note if the path's folder is one. */
OWN_FRAME static bool find_behind_links(struct target *target, uint64_t key)
{
	KEEP_ERRNO;
	struct way walk;

	if (!walk_begin(&walk, target))
		return target->inside;
	enum walk_end end = walk_on(&walk, true);
	if (end == WALK_FOUND || (end == WALK_OUTSIDE && find_missing_ancestor(&walk)))
		return true;
	walk_finish(&walk);
	if (!walk.diverted && !*walk.rest)
		DEAD_END(key) = key;
	return walk.diverted;
}

OWN_FRAME static bool parent_is_covered(const struct target *target)
{
	KEEP_ERRNO;
	char *parent = dirname(strndupa(target->path, PATH_MAX));
	struct stat real;

	return kernel_stat(target->folder, parent, &real, 0) == 0 && mount_covering(&real);
}

bool target_is_descriptor_link(const char *path)
{
	if (strncmp(path, "/dev/", 5) == 0)
		return strncmp(path + 5, "fd/", 3) == 0 || strncmp(path + 5, "std", 3) == 0;
	return strncmp(path, "/proc/", 6) == 0 && (strstr(path, "/fd/") || strstr(path, "/cwd"));
}

static void find_by_text(struct target *target)
{
	const char *path = target->path;
	size_t mentioned = mount_mention(path);
	bool by_descriptor =
	    path[0] == '/' && (path[1] == 'd' || path[1] == 'p') && target_is_descriptor_link(path);
	bool starts_outside =
	    path[0] == '/' ||
	    (target->folder == AT_FDCWD ? cwd_is_plain()
	                                : !descriptor_find_folder(target->folder, &(uint32_t){0}));

	if (mentioned || by_descriptor || !starts_outside)
		find_by_walking(target, mentioned, by_descriptor);
}

/* What an empty path stands for. */
static void find_itself(struct target *target)
{
	uint32_t node;
	const struct view *view = target->folder < 0 ? NULL : descriptor_find(target->folder, NULL, &node);

	target->path = ".";
	if (target->folder == AT_FDCWD || (view && view_changes(view)->present && view_is_folder(view, node)))
		find_by_walking(target, 0, false);
	else if (view)
		enter(target, view, node);
	target->path = target->given;
}

void target_locate(struct target *target, int folder, const char *path, int flags, bool keeps_entry,
                   bool creates)
{
	target->inside = target->changed = target->exposed = false;
	target->view = NULL;
	target->path = target->given = path;
	target->folder = folder;
	target->flags = flags;
	target->keeps_entry = keeps_entry;
	target->not_link = flags & AT_SYMLINK_NOFOLLOW;
	target->settled = !mounts.any_without_fuse || !path || !*path;
	if (mounts.count && path && *path)
		find_by_text(target);
	else if (mounts.count && flags & AT_EMPTY_PATH)
		find_itself(target);
	if (creates && mounts.any_covering && !target->inside && !target->settled &&
	    parent_is_covered(target))
		find_behind_links(target, 0);
}

void target_find_again(struct target *target)
{
	if (target->given && *target->given) {
		target_find_entry(target, target->folder, target->given, target->flags, false);
		if (!target->inside)
			find_behind_links(target, 0);
		return;
	}
	target_find_entry(target, AT_FDCWD, target->folder == AT_FDCWD ? "." : PROC_LINK(target->folder), 0,
	                  false);
	target->given = target->path = "";
}

int target_stat(const struct target *target, struct stat *out)
{
	if (target->error)
		return -target->error;
	if (target->changed)
		overlay_stat(&target->entry, out);
	else
		index_stat(&target->view->client.index, target->node, out);
	view_claim(target->view, out);
	return 0;
}

int target_name(struct target *target)
{
	return target->changed ? mount_path_join(target->buffer, target->view->mount->point,
	                                         overlay_relative(&target->entry))
	                       : view_path(target->view, target->node, target->buffer);
}

int target_kernel_path(struct target *target)
{
	struct stat info = {0};
	int status = target_stat(target, &info) ?: target_name(target);

	return status < 0 || mount_has_fuse(target->view->mount)
	           ? status
	           : skeleton_make(target->view->mount, target->buffer, info.st_ino);
}

static bool prefers_lstat(const struct target *target)
{
	return !target->settled && !target->not_link && expecting_misses;
}

int target_stat_outside(struct target *target, struct stat *out)
{
	if (prefers_lstat(target)) {
		int result =
		    kernel_stat(target->folder, target->path, out, target->flags | AT_SYMLINK_NOFOLLOW);

		if ((target->not_link = result < 0 || !S_ISLNK(out->st_mode)))
			return result;
		expecting_misses = false;
	}
	return kernel_stat(target->folder, target->path, out, target->flags);
}

bool target_is_missing(struct target *target)
{
	KEEP_ERRNO;

	if (!prefers_lstat(target))
		return false;
	bool missing = target_stat_outside(target, &(struct stat){0}) < 0 && errno == ENOENT;
	expecting_misses = missing && target->not_link;
	return missing;
}

bool target_reconsider(struct target *target)
{
	if (target->inside || errno != ENOENT || (target->settled && !target->exposed))
		return false;
	KEEP_ERRNO;
	if (target->exposed) {
		target_find(target, target->folder, target->given, target->flags);
		target->exposed = false;
		return true;
	}
	const char *slash = strrchr(target->path, '/'), *name = slash ? slash + 1 : target->path;
	uint64_t key = dead_end_key(target, (size_t)(name - target->path));
	bool may_lead_in = !key || DEAD_END(key) != key;

	target->settled = true;
	mount_for_each (mount)
		may_lead_in |= !!strstr(mount->point.text, name);
	if (!may_lead_in && !target->not_link) {
		may_lead_in = kernel_readlink(target->folder, target->path, &(char){0}, 1) >= 0;
		expecting_misses = !may_lead_in;
	}
	return may_lead_in && find_behind_links(target, key);
}

bool target_uncover(struct target *target, const struct stat *real)
{
	struct mount *mount = mount_covering(real);

	if (mount) {
		target->path = mount->point.text;
		find_by_walking(target, 0, false);
	}
	return mount;
}

void target_settle(struct target *target)
{
	KEEP_ERRNO;
	struct stat real;

	if (target->inside || target->settled)
		return;
	if (kernel_stat(target->folder, target->path, &real, target->flags) == 0)
		target_uncover(target, &real);
	else
		target_reconsider(target);
}
