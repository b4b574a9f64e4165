/* Mounting, with one sentence for each way in which it fails. This is all that libfuse is used for. */
#define FUSE_USE_VERSION 35
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/mem.h"
#include "fuse/front.h"

/* What libfuse or fusermount3 said, and what to do about it. The first that matches counts. */
static const struct {
	const char *said, *cure;
} refusals[] = {
    {"user_allow_other", "ask the administrator to add that line, or drop --allow-other"},
    /* The kernel itself refuses a mount with EPERM; EACCES comes from a security module. */
    {"fusermount3: mount failed: Permission denied",
     FRONT_APPARMOR_PLACES "; choose a folder there, or ask the administrator to allow this one in "
                           "/etc/apparmor.d/local/fusermount3"},
    {"mount failed: Permission denied",
     "AppArmor or SELinux forbids mounting; give a Docker container --security-opt apparmor=unconfined"},
    {"mount failed: Operation not permitted",
     "give a container --cap-add SYS_ADMIN; elsewhere, fusermount3 must be set-user-ID root, and the job "
     "must be allowed to gain privileges"},
    {"over filesystem type", "choose a folder on a local disk, as in /tmp"},
    {"mountpoint",
     "fusermount3 can't use that folder, as happens on NFS; choose one on a local disk, as in /tmp"},
    {"", "FUSE needs fusermount3, from the fuse3 package, and the right to mount"},
};

int front_check(const char *mount_point, struct error *error)
{
	AUTO_CLOSE int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (device < 0 && errno == ENOENT)
		return error_set(error, -ENODEV,
		                 "there is no /dev/fuse here; load the fuse module, or give the container "
		                 "--device /dev/fuse");
	if (device < 0)
		return error_set(error, -ENODEV, "can't open /dev/fuse: %s; ask the administrator",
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
	static const struct fuse_lowlevel_ops none;
	AUTO_FREE char *name = mem_printf("fsname=%.200s", source_name), *options = NULL;
	AUTO_BUFFER struct buffer said = {0};

	/* Not noatime: FUSE keeps no access times anyway, and an AppArmor rule may name the flags exactly. */
	if (journal && fuse_opt_add_opt(&options, "nosuid,nodev,default_permissions,subtype=mdsfs") == 0 &&
	    fuse_opt_add_opt(&options, writable ? "rw" : "ro") == 0 &&
	    fuse_opt_add_opt_escaped(&options, name) == 0 &&
	    (!allow_other || fuse_opt_add_opt(&options, "allow_other") == 0)) {
		char *argv[] = {"mdsfs", "-o", options, NULL};
		struct fuse_args arguments = FUSE_ARGS_INIT(3, argv);

		session = fuse_session_new(&arguments, &none, sizeof(none), NULL);
		fuse_opt_free_args(&arguments);
	}
	if (!session)
		return error_set(error, -ENOMEM, "can't set up FUSE: out of memory");
	if (mount_quietly(session, mount_point, &said) == 0)
		return fuse_session_fd(session);

	const char *cause = said.size ? said.data : "no reason given";
	size_t known = 0;

	while (!strstr(cause, refusals[known].said))
		known++;
	return error_set(error, -EPERM, "can't mount %.300s (%.*s); %s", mount_point,
	                 (int)min_u64(strcspn(cause, "\n"), 300), cause, refusals[known].cure);
}
