#include "client/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/process.h"

#define SECONDS_TO_RESUME 2 /* a job's processes are resumed one by one */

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

static int make_root(const char *root, struct error *error)
{
	int status = file_make_folders(root, 0700);

	if (status < 0)
		return error_set(error, status,
		                 "can't make %s: %s; set MDSFS_RUNTIME_DIR to a folder of your own", root,
		                 strerror(-status));
	if (control_check_folder(root) < 0)
		return error_set(
		    error, -EACCES,
		    "%s isn't yours alone; set MDSFS_RUNTIME_DIR to a folder that only you can write to",
		    root);
	return 0;
}

int runtime_locate(const char *mount_point, struct runtime *runtime, struct error *error)
{
	AUTO_FREE char *typed = mem_string(mount_point);
	char resolved[PATH_MAX];
	int status = resolve(typed, resolved);

	if (status < 0)
		return error_set(error, status, "'%s': %s; name an empty folder to mount on", mount_point,
		                 strerror(-status));
	return runtime_of(resolved, runtime, error);
}

int runtime_of(const char *mount_point, struct runtime *runtime, struct error *error)
{
	AUTO_FREE char *root = runtime_root();

	snprintf(runtime->mount_point, sizeof(runtime->mount_point), "%s", mount_point);
	uint64_t hash = XXH3_64bits(runtime->mount_point, strlen(runtime->mount_point));
	if ((size_t)snprintf(runtime->folder, sizeof(runtime->folder), "%s/%012" PRIx64, root, hash >> 16) >=
	    sizeof(runtime->folder))
		return error_set(error, -ENAMETOOLONG,
		                 "%s is too long a path for a socket; set MDSFS_RUNTIME_DIR to a shorter one",
		                 root);
	snprintf(runtime->socket_path, sizeof(runtime->socket_path), "%s/control", runtime->folder);
	return make_root(root, error);
}

/* The supervisor of a mount at exactly this path, or -errno. */
static int supervisor_at(const char *path, struct runtime *runtime)
{
	int status = runtime_of(path, runtime, NULL);

	return status < 0 ? status : control_spare_owner(runtime->socket_path);
}

