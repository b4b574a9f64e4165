/* Changing the dataset. The order of the steps in each function is what makes a kill harmless. */
#include <stdio.h>

#include "client/overlay-internal.h"

/* As index_stat shows them, whatever the umask of whoever makes the copy. */
#define FOLDER_MODE 0755
#define FILE_MODE 0644

static int unless_there(int status)
{
	return status == -EEXIST ? 0 : status;
}

static int make_folder(const char *path)
{
	int status = OVERLAY_CALL(mkdirat, AT_FDCWD, path, FOLDER_MODE);

	if (status == 0)
		syscall(SYS_fchmodat, AT_FDCWD, path, FOLDER_MODE);
	return status;
}

/* For one of the source's folders. */
static int make_holder(const char *path)
{
	int status = make_folder(path);
	int fd = status < 0 ? -1 : OVERLAY_CALL(openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);

	if (fd >= 0) {
		syscall(SYS_mkdirat, fd, CHANGES_HIDDEN, FOLDER_MODE);
		syscall(SYS_close, fd);
	}
	return unless_there(status);
}

static int make_parents(const struct overlay_entry *entry)
{
	int status = 0;

	for (char *slash = entry->path + entry->root_length; status == 0 && slash && *slash;
	     slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		status = make_holder(entry->path);
		*slash = '/';
	}
	return status;
}

int overlay_prepare(struct overlay_entry *entry)
{
	const char *name = strrchr(entry->path, '/') + 1;

	if (overlay_is_reserved(name, strlen(name)))
		return -EPERM;
	int status = entry->parent_own ? 0 : make_parents(entry);
	entry->parent_own = status == 0;
	return status;
}

void overlay_version(const struct index *index, uint32_t node, char text[OVERLAY_VERSION_SIZE])
{
	const struct index_node *record = &index->nodes[node];

	if (record->kind == INDEX_FILE)
		snprintf(text, OVERLAY_VERSION_SIZE, "%ju,%jd,%jx", (uintmax_t)record->size,
		         (intmax_t)record->mtime, (uintmax_t)record->version);
	else
		snprintf(text, OVERLAY_VERSION_SIZE, "%s", record->kind == INDEX_FOLDER ? "folder" : "link");
}

/* Hides what the source has under this name, if anything. -EEXIST if it was hidden already. */
static int mark(struct overlay_entry *entry, bool copied)
{
	char version[OVERLAY_VERSION_SIZE + sizeof(CHANGES_UNCOPIED)];
	int status = entry->covered == INDEX_NONE ? 0 : overlay_prepare(entry);

	if (entry->covered == INDEX_NONE || status < 0)
		return status;
	overlay_version(entry->overlay.index, entry->covered, version);
	if (!copied && entry->overlay.index->nodes[entry->covered].kind == INDEX_FILE)
		stpcpy(version + strlen(version), CHANGES_UNCOPIED);
	const char *marker = overlay_enter_marker(entry);
	status = OVERLAY_CALL(symlinkat, version, AT_FDCWD, marker);
	if (status == -ENOENT) {
		char *slash = strrchr(entry->path, '/');

		*slash = '\0';
		status = unless_there(make_folder(marker));
		*slash = '/';
		if (status == 0)
			status = OVERLAY_CALL(symlinkat, version, AT_FDCWD, marker);
	}
	overlay_leave_marker(entry);
	return status;
}

/* What has taken a name hides the source's by itself. The marker only records which version that was, so a
 * disk with no space for it is no failure. */
static int note_version(struct overlay_entry *entry, int status)
{
	if (status >= 0)
		mark(entry, true);
	return status;
}

int overlay_own(struct overlay_entry *entry)
{
	if (entry->own || !entry->type)
		return entry->own ? 0 : -ENOENT;
	if (entry->type == S_IFREG)
		return OVERLAY_NEEDS_COPY;
	int status = overlay_prepare(entry);
	if (status < 0 || entry->type == S_IFDIR)
		return status < 0 ? status : make_holder(entry->path);
	return note_version(
	    entry, unless_there(OVERLAY_CALL(symlinkat, INDEX_BROKEN_TARGET, AT_FDCWD, entry->path)));
}

int overlay_open(struct overlay_entry *entry, int flags, mode_t mode)
{
	if (!entry->type && !(flags & O_CREAT))
		return -ENOENT;
	if (entry->type && flags & O_CREAT && flags & O_EXCL)
		return -EEXIST;
	bool replaces = entry->type && !entry->own;
	if (replaces && entry->type != S_IFREG)
		return entry->type == S_IFDIR ? -EISDIR : -ELOOP;
	if (replaces && !(flags & O_TRUNC))
		return OVERLAY_NEEDS_COPY;
	int status = entry->own ? 0 : overlay_prepare(entry);
	if (status < 0)
		return status;
	flags |= replaces ? O_CREAT | O_NOFOLLOW : O_NOFOLLOW;
	int fd = OVERLAY_CALL(openat, AT_FDCWD, entry->path, flags, replaces ? FILE_MODE : mode);
	if (replaces && fd >= 0)
		syscall(SYS_fchmod, fd, FILE_MODE);
	return replaces ? note_version(entry, fd) : fd;
}

