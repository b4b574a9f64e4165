/* Changing the dataset. The order of the steps in each function is what makes a kill harmless. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/digits.h"
#include "overlay/internal.h"

#define NOT_MOVED "."
#define FOLDER_MODE 0755 /* as index_stat shows it, whatever the umask of whoever makes the folder */

/* For what is to be done to a file that the source has: no copy of it comes or goes to the end of the scope,
 * and the entry is up to date. Declares `status`. */
#define STEADY(entry, type)                                                                                  \
	const bool of_source = covers_file(entry);                                                           \
	OVERLAY_GUARD((entry)->overlay.state, of_source ? (type) : F_UNLCK);                                 \
	int status = of_source ? overlay_reload(entry) : 0

static bool covers_file(const struct overlay_entry *entry)
{
	return entry->covered != INDEX_NONE && entry->overlay.index->nodes[entry->covered].kind == INDEX_FILE;
}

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

/* The link keeps a cleaner of empty folders away. */
static void make_markers_folder(const char *holder)
{
	int fd = OVERLAY_CALL(openat, AT_FDCWD, holder, O_PATH | O_CLOEXEC);

	syscall(SYS_mkdirat, fd, CHANGES_HIDDEN, FOLDER_MODE);
	syscall(SYS_symlinkat, ".", fd, CHANGES_HIDDEN "/" CHANGES_KEEP);
	syscall(SYS_close, fd);
}

/* For one of the source's folders. */
static int make_holder(const char *path)
{
	int status = make_folder(path);

	if (status == 0)
		make_markers_folder(path);
	return unless_there(status);
}

static int make_parents(struct overlay_entry *entry)
{
	int status = 0;

	for (char *slash = entry->path + entry->root_length; !entry->parent_own && status == 0 && slash;
	     slash = strchr(slash + 1, '/')) {
		char cut = *slash;

		*slash = '\0';
		status = make_holder(entry->path);
		if (!(*slash = cut))
			break;
	}
	entry->parent_own = status == 0;
	return status;
}

void overlay_version(const struct index *index, uint32_t node, char text[OVERLAY_VERSION_SIZE])
{
	const struct index_node *record = &index->nodes[node];
	struct stat shown; /* whose time changes with an archive that gives its members a fixed one */

	index_stat(index, node, &shown);
	if (record->kind == INDEX_FILE)
		snprintf(text, OVERLAY_VERSION_SIZE, "%ju,%jd,%jx", (uintmax_t)record->size,
		         (intmax_t)shown.st_mtim.tv_sec * 1000000000 + shown.st_mtim.tv_nsec,
		         (uintmax_t)record->version);
	else
		snprintf(text, OVERLAY_VERSION_SIZE, "%s", record->kind == INDEX_FOLDER ? "folder" : "link");
}

static int add_link(const char *path, const char *text)
{
	int status = OVERLAY_CALL(symlinkat, text, AT_FDCWD, path);

	return status != -ENOENT || (status = unless_there(make_folder(OVERLAY_FOLDER_OF(path)))) < 0
	           ? status
	           : OVERLAY_CALL(symlinkat, text, AT_FDCWD, path);
}

/* Returns the end of the path. */
static char *work_path(const struct changes_state *state, const char *kind, uint64_t number, char *path)
{
	return digits_hex64(stpcpy(stpcpy(stpcpy(path, state->folder), "/" CHANGES_WORK "/"), kind), number);
}

int overlay_set_link(const struct changes_state *state, const char *path, const char *text)
{
	char temporary[OVERLAY_WORK_PATH];
	struct timespec now;
	int status = add_link(path, text);

	if (status != -EEXIST)
		return status;
	clock_gettime(CLOCK_REALTIME, &now);
	work_path(state, "link.", (uint64_t)syscall(SYS_gettid) << 32 | (uint64_t)now.tv_nsec, temporary);
	status = add_link(temporary, text);
	return status < 0 ? status : OVERLAY_CALL(renameat2, AT_FDCWD, temporary, AT_FDCWD, path, 0);
}

uint32_t overlay_base(const struct index *index, uint32_t folder, const char *name)
{
	for (size_t length = strlen(name); folder != INDEX_NONE && length-- > 1;) {
		uint32_t node =
		    strchr(".-_~", name[length]) ? index_child(index, folder, name, length) : INDEX_NONE;

		if (node != INDEX_NONE && index->nodes[node].kind == INDEX_FILE)
			return node;
	}
	return INDEX_NONE;
}

void overlay_base_version(const struct index *index, uint32_t base, char text[OVERLAY_MARKER_SIZE])
{
	overlay_version(index, base, stpcpy(digits_decimal(text, index->nodes[base].name_length), ":"));
}

