#include "daemon/place.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"

#define MAX_LOG_SIZE (10 * MIB)

/* Like realpath, but the last components needn't exist. Changes `path`. */
static int resolve(char *path, char resolved[PATH_MAX])
{
	size_t length = strlen(path);

	while (length > 1 && path[length - 1] == '/')
		path[--length] = '\0';
	if (realpath(path, resolved))
		return 0;

	char *slash = strrchr(path, '/'), here[] = ".", root[] = "/";
	const char *name = slash ? slash + 1 : path;
	if (errno == ENAMETOOLONG || !*name || strcmp(name, "..") == 0 || strcmp(path, ".") == 0)
		return -errno;
	if (slash)
		*slash = '\0';
	int status = resolve(!slash ? here : slash == path ? root : path, resolved);
	if (status < 0 || strcmp(name, ".") == 0)
		return status;
	length = strcmp(resolved, "/") == 0 ? 0 : strlen(resolved);
	return (size_t)snprintf(resolved + length, PATH_MAX - length, "/%s", name) < PATH_MAX - length
	           ? 0
	           : -ENAMETOOLONG;
}

/* Not XDG_RUNTIME_DIR, which is removed at logout and differs between a login and a batch job. */
static char *runtime_root(void)
{
	const char *chosen = getenv("MDSFS_RUNTIME_DIR"), *temporary = getenv("TMPDIR");
	const char *parent = access("/tmp", W_OK) == 0          ? "/tmp"
	                     : temporary && temporary[0] == '/' ? temporary
	                                                        : "/dev/shm";

	return chosen && chosen[0] == '/' ? mem_string(chosen) : mem_printf("%s/mdsfs-%u", parent, geteuid());
}

int daemon_locate(const char *mount_point, struct daemon_place *place, struct error *error)
{
	AUTO_FREE char *typed = mem_string(mount_point), *root = runtime_root();
	int status = resolve(typed, place->mount_point);
	struct stat info;

	if (status < 0)
		return error_set(error, status, "'%s': %s; name an empty folder to mount on", mount_point,
		                 strerror(-status));
	uint64_t hash = XXH3_64bits(place->mount_point, strlen(place->mount_point));
	if ((size_t)snprintf(place->folder, sizeof(place->folder), "%s/%012" PRIx64, root, hash >> 16) >=
	    sizeof(place->folder))
		return error_set(error, -ENAMETOOLONG,
		                 "%s is too long a path for a socket; set MDSFS_RUNTIME_DIR to a shorter one",
		                 root);
	snprintf(place->socket_path, sizeof(place->socket_path), "%s/control", place->folder);
	status = file_make_folders(root, 0700);
	if (status < 0)
		return error_set(error, status,
		                 "can't make %s: %s; set MDSFS_RUNTIME_DIR to a folder of your own", root,
		                 strerror(-status));
	if (lstat(root, &info) < 0 || !S_ISDIR(info.st_mode) || info.st_uid != geteuid() ||
	    info.st_mode & S_IWOTH)
		return error_set(error, -EACCES,
		                 "%s isn't yours alone; set MDSFS_RUNTIME_DIR to a folder that is", root);
	return 0;
}

int place_open(const struct daemon_place *place, const char *name, int flags)
{
	AUTO_FREE char *path = mem_printf("%s/%s", place->folder, name);
	int fd = open(path, flags | O_CLOEXEC, 0600);

	return fd < 0 ? -errno : fd;
}

/* An ending daemon removes the folder, so what was locked may turn out to be gone: then lock its successor.
 */
static int lock_in_folder(const struct daemon_place *place, const char *name, int flags, int operation)
{
	for (;;) {
		struct stat info;

		if (mkdir(place->folder, 0700) < 0 && errno != EEXIST)
			return -errno;
		int fd = place_open(place, name, flags);
		if (fd == -ENOENT)
			continue;
		if (fd < 0)
			return fd;
		int status = TEMP_FAILURE_RETRY(flock(fd, operation)) < 0 || fstat(fd, &info) < 0
		                 ? -errno
		                 : info.st_nlink > 0;
		if (status > 0)
			return fd;
		close(fd);
		if (status < 0)
			return status;
	}
}

static int folder_error(const struct daemon_place *place, int status, struct error *error)
{
	return error_set(error, status, "%s: %s; set MDSFS_RUNTIME_DIR to a folder on a local disk",
	                 place->folder, strerror(-status));
}

