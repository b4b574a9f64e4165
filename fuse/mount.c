/* Mounting, with one sentence for each way in which it fails. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/mem.h"
#include "fuse/state.h"

#define WITHOUT_FUSE "mdsfs run SOURCE DIR -- COMMAND works without it"

int front_check(const char *mount_point, struct error *error)
{
	AUTO_CLOSE int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (device < 0 && errno == ENOENT)
		return error_set(error, -ENODEV,
		                 "there is no /dev/fuse here; load the fuse module, or give the container "
		                 "the device; " WITHOUT_FUSE);
	if (device < 0)
		return error_set(error, -ENODEV,
		                 "can't open /dev/fuse: %s; ask the administrator; " WITHOUT_FUSE,
		                 strerror(errno));
	if (geteuid() != 0 && access(mount_point, W_OK) < 0)
		return error_set(
		    error, -EACCES,
		    "%s: FUSE mounts only on a folder that you can write to; choose one of your own",
		    mount_point);
	return 0;
}

/* libfuse and fusermount3 explain themselves only on stderr. */
static int mount_quietly(struct fuse_session *session, const char *mount_point, struct buffer *said)
{
	AUTO_CLOSE int notes = memfd_create("mdsfs-notes", MFD_CLOEXEC);
	AUTO_CLOSE int terminal = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	bool diverted = notes >= 0 && terminal >= 0 && dup2(notes, STDERR_FILENO) >= 0;
	int status = fuse_session_mount(session, mount_point);

	if (diverted)
		dup2(terminal, STDERR_FILENO);
	if (diverted && status != 0 && lseek(notes, 0, SEEK_SET) == 0)
		file_read_all(notes, said);
	return status;
}

int front_mount(const char *mount_point, const char *source_name, bool allow_other, bool writable,
                const struct front_journal *journal, struct error *error)
{
	static struct fuse_session *session; /* never destroyed: that would close the descriptor */
	AUTO_FREE char *name = mem_printf("fsname=%.200s", source_name), *options = NULL;
	AUTO_BUFFER struct buffer said = {0};

	if (journal &&
	    fuse_opt_add_opt(&options, "nosuid,nodev,noatime,default_permissions,subtype=mdsfs") == 0 &&
	    fuse_opt_add_opt(&options, writable ? "rw" : "ro") == 0 &&
	    fuse_opt_add_opt_escaped(&options, name) == 0 &&
	    (!allow_other || fuse_opt_add_opt(&options, "allow_other") == 0)) {
		char *argv[] = {"mdsfs", "-o", options, NULL};
		struct fuse_args arguments = FUSE_ARGS_INIT(3, argv);

		session = fuse_session_new(&arguments, &front_operations, sizeof(front_operations), NULL);
		fuse_opt_free_args(&arguments);
	}
	if (!session)
		return error_set(error, -ENOMEM, "can't set up FUSE: out of memory");
	if (mount_quietly(session, mount_point, &said) == 0)
		return fuse_session_fd(session);

	const char *cause = said.size ? said.data : "no reason given";
	if (strstr(cause, "user_allow_other"))
		return error_set(
		    error, -EPERM,
		    "--allow-other needs the line user_allow_other in /etc/fuse.conf; ask the administrator");
	return error_set(
	    error, -EPERM,
	    "can't mount %s (%.*s); FUSE needs the fuse3 package and the right to mount, and " WITHOUT_FUSE,
	    mount_point, (int)strcspn(cause, "\n"), cause);
}