int overlay_prepare(struct overlay_entry *entry)
{
	const char *name = strrchr(entry->path, '/') + 1;
	char text[OVERLAY_MARKER_SIZE];

	if (overlay_is_reserved(name, strlen(name)))
		return -EPERM;
	uint32_t base = overlay_base(entry->overlay.index, entry->parent, name);
	int status = make_parents(entry);
	if (status == 0 && base != INDEX_NONE) {
		overlay_base_version(entry->overlay.index, base, text);
		overlay_set_link(entry->overlay.state, OVERLAY_ASIDE(entry, CHANGES_BESIDE), text);
	}
	return status;
}

/* Hides what the source has under this name, if anything, and has `suffix` follow the version of a file.
 * -EEXIST if it was hidden already; then the version stays, and so does CHANGES_UNCOPIED. */
static int mark(struct overlay_entry *entry, const char *suffix)
{
	char text[OVERLAY_MARKER_SIZE];
	int status = entry->covered == INDEX_NONE ? 0 : make_parents(entry);

	if (entry->covered == INDEX_NONE || status < 0)
		return status;
	overlay_version(entry->overlay.index, entry->covered, text);
	stpcpy(text + strlen(text), covers_file(entry) ? suffix : "");
	char *marker = OVERLAY_ASIDE(entry, CHANGES_HIDDEN);
	status = add_link(marker, text);
	if (status == -EEXIST && covers_file(entry) && overlay_read_marker(marker, text)) {
		char *old = strchrnul(text, ';');

		if (strcmp(old, suffix) != 0 && strcmp(old, CHANGES_UNCOPIED) != 0 && stpcpy(old, suffix))
			overlay_set_link(entry->overlay.state, marker, text);
	}
	return status;
}

/* What has taken a name hides the source's by itself. The marker only records which version that was, so a
 * disk with no space for it is no failure. */
static int note_version(struct overlay_entry *entry, const char *suffix, int status)
{
	if (status >= 0)
		mark(entry, suffix);
	return status;
}

static int own(struct overlay_entry *entry)
{
	int status = 0;

	if (!entry->type || entry->type == S_IFREG)
		return !entry->type ? -ENOENT : entry->own ? note_version(entry, "", 0) : OVERLAY_NEEDS_COPY;
	if (entry->own || (status = make_parents(entry)) < 0)
		return status;
	if (entry->type == S_IFDIR)
		return make_holder(entry->path);
	return note_version(
	    entry, "", unless_there(OVERLAY_CALL(symlinkat, INDEX_BROKEN_TARGET, AT_FDCWD, entry->path)));
}

int overlay_own(struct overlay_entry *entry)
{
	STEADY(entry, F_RDLCK);

	status = status < 0 ? status : own(entry);
	if (status == 0 && entry->type == S_IFDIR && entry->node != INDEX_NONE)
		syscall(SYS_symlinkat, ".", AT_FDCWD, OVERLAY_INSIDE(entry, CHANGES_KEEP));
	return status;
}

int overlay_open(struct overlay_entry *entry, int flags, mode_t mode)
{
	/* Opening a pipe waits, which the guard's holder must not. */
	STEADY(entry, entry->own && entry->type != S_IFREG ? F_UNLCK : F_RDLCK);

	if (status == 0 && !entry->type)
		status = flags & O_CREAT ? overlay_prepare(entry) : -ENOENT;
	else if (status == 0 && flags & O_CREAT && flags & O_EXCL)
		status = -EEXIST;
	else if (status == 0 && !entry->own)
		status = entry->type == S_IFREG   ? OVERLAY_NEEDS_COPY
		         : entry->type == S_IFDIR ? -EISDIR
		                                  : -ELOOP;
	return status < 0 ? status : OVERLAY_CALL(openat, AT_FDCWD, entry->path, flags | O_NOFOLLOW, mode);
}

/* NFS has no RENAME_NOREPLACE, and to gVisor's a name that has been removed still exists. A link does the
 * same for a file. */
static int move(const char *from, const char *to, unsigned flags)
{
	int status = OVERLAY_CALL(renameat2, AT_FDCWD, from, AT_FDCWD, to, flags);

	if ((status != -EINVAL && status != -EEXIST) || !flags)
		return status;
	status = OVERLAY_CALL(linkat, AT_FDCWD, from, AT_FDCWD, to, 0);
	return status < 0 ? status : OVERLAY_CALL(unlinkat, AT_FDCWD, from, 0);
}

uint64_t overlay_identity(int folder, const char *path, int flags)
{
	struct statx info = {0};

	syscall(SYS_statx, folder, path, flags, STATX_INO | STATX_BTIME, &info);
	return info.stx_ino ^ (uint64_t)info.stx_btime.tv_nsec << 32;
}

/* A link in work/ tells those who have yet to follow where a source file's copy is: NOT_MOVED, or its
 * identity and its path. */