int place_claim(const struct daemon_place *place, struct error *error)
{
	int fd = -EWOULDBLOCK;

	/* place_is_claimed takes the lock for an instant. */
	for (int attempt = 0; attempt < 5 && fd == -EWOULDBLOCK; attempt++) {
		clock_sleep((uint64_t)attempt * 2 * MILLISECOND);
		fd = lock_in_folder(place, ".", O_RDONLY | O_DIRECTORY, LOCK_EX | LOCK_NB);
	}
	if (fd == -EWOULDBLOCK)
		return error_set(
		    error, -EALREADY,
		    "%s is already in use by mdsfs; run mdsfs unmount on it first, or choose another folder",
		    place->mount_point);
	if (fd < 0)
		return folder_error(place, fd, error);
	DIR *listing = file_list(fd, ".");
	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (entry->d_name[0] != '.' && strcmp(entry->d_name, PLACE_HOLDERS) != 0)
			file_remove_tree(fd, entry->d_name);
	if (listing)
		closedir(listing);
	return fd;
}

bool place_is_claimed(const struct daemon_place *place)
{
	AUTO_CLOSE int fd = place_open(place, ".", O_RDONLY | O_DIRECTORY);

	return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;
}

int place_hold(const struct daemon_place *place, struct error *error)
{
	int fd = lock_in_folder(place, PLACE_HOLDERS, O_RDWR | O_CREAT, LOCK_SH);

	return fd < 0 ? folder_error(place, fd, error) : fd;
}

bool place_has_holders(const struct daemon_place *place)
{
	AUTO_CLOSE int fd = place_open(place, PLACE_HOLDERS, O_RDWR);

	return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && flock(fd, LOCK_SH | LOCK_NB) == 0;
}

enum place_mount place_mounted(const struct daemon_place *place)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	enum place_mount topmost = PLACE_UNMOUNTED;
	struct mntent entry;
	char line[4 * PATH_MAX];

	while (table && getmntent_r(table, &entry, line, sizeof(line)))
		if (strcmp(entry.mnt_dir, place->mount_point) == 0)
			topmost = strcmp(entry.mnt_type, "fuse.mdsfs") == 0  ? PLACE_MDSFS
			          : strncmp(entry.mnt_type, "fuse.", 5) == 0 ? PLACE_OTHER_FUSE
			                                                     : PLACE_UNMOUNTED;
	if (table)
		endmntent(table);
	return topmost;
}

/* Runs the setuid helper that lets an ordinary user unmount, and puts what it says in `said`. */
static int run_fusermount(const char *mount_point, bool lazily, struct buffer *said)
{
	char *argv[] = {"fusermount3", lazily ? "-uz" : "-u", "--", (char *)mount_point, NULL},
	     *no_variables[] = {NULL};
	posix_spawn_file_actions_t actions;
	int ends[2], result = 1;
	pid_t child;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	int status = -posix_spawnp(&child, argv[0], &actions, NULL, argv, no_variables);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	file_read_all(ends[0], said);
	close(ends[0]);
	if (status < 0) {
		buffer_add_text(said, "fusermount3 is missing; install fuse3");
		return status;
	}
	TEMP_FAILURE_RETRY(waitpid(child, &result, 0));
	return result == 0 ? 0 : strstr(said->data, "busy") ? -EBUSY : -EPERM;
}

int place_unmount(const struct daemon_place *place, bool lazily, struct error *error)
{
	AUTO_BUFFER struct buffer said = {0};
	int status =
	    umount2(place->mount_point, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) < 0 ? -errno : 0;

	if (status == -EPERM)
		status = run_fusermount(place->mount_point, lazily, &said);
	if (status == 0 || place_mounted(place) != PLACE_MDSFS)
		return 0;
	if (status == -EBUSY)
		return error_set(error, status,
		                 "%s is in use; stop the programs that have files or a working folder in it, "
		                 "or add --force",
		                 place->mount_point);
	const char *cause = said.size ? said.data : strerror(-status);
	return error_set(error, status, "can't unmount %s: %.*s", place->mount_point,
	                 (int)strcspn(cause, "\n"), cause);
}

static char *default_log_path(const struct daemon_place *place)
{
	const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
	AUTO_FREE char *folder = state && state[0] == '/' ? mem_printf("%s/mdsfs", state)
	                         : home && home[0] == '/' ? mem_printf("%s/.local/state/mdsfs", home)
	                                                  : NULL;

	if (folder && file_make_folders(folder, 0700) == 0 && access(folder, W_OK) == 0)
		return mem_printf("%s/mdsfs.log", folder);
	return mem_printf("%.*s/mdsfs.log", (int)(strrchr(place->folder, '/') - place->folder),
	                  place->folder);
}

char *place_log_path(const struct daemon_place *place, const char *chosen)
{
	struct stat info;

	if (chosen)
		return mem_string(chosen);
	char *path = default_log_path(place);
	if (stat(path, &info) == 0 && (uint64_t)info.st_size > MAX_LOG_SIZE) {
		AUTO_FREE char *old = mem_printf("%s.old", path);

		rename(path, old);
	}
	return path;
}