/* Goes down the path a name at a time, so as to stop before it touches a mount. */
static int find_supervisor(const char *path, struct runtime *runtime)
{
	char above[PATH_MAX] = "";

	if (path[0] != '/' && !getcwd(above, sizeof(above)))
		return -errno;
	AUTO_FREE char *whole = mem_printf("%s/%s", above, path);
	above[0] = '\0';
	for (char *rest, *name = strtok_r(whole, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
		AUTO_FREE char *next = mem_printf("%s/%s", strcmp(above, "/") ? above : "", name);
		int supervisor = supervisor_at(next, runtime);

		if (supervisor < 0 && !realpath(next, above))
			return -errno;
		if (supervisor < 0 && strcmp(above, next) != 0)
			supervisor = supervisor_at(above, runtime);
		if (supervisor >= 0)
			return supervisor;
	}
	return -ENODEV;
}

int runtime_check_awake(const char *path, struct error *error)
{
	struct control_message request = {.code = CONTROL_ATTACH}, reply;
	struct process_status supervisor;
	struct runtime runtime;

	if (process_status(find_supervisor(path, &runtime), &supervisor) < 0 || supervisor.state != 'T')
		return 0;
	int status = control_call_within(runtime.socket_path, &request, &reply, SECONDS_TO_RESUME);
	control_close_fds(&reply);
	if (status != -ETIMEDOUT)
		return 0;
	return error_set(error, status,
	                 "%s is served by an mdsfs that is suspended; resume its job, or run kill -CONT %d",
	                 runtime.mount_point, (int)supervisor.process);
}

/* Leaves the client at the root of the mount that an absolute path is in, and returns the rest of that. */
static const char *find_claimed(struct client *client, const char *path)
{
	AUTO_FREE char *above = mem_string(path);
	struct runtime runtime;

	for (; *above && runtime_of(above, &runtime, NULL) == 0; *strrchr(above, '/') = '\0') {
		if (runtime_is_claimed(&runtime)) {
			memcpy(client->socket_path, runtime.socket_path, sizeof(client->socket_path));
			client->node = INDEX_ROOT;
			return path + strlen(above);
		}
	}
	return NULL;
}

int runtime_find_mount(struct client *client, const char *path, struct error *error)
{
	int status = runtime_check_awake(path, error);
	struct runtime named;
	const char *rest;

	if (status == 0)
		status = client_find(client, path, error);
	if ((status != -ENODEV && status != -ENOENT) || runtime_locate(path, &named, NULL) < 0 ||
	    !(rest = find_claimed(client, named.mount_point)))
		return status;
	if (*rest && client_attach(client, NULL) == 0) {
		client->node = index_find(&client->index, INDEX_ROOT, rest);
		client_detach(client);
	}
	return *rest && (client->node == INDEX_ROOT || client->node == INDEX_NONE) ? status : 0;
}

void runtime_restore(const struct runtime *runtime)
{
	AUTO_FREE char *root = runtime_root();

	if (make_root(root, NULL) == 0)
		mkdir(runtime->folder, 0700);
}

int runtime_open(const struct runtime *runtime, const char *name, int flags)
{
	AUTO_FREE char *path = mem_printf("%s/%s", runtime->folder, name);
	int fd = open(path, flags | O_CLOEXEC, 0600);

	return fd < 0 ? -errno : fd;
}

/* An ending daemon removes the folder, so what was locked may turn out to be gone: then lock its successor.
 */
static int lock_in_folder(const struct runtime *runtime, const char *name, int flags, int operation)
{
	for (;;) {
		struct stat info;

		if (mkdir(runtime->folder, 0700) < 0 && errno != EEXIST)
			return -errno;
		if (control_check_folder(runtime->folder) == -EACCES)
			return -EACCES;
		int fd = runtime_open(runtime, name, flags);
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

static int folder_error(const struct runtime *runtime, int status, struct error *error)
{
	return error_set(error, status,
	                 "%s: %s; set MDSFS_RUNTIME_DIR to a folder of your own on a local disk",
	                 runtime->folder, strerror(-status));
}

int runtime_claim(const struct runtime *runtime, struct error *error)
{
	int fd = -EWOULDBLOCK;

	/* runtime_is_claimed takes the lock for an instant. */
	for (int attempt = 0; attempt < 5 && fd == -EWOULDBLOCK; attempt++) {
		clock_sleep((uint64_t)attempt * 2 * MILLISECOND);
		if (control_spare_owner(runtime->socket_path) < 0)
			fd = lock_in_folder(runtime, ".", O_RDONLY | O_DIRECTORY, LOCK_EX | LOCK_NB);
	}
	if (fd == -EWOULDBLOCK)
		return error_set(
		    error, -EALREADY,
		    "%s is already in use by mdsfs; run mdsfs unmount on it first, or choose another folder",
		    runtime->mount_point);
	if (fd < 0)
		return folder_error(runtime, fd, error);
	DIR *listing = file_list(fd, ".");
	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (entry->d_name[0] != '.' && strcmp(entry->d_name, RUNTIME_HOLDERS) != 0)
			file_remove_tree(fd, entry->d_name);
	if (listing)
		closedir(listing);
	return fd;
}

bool runtime_is_claimed(const struct runtime *runtime)
{
	AUTO_CLOSE int fd = runtime_open(runtime, ".", O_RDONLY | O_DIRECTORY);

	return (fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0) ||
	       control_spare_owner(runtime->socket_path) >= 0;
}

int runtime_hold(const struct runtime *runtime, struct error *error)
{
	int fd = lock_in_folder(runtime, RUNTIME_HOLDERS, O_RDWR | O_CREAT, LOCK_SH);

	return fd < 0 ? folder_error(runtime, fd, error) : fd;
}

bool runtime_has_holders(const struct runtime *runtime)
{
	AUTO_CLOSE int fd = runtime_open(runtime, RUNTIME_HOLDERS, O_RDWR);

	return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && flock(fd, LOCK_SH | LOCK_NB) == 0;
}