static char *trail_of(struct overlay overlay, uint32_t node, char path[OVERLAY_WORK_PATH])
{
	work_path(overlay.state, "trail.", overlay_subject(overlay, node), path);
	return path;
}

/* Before a file loses its name. If it is removed, the trail leads to nothing. */
__attribute__((noinline)) static void leave_trail(const struct overlay_entry *entry, const char *new_path)
{
	char trail[OVERLAY_WORK_PATH], text[PATH_MAX];

	if (!overlay_is_copy(entry))
		return;
	stpcpy(digits_hex64(text, overlay_identity(AT_FDCWD, entry->path, AT_SYMLINK_NOFOLLOW)), new_path);
	overlay_set_link(entry->overlay.state, trail_of(entry->overlay, entry->covered, trail), text);
}

int overlay_find_copy(struct overlay_entry *entry, struct overlay overlay, char path[PATH_MAX], uint32_t node)
{
	char trail[OVERLAY_WORK_PATH], *rest;
	int length = OVERLAY_CALL(readlinkat, AT_FDCWD, trail_of(overlay, node, trail), path, PATH_MAX - 1);

	/* An NFS client may remember the trail as missing. */
	if (length < 0 && !overlay.state->remote)
		return -ENOENT;
	if (length < (int)sizeof(NOT_MOVED))
		return overlay_find_node(entry, overlay, path, node) == 0 && entry->own ? 0 : -ENOENT;
	path[length] = '\0';
	uint64_t identity = strtoull(path, &rest, 16);
	return overlay_find(entry, overlay, path, rest) == 0 &&
	               overlay_identity(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW) == identity
	           ? 0
	           : -ESTALE;
}

void overlay_ready_path(struct overlay overlay, uint32_t node, uint64_t size, char path[OVERLAY_WORK_PATH])
{
	digits_hex64(
	    stpcpy(work_path(overlay.state, overlay.state->id, overlay_subject(overlay, node), path), "."),
	    size);
}

