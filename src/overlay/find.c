/* What a path leads to. */
#include "overlay/internal.h"

#define MAX_LENGTH (PATH_MAX - sizeof(CHANGES_HIDDEN) - 2) /* leaves room for a reserved name */

bool overlay_is_reserved(const char *name, size_t length)
{
	static const char *const reserved[] = {CHANGES_HIDDEN, CHANGES_ORIGIN, CHANGES_BESIDE, CHANGES_KEEP};

	for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
		if (length == strlen(reserved[i]) && memcmp(name, reserved[i], length) == 0)
			return true;
	return false;
}

/* lstat. An NFS client believes what it last heard for up to a minute, unless told to ask. Asking about a
 * folder also makes it doubt the names that it remembers in there, or remembers as missing. */
static int look(const struct overlay_entry *entry, const char *path, struct stat *out)
{
	int how = AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, status = 0;

	if (entry->overlay.state->remote)
		status = OVERLAY_CALL(statx, AT_FDCWD, path, how, STATX_BASIC_STATS, &(struct statx){0});
	if (status == 0)
		status = OVERLAY_CALL(newfstatat, AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW);
	return status == -ESTALE ? -ENOENT : status;
}

static int look_for_own(struct overlay_entry *entry)
{
	int status = look(entry, entry->path, &entry->real);

	entry->own = status == 0;
	return status == -ENOENT ? 0 : status;
}

/* 1 if the entry has a marker, 0 if not, or -errno. */
static int is_hidden(const struct overlay_entry *entry)
{
	char *marker = OVERLAY_ASIDE(entry, CHANGES_HIDDEN);
	struct stat unused;
	int status = entry->overlay.state->remote ? look(entry, OVERLAY_FOLDER_OF(marker), &unused) : 0;

	if (status == 0)
		status = look(entry, marker, &unused);
	return status == 0 ? 1 : status == -ENOENT ? 0 : status;
}

/* 1 if the folder was renamed, and then sets its node; 0 if not; or -errno. Its buffer stays out of the
 * caller's frame, for threads with small stacks. */
__attribute__((noinline)) static int read_origin(struct overlay_entry *folder)
{
	char text[INDEX_PATH_SIZE + 1];
	int length = OVERLAY_CALL(readlinkat, AT_FDCWD, OVERLAY_INSIDE(folder, CHANGES_ORIGIN), text,
	                          sizeof(text) - 1);

	/* A folder that can't be searched can still be seen, and have its mode put right. */
	if (length < 0)
		return length == -ENOENT || length == -EACCES ? 0 : length;
	text[length] = '\0';
	folder->moved = folder->renamed = true;
	folder->node = index_find(folder->overlay.index, INDEX_ROOT, text);
	return 1;
}

static int look_at_changes(struct overlay_entry *entry)
{
	int status = look_for_own(entry);

	if (status < 0 || (entry->own && !S_ISDIR(entry->real.st_mode)))
		return status;
	if (entry->own && (status = read_origin(entry)) != 0)
		return status;
	if (entry->covered == INDEX_NONE || (status = is_hidden(entry)) <= 0)
		return status;
	entry->node = INDEX_NONE;
	/* A copy gets its marker just after it appears, which may have been since we looked. */
	return entry->own ? 0 : look_for_own(entry);
}

int overlay_step(struct overlay_entry *entry, const char *name, size_t length)
{
	const struct index *index = entry->overlay.index;

	if (entry->type != S_IFDIR)
		return entry->type ? -ENOTDIR : -ENOENT;
	if (length > INDEX_MAX_NAME || entry->length + 1 + length > MAX_LENGTH)
		return -ENAMETOOLONG;
	char *last = memmove(entry->path + entry->length + 1, name, length);
	last[-1] = '/';
	last[length] = '\0';
	entry->length += 1 + length;
	entry->parent = entry->node;
	entry->covered =
	    entry->node == INDEX_NONE ? INDEX_NONE : index_child(index, entry->node, last, length);
	entry->node = entry->covered;
	entry->parent_own = entry->own;
	entry->own = entry->renamed = false;

	int status = entry->parent_own && !overlay_is_reserved(last, length) ? look_at_changes(entry) : 0;
	entry->type = entry->own ? entry->real.st_mode & S_IFMT : walk_type(index, entry->node);
	if (entry->own && (entry->type != S_IFDIR || walk_type(index, entry->node) != S_IFDIR))
		entry->node = INDEX_NONE;
	return status < 0 ? status : 0;
}

int overlay_find(struct overlay_entry *entry, struct overlay overlay, char path[PATH_MAX],
                 const char *relative)
{
	char copy[PATH_MAX];

	relative = memcpy(copy, relative, strlen(relative) + 1);
	size_t root = (size_t)(stpcpy(stpcpy(path, overlay.state->folder), "/" CHANGES_FILES) - path);
	*entry = (struct overlay_entry){
	    overlay, path, root, root, S_IFDIR, INDEX_ROOT, .covered = INDEX_NONE, .parent = INDEX_NONE};
	int status = look_for_own(entry);
	while (status == 0 && *(relative += strspn(relative, "/"))) {
		size_t length = strcspn(relative, "/");

		status = overlay_step(entry, relative, length);
		relative += length;
	}
	return status;
}

int overlay_reload(struct overlay_entry *entry)
{
	return overlay_find(entry, entry->overlay, entry->path, overlay_relative(entry));
}

int overlay_up(struct overlay_entry *entry)
{
	if (entry->length > entry->root_length)
		*strrchr(entry->path, '/') = '\0';
	return overlay_reload(entry);
}

void overlay_stat(const struct overlay_entry *entry, struct stat *out)
{
	if (!entry->own) {
		index_stat(entry->overlay.index, entry->node, out);
		return;
	}
	*out = entry->real;
	out->st_ino = entry->node == INDEX_NONE ? out->st_ino | OVERLAY_OWN_INODE : (ino_t)entry->node + 1;
	if (entry->type == S_IFDIR)
		out->st_nlink = 1; /* which tells find and others that subfolders aren't counted */
}

bool overlay_read_marker(const char *path, char text[OVERLAY_MARKER_SIZE])
{
	int length = OVERLAY_CALL(readlinkat, AT_FDCWD, path, text, OVERLAY_MARKER_SIZE - 1);

	text[length < 0 ? 0 : length] = '\0';
	return length >= 0;
}

bool overlay_is_copy(const struct overlay_entry *entry)
{
	char text[OVERLAY_MARKER_SIZE];

	if (!entry->own || entry->type != S_IFREG || entry->covered == INDEX_NONE ||
	    entry->overlay.index->nodes[entry->covered].kind != INDEX_FILE)
		return false;
	overlay_read_marker(OVERLAY_ASIDE(entry, CHANGES_HIDDEN), text);
	return !strstr(text, CHANGES_UNCOPIED);
}
