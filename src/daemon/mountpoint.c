#include "daemon/mountpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/macros.h"

enum mountpoint_kind mountpoint_kind(const char *path)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	enum mountpoint_kind topmost = MOUNTPOINT_UNMOUNTED;
	struct mntent entry;
	char line[4 * PATH_MAX];

	while (table && getmntent_r(table, &entry, line, sizeof(line)))
		if (strcmp(entry.mnt_dir, path) == 0)
			topmost = strcmp(entry.mnt_type, "fuse.mdsfs") == 0  ? MOUNTPOINT_MDSFS
			          : strncmp(entry.mnt_type, "fuse.", 5) == 0 ? MOUNTPOINT_OTHER_FUSE
			                                                     : MOUNTPOINT_UNMOUNTED;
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

int mountpoint_unmount(const char *path, bool lazily, struct error *error)
{
	AUTO_BUFFER struct buffer said = {0};
	int status = umount2(path, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) < 0 ? -errno : 0;

	if (status == -EPERM)
		status = run_fusermount(path, lazily, &said);
	if (status == 0 || mountpoint_kind(path) != MOUNTPOINT_MDSFS)
		return 0;
	if (status == -EBUSY)
		return error_set(error, status,
		                 "%s is in use; stop the programs that have files or a working folder in it, "
		                 "or add --force",
		                 path);
	const char *cause = said.size ? said.data : strerror(-status);
	return error_set(error, status, "can't unmount %s: %.*s", path, (int)strcspn(cause, "\n"), cause);
}