static int make_empty(const struct overlay_entry *entry)
{
	struct stat source;
	int fd = OVERLAY_CALL(openat, AT_FDCWD, entry->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	index_stat(entry->overlay.index, entry->node, &source);
	syscall(SYS_fchmod, fd, source.st_mode & ALLPERMS);
	return fd < 0 ? fd : OVERLAY_CALL(close, fd);
}

int overlay_install(struct overlay_entry *entry, uint64_t limit, const struct overlay_guard *guard)
{
	struct overlay overlay = entry->overlay;
	uint32_t node = entry->node;
	uint64_t whole = overlay.index->nodes[node].size, number = 0;
	char ready[OVERLAY_WORK_PATH], link[OVERLAY_WORK_PATH], suffix[OVERLAY_MARKER_SIZE] = "";

	if (overlay_reload(entry) < 0 || entry->node != node)
		return -EEXIST;
	overlay_ready_path(overlay, node, min_u64(limit, whole), ready);
	bool is_ready = !limit || OVERLAY_CALL(faccessat, AT_FDCWD, ready, F_OK) == 0;
	if (!is_ready && !overlay_is_large(overlay.index, node))
		return OVERLAY_NEEDS_COPY;
	/* Whoever pins the file after our look sees this number change, and so waits for the guard. */
	syscall(SYS_pread64, guard->fd, &number, sizeof(number), 0L);
	syscall(SYS_pwrite64, guard->fd, &(uint64_t){number + 1}, sizeof(number), 0L);
	int status = overlay_check_pins(overlay, node, guard);
	if (status < 0 || !is_ready)
		return status < 0 ? status : OVERLAY_NEEDS_COPY;
	stpcpy(stpcpy(link, ready), OVERLAY_FINGERPRINT);
	if (limit && overlay_read_marker(link, suffix))
		syscall(SYS_unlinkat, AT_FDCWD, link, 0);
	if ((status = unless_there(add_link(trail_of(overlay, node, link), NOT_MOVED))) == 0 &&
	    (status = make_parents(entry)) == 0)
		status = limit ? move(ready, entry->path, RENAME_NOREPLACE) : make_empty(entry);
	return note_version(entry, suffix, status) < 0 ? status : overlay_reload(entry);
}

int overlay_unlink(struct overlay_entry *entry)
{
	STEADY(entry, F_RDLCK);

	if (status < 0 || !entry->type || entry->type == S_IFDIR)
		return status < 0 ? status : entry->type ? -EISDIR : -ENOENT;
	leave_trail(entry, "");
	status = mark(entry, CHANGES_UNCOPIED);
	/* The kernel doesn't count a marker as a change to the name's folder. */
	if (!entry->own && status == 0)
		syscall(SYS_utimensat, AT_FDCWD, OVERLAY_FOLDER_OF(entry->path), NULL, 0);
	if (!entry->own)
		return status == -EEXIST ? -ENOENT : status;
	return unless_there(status) < 0 ? status : OVERLAY_CALL(unlinkat, AT_FDCWD, entry->path, 0);
}

static int check_empty(const struct overlay_entry *folder)
{
	struct overlay_listing listing;
	int status = overlay_list(folder, &listing);
	size_t count = listing.count;

	overlay_listing_free(&listing);
	return count > WALK_DOTS ? -ENOTEMPTY : status;
}

/* With a `context`, only what has a reserved name. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than a path can be long */
static int remove_records(void *context, int folder, const struct proc_name *record)
{
	if (context && !overlay_is_reserved(record->name, strlen(record->name)))
		return 0;
	if (OVERLAY_CALL(unlinkat, folder, record->name, 0) == 0)
		return 0;
	proc_each_name(folder, record->name, remove_records, NULL);
	return OVERLAY_CALL(unlinkat, folder, record->name, AT_REMOVEDIR);
}

int overlay_remove_holder(const char *path)
{
	int status = OVERLAY_CALL(unlinkat, AT_FDCWD, path, AT_REMOVEDIR);

	if (status == -ENOTEMPTY && (status = proc_each_name(AT_FDCWD, path, remove_records, &status)) == 0)
		status = OVERLAY_CALL(unlinkat, AT_FDCWD, path, AT_REMOVEDIR);
	return status;
}

/* Its markers become its own marker, and go on saying what it held. */
static int hide_folder(struct overlay_entry *folder)
{
	char *marker = OVERLAY_ASIDE(folder, CHANGES_HIDDEN);
	int status = own(folder);

	if (status < 0)
		return status;
	make_markers_folder(folder->path);
	make_folder(OVERLAY_FOLDER_OF(marker));
	return move(OVERLAY_INSIDE(folder, CHANGES_HIDDEN), marker, 0);
}

int overlay_rmdir(struct overlay_entry *entry)
{
	int status = entry->length == entry->root_length ? -EBUSY : check_empty(entry);
	bool has_origin = entry->node != INDEX_NONE && !entry->renamed;

	if (status == 0)
		status = has_origin ? hide_folder(entry) : unless_there(mark(entry, CHANGES_UNCOPIED));
	/* Once it has no origin, its markers hide nothing. */
	if (status == 0 && entry->renamed)
		status = OVERLAY_CALL(unlinkat, AT_FDCWD, OVERLAY_INSIDE(entry, CHANGES_ORIGIN), 0);
	return status < 0 ? status : overlay_remove_holder(entry->path);
}

static bool is_above(const struct overlay_entry *folder, const struct overlay_entry *entry)
{
	return strncmp(folder->path, entry->path, folder->length) == 0 && entry->path[folder->length] == '/';
}

__attribute__((noinline)) static int write_origin(const struct overlay_entry *folder)
{
	char text[INDEX_PATH_SIZE];

	index_path(folder->overlay.index, folder->node, text);
	int status = OVERLAY_CALL(symlinkat, text, AT_FDCWD, OVERLAY_INSIDE(folder, CHANGES_ORIGIN));
	return unless_there(status);
}

/* Nothing in it is copied: the folder takes its origin along. */
static int rename_folder(struct overlay_entry *from, struct overlay_entry *to)
{
	int status = !to->type ? overlay_prepare(to) : check_empty(to);

	if (status == 0)
		status = own(from);
	if (status == 0 && from->node != INDEX_NONE)
		status = write_origin(from);
	if (status == 0)
		status = unless_there(mark(from, CHANGES_UNCOPIED));
	if (status == 0 && to->type)
		status = overlay_rmdir(to);
	return status < 0 ? status : move(from->path, to->path, 0);
}

static int rename_file(struct overlay_entry *from, struct overlay_entry *to, unsigned flags)
{
	OVERLAY_GUARD(from->overlay.state, covers_file(from) || covers_file(to) ? F_RDLCK : F_UNLCK);
	int status = guard.fd < 0 ? 0 : overlay_reload(from);

	if (status == 0 && guard.fd >= 0)
		status = overlay_reload(to);
	if (status == 0)
		status = to->type == S_IFDIR ? -EISDIR : own(from);
	/* The kernel does nothing to two names of one file. */
	if (status < 0 || (from->own && to->own && from->real.st_ino == to->real.st_ino))
		return status;
	if ((status = overlay_prepare(to)) < 0)
		return status;
	leave_trail(to, "");
	leave_trail(from, overlay_relative(to));
	status = unless_there(mark(from, CHANGES_UNCOPIED));
	return note_version(to, CHANGES_UNCOPIED, status < 0 ? status : move(from->path, to->path, flags));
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
	int status = sync_folder(OVERLAY_INSIDE(folder, CHANGES_HIDDEN));
	return status < 0 ? status : sync_folder(folder->path);
}
