#include "daemon/session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "fuse/front.h"

static bool is_empty(DIR *listing)
{
	for (struct dirent *entry; (entry = readdir(listing));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return false;
	return true;
}

static int check_mount_point(const struct session *session, struct error *error)
{
	const char *path = session->place.mount_point;
	enum place_mount mounted = place_mounted(&session->place);
	struct statfs info;

	if (mounted == PLACE_MDSFS) {
		/* We hold its lock, so it is dead, unless it is another user's or has another runtime folder.
		 */
		if (statfs(path, &info) == 0 || (errno != ENOTCONN && errno != ECONNABORTED))
			return error_set(error, -EALREADY,
			                 "%s is already an mdsfs mount; run mdsfs unmount on it first", path);
		int status = place_unmount(&session->place, true, error);
		if (status < 0)
			return status;
	} else if (mounted == PLACE_OTHER_FUSE) {
		return error_set(
		    error, -EBUSY,
		    "%s is busy: another file system is mounted there; unmount it, or choose another folder",
		    path);
	}

	DIR *listing = file_list(AT_FDCWD, path);
	if (!listing && errno == ENOENT)
		return session->options->leased || session->options->front != FRONT_FUSE
		           ? 0
		           : error_set(error, -ENOENT, "%s: no such folder to mount on; make it with mkdir",
		                       path);
	if (!listing)
		return error_set(error, -errno, "%s: %s; name an empty folder to mount on", path,
		                 strerror(errno));
	bool empty = is_empty(listing);
	closedir(listing);
	return empty ? 0
	             : error_set(error, -ENOTEMPTY,
	                         "%s is not empty, and a mount would hide its files; choose an empty folder",
	                         path);
}

static int listen_on(const char *path)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 && chmod(path, 0600) == 0 &&
	    listen(fd, 4096) == 0)
		return fd;
	int status = -errno;
	close(fd);
	return status;
}

static int make_shared(struct session *session)
{
	session->shared_fd = memfd_create("mdsfs-shared", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (session->shared_fd < 0 || ftruncate(session->shared_fd, (off_t)shared_size(0)) < 0 ||
	    fcntl(session->shared_fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
		return -errno;
	/* Only address space: the file grows with the index, and the mapping never has to move. */
	void *shared = mmap(NULL, shared_size(INDEX_MAX_NODES), PROT_READ | PROT_WRITE, MAP_SHARED,
	                    session->shared_fd, 0);
	if (shared == MAP_FAILED)
		return -errno;
	session->shared = shared;
	session->shared->version = SHARED_VERSION;
	session->shared->supervisor = getpid();
	session->shared->leased = session->options->leased;
	memcpy(session->shared->mount_point, session->place.mount_point, PATH_MAX);
	session->metrics = metrics_new();
	return session->metrics ? 0 : -ENOMEM;
}

static int check_log(struct session *session, struct error *error)
{
	const char *chosen = session->options->log_path;

	if (!chosen && session->options->foreground)
		return 0;
	session->log_path = place_log_path(&session->place, chosen);
	AUTO_CLOSE int fd = open(session->log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (fd < 0 && chosen)
		return error_set(error, -errno, "%s: can't write the log: %s; choose another file with --log",
		                 chosen, strerror(errno));
	return 0;
}

int session_open(struct session *session, const struct daemon_options *options, struct error *error)
{
	*session = (struct session){
	    .options = options, .lock = -1, .listener = -1, .shared_fd = -1, .index_fd = -1, .fuse_fd = -1};
	for (int slot = 0; slot < FOLLOW_MAX_TRACKS; slot++)
		session->schedules[slot] = -1;

	int status = daemon_locate(options->mount_point, &session->place, error);
	if (status == 0)
		status = session->lock = place_claim(&session->place, error);
	if (status >= 0)
		status = check_mount_point(session, error);
	if (status == 0 && options->front == FRONT_FUSE && !options->leased)
		status = front_check(session->place.mount_point, error);
	if (status == 0)
		status = check_log(session, error);
	if (status < 0)
		return status;

	session->remove_folder = options->remove_folder;
	AUTO_CLOSE int marker =
	    options->leased ? place_open(&session->place, PLACE_LEASED, O_WRONLY | O_CREAT) : -1;
	status = session->listener = listen_on(session->place.socket_path);
	if (status >= 0)
		status = make_shared(session);
	return status < 0 ? error_set(error, status, "can't set up the mount's socket and memory in %s: %s",
	                              session->place.folder, strerror(-status))
	                  : 0;
}

int session_mount(struct session *session, struct error *error)
{
	const struct daemon_options *options = session->options;
	const char *path = session->place.mount_point;

	if (options->front == FRONT_NONE)
		return 0;
	if (options->leased && access(path, F_OK) < 0)
		session->remove_folder = file_make_folders(path, 0777) == 0;
	int status = front_check(path, error);
	if (status == 0)
		status = front_mount(path, session->shared->source_name, options->allow_other,
		                     session->journal, error);
	if (status >= 0) {
		session->fuse_fd = status;
		session->shared->fuse = true;
		return 0;
	}
	if (options->front == FRONT_FUSE)
		return status;
	/* An empty folder would pass for an empty dataset, to a program that the preload library can't reach.
	 */
	if (session->remove_folder)
		rmdir(path);
	session->remove_folder = false;
	return 0;
}

void session_close(struct session *session)
{
	struct error error;

	if (session->fuse_fd >= 0 && place_mounted(&session->place) == PLACE_MDSFS &&
	    place_unmount(&session->place, true, &error) < 0)
		log_line("%s", error.text);
	file_close_variable(&session->fuse_fd);
	if (session->remove_folder)
		rmdir(session->place.mount_point);
	file_close_variable(&session->listener);
	if (session->shared)
		atomic_fetch_add(&session->shared->generation,
		                 1); /* so that readers look again, and find us gone */
	if (session->lock >= 0) {
		source_logout(&session->options->source, session->place.folder);
		file_remove_tree(AT_FDCWD, session->place.folder);
	}
	free(session->log_path);
	session->log_path = NULL;
}

sigset_t session_signals(void)
{
	static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&signals, numbers[i]);
	return signals;
}

bool session_ends_on(const struct session *session, int signal)
{
	/* A scheduler signals every process of a job that it pre-empts, and the job still needs its data. */
	if (session->options->leased && place_has_holders(&session->place))
		return false;
	return signal == SIGTERM || signal == SIGINT || (signal == SIGHUP && session->options->foreground);
}