/* NFS has no RENAME_NOREPLACE. A link does the same for a file. */
static int move(const char *from, const char *to, unsigned flags)
{
	int status = OVERLAY_CALL(renameat2, AT_FDCWD, from, AT_FDCWD, to, flags);

	if (status != -EINVAL || !flags)
		return status;
	status = OVERLAY_CALL(linkat, AT_FDCWD, from, AT_FDCWD, to, 0);
	return status < 0 ? status : OVERLAY_CALL(unlinkat, AT_FDCWD, from, 0);
}

int overlay_install(struct overlay_entry *entry, const char *copy)
{
	int status = overlay_prepare(entry);

	return status < 0 ? status : note_version(entry, move(copy, entry->path, RENAME_NOREPLACE));
}

int overlay_unlink(struct overlay_entry *entry)
{
	if (!entry->type || entry->type == S_IFDIR)
		return entry->type ? -EISDIR : -ENOENT;
	int status = mark(entry, false);
	if (!entry->own)
		return status == -EEXIST ? -ENOENT : status;
	return unless_there(status) < 0 ? status : OVERLAY_CALL(unlinkat, AT_FDCWD, entry->path, 0);
}

static int check_empty(const struct overlay_entry *folder)
{
	struct overlay_listing listing;
	int status = overlay_list(folder, &listing);

	if (status == 0 && overlay_seek(&listing, 2) < listing.count)
		status = -ENOTEMPTY;
	overlay_listing_free(&listing);
	return status;
}

static int remove_marker(void *context UNUSED, int folder, const struct overlay_dirent *record)
{
	return OVERLAY_CALL(unlinkat, folder, record->name, 0);
}

int overlay_rmdir(struct overlay_entry *entry)
{
	int status = entry->length == entry->root_length ? -EBUSY : check_empty(entry);

	if (status == 0)
		status = unless_there(mark(entry, false));
	if (status < 0 || !entry->own)
		return status;
	status = OVERLAY_CALL(unlinkat, AT_FDCWD, entry->path, AT_REMOVEDIR);
	if (status != -ENOTEMPTY)
		return status;
	/* Once it has no origin, its markers hide nothing. */
	status = OVERLAY_CALL(unlinkat, AT_FDCWD, overlay_enter_child(entry, CHANGES_ORIGIN), 0);
	overlay_enter_child(entry, CHANGES_HIDDEN);
	if (status == 0 || status == -ENOENT)
		status = overlay_each_name(entry->path, remove_marker, NULL);
	if (status == 0)
		syscall(SYS_unlinkat, AT_FDCWD, entry->path, AT_REMOVEDIR);
	overlay_leave_child(entry);
	return status < 0 ? status : OVERLAY_CALL(unlinkat, AT_FDCWD, entry->path, AT_REMOVEDIR);
}

static bool is_above(const struct overlay_entry *folder, const struct overlay_entry *entry)
{
	return strncmp(folder->path, entry->path, folder->length) == 0 && entry->path[folder->length] == '/';
}

__attribute__((noinline)) static int write_origin(const struct overlay_entry *folder)
{
	char text[INDEX_PATH_SIZE];

	index_path(folder->overlay.index, folder->node, text);
	int status = OVERLAY_CALL(symlinkat, text, AT_FDCWD, overlay_enter_child(folder, CHANGES_ORIGIN));
	overlay_leave_child(folder);
	return unless_there(status);
}

/* Nothing in it is copied: the folder takes its origin along. */
static int rename_folder(struct overlay_entry *from, struct overlay_entry *to)
{
	int status = to->type ? check_empty(to) : 0;

	if (status == 0)
		status = overlay_prepare(to);
	if (status == 0)
		status = overlay_own(from);
	if (status == 0 && from->node != INDEX_NONE)
		status = write_origin(from);
	if (status == 0)
		status = unless_there(mark(from, false));
	if (status == 0 && to->type)
		status = overlay_rmdir(to);
	return status < 0 ? status : move(from->path, to->path, 0);
}

static int rename_file(struct overlay_entry *from, struct overlay_entry *to, unsigned flags)
{
	int status = to->type == S_IFDIR ? -EISDIR : overlay_prepare(to);

	if (status == 0)
		status = overlay_own(from);
	if (status == 0)
		status = unless_there(mark(from, false));
	if (status == 0 && (status = move(from->path, to->path, flags)) == 0)
		mark(to, false);
	return status;
}

int overlay_rename(struct overlay_entry *from, struct overlay_entry *to, unsigned flags)
{
	if (flags & ~(unsigned)RENAME_NOREPLACE)
		return -EINVAL;
	if (!from->type)
		return -ENOENT;
	if (flags && to->type)
		return -EEXIST;
	if (from->length == from->root_length || to->length == to->root_length)
		return -EBUSY;
	if (strcmp(from->path, to->path) == 0)
		return 0;
	if (is_above(from, to))
		return -EINVAL;
	if (is_above(to, from))
		return -ENOTEMPTY;
	return from->type == S_IFDIR ? rename_folder(from, to) : rename_file(from, to, flags);
}

static int sync_folder(const char *path)
{
	int fd = OVERLAY_CALL(openat, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	int status = OVERLAY_CALL(fsync, fd);
	syscall(SYS_close, fd);
	return status;
}

int overlay_sync(struct overlay_entry *folder)
{
	if (!folder->own)
		return 0;
	int status = sync_folder(overlay_enter_child(folder, CHANGES_HIDDEN));
	overlay_leave_child(folder);
	return status < 0 ? status : sync_folder(folder->path);
}
