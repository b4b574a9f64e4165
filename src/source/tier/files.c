#include "source/tier/files.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/xattr.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"

/* An open costs a cluster file system more than a read, so segments stay open. But not for ever, or a removed
 * one would keep its disk space. */
#define MAX_OPEN_FILES 8192
#define MAX_OPEN_TIME (120 * SECOND)

struct open_file {
	struct tier_path path;
	int fd;
	uint64_t opened;
	atomic_uint users;
};

struct files {
	char *folder, *root;
	gid_t group;
	size_t slots;
	pthread_mutex_t lock; /* guards `open`, and is never held across a system call */
	struct open_file **open;
};

struct files *files_new(const char *folder, gid_t group)
{
	struct files *files = mem_new(struct files);
	struct rlimit descriptors = {.rlim_cur = 256};
	bool private = group == FILES_PRIVATE;

	getrlimit(RLIMIT_NOFILE, &descriptors);
	files->folder = mem_string(folder);
	files->root = mem_printf("%s/" TIER_FORMAT "-%s-%u", folder, private ? "user" : "group",
	                         private ? geteuid() : group);
	files->group = group;
	files->slots = clamp_u64(descriptors.rlim_cur / 8, 1, MAX_OPEN_FILES);
	files->open = mem_zero(files->slots, sizeof(struct open_file *));
	pthread_mutex_init(&files->lock, NULL);
	return files;
}

static void release(struct open_file *file)
{
	if (file && atomic_fetch_sub(&file->users, 1) == 1) {
		close(file->fd);
		free(file);
	}
}

static void replace(struct files *files, size_t slot, struct open_file *file)
{
	pthread_mutex_lock(&files->lock);
	struct open_file *old = files->open[slot];

	files->open[slot] = file;
	pthread_mutex_unlock(&files->lock);
	release(old);
}

void files_rest(struct files *files)
{
	for (size_t slot = 0; slot < files->slots; slot++)
		replace(files, slot, NULL);
}

void files_free(struct files *files)
{
	files_rest(files);
	pthread_mutex_destroy(&files->lock);
	free(files->open);
	free(files->root);
	free(files->folder);
	free(files);
}

static int remove_acl(int fd, const char *name)
{
	return fremovexattr(fd, name) < 0 && errno != ENODATA && errno != EOPNOTSUPP ? -1 : 0;
}

/* Whatever the umask, and whatever group or ACL the folder above hands down: a mode that lets the group in
 * would also let in everyone whom an inherited ACL names. */
static int set_access(const struct files *files, int fd, mode_t group_mode)
{
	if (files->group == FILES_PRIVATE)
		return 0;
	if (remove_acl(fd, "system.posix_acl_access") < 0 ||
	    (group_mode & S_ISGID && remove_acl(fd, "system.posix_acl_default") < 0))
		return -errno;
	return fchown(fd, (uid_t)-1, files->group) < 0 || fchmod(fd, group_mode) < 0 ? -errno : 0;
}

static int open_folder(const struct files *files, int parent, const char *name, bool create)
{
	int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
	int fd = openat(parent, name, flags);

	if (fd >= 0 || errno != ENOENT || !create)
		return fd < 0 ? -errno : fd;
	int status = parent == AT_FDCWD ? file_make_folders(files->folder, 0777) : 0;
	if (status < 0)
		return status;
	bool made = mkdirat(parent, name, 0700) == 0;
	if ((!made && errno != EEXIST) || (fd = openat(parent, name, flags)) < 0)
		return -errno;
	status = made ? set_access(files, fd, S_ISGID | 0770) : 0;
	if (status < 0) {
		close(fd);
		unlinkat(parent, name, AT_REMOVEDIR);
	}
	return status < 0 ? status : fd;
}

static int open_root(const struct files *files, bool create, struct error *why)
{
	bool private = files->group == FILES_PRIVATE;
	int fd = open_folder(files, AT_FDCWD, files->root, create);
	struct stat info;

	if (fd < 0)
		return fd;
	if (fstat(fd, &info) == 0 && !(info.st_mode & S_IRWXO) &&
	    (private ? info.st_uid == geteuid() && !(info.st_mode & S_IRWXG) : info.st_gid == files->group))
		return fd;
	close(fd);
	return error_set(why, -EPERM, "%s isn't %s alone; remove it, or choose another folder", files->root,
	                 private ? "yours" : "the group's");
}

static int list_names(int root, const char *dataset, struct buffer *names)
{
	DIR *listing = file_list(root, *dataset ? dataset : ".");
	const struct dirent *entry;

	if (!listing)
		return -errno;
	while ((errno = 0, entry = readdir(listing)))
		buffer_add(names, entry->d_name, strlen(entry->d_name) + 1);
	int status = -errno;

	closedir(listing);
	return status;
}

/* Nothing is synced: a segment that a crash has damaged fails its checksums. */
static int put(const struct files *files, int root, const struct storage_request *request)
{
	struct tier_object partial = {.kind = TIER_PARTIAL, .time = layout_now(), .size = request->data.size};
	struct tier_path dataset = request->path;
	char *slash = strchr(dataset.text, '/');
	const char *name = slash ? slash + 1 : request->path.text;

	if (slash)
		*slash = '\0';
	AUTO_CLOSE int folder = open_folder(files, root, slash ? dataset.text : ".", true);
	if (folder < 0)
		return folder;
	if (getrandom(&partial.node, sizeof(partial.node), 0) < 0)
		return -errno;
	struct tier_path temporary = layout_path("", &partial);
	int fd = openat(folder, temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return -errno;

	int status = set_access(files, fd, 0660);
	if (status == 0)
		status = file_write(fd, request->data.data, request->data.size);
	/* NFS reports a full disk only now. */
	if (close(fd) < 0 && status == 0)
		status = -errno;
	if (status == 0 && renameat(folder, temporary.text, folder, name) < 0)
		status = -errno;
	if (status < 0)
		unlinkat(folder, temporary.text, 0);
	return status;
}

static int remove_object(int root, const char *path)
{
	bool folder = layout_is_dataset(path);

	if (unlinkat(root, path, folder ? AT_REMOVEDIR : 0) == 0 || (folder && errno == ENOTEMPTY))
		return 0;
	return -errno;
}

static struct open_file *find_open(struct files *files, size_t slot, const char *path)
{
	uint64_t now = clock_now();

	pthread_mutex_lock(&files->lock);
	struct open_file *file = files->open[slot];

	if (file && file->opened + MAX_OPEN_TIME > now && strcmp(file->path.text, path) == 0)
		file->users++;
	else
		file = NULL;
	pthread_mutex_unlock(&files->lock);
	return file;
}

static int read_object(struct files *files, struct storage_request *request, struct error *why)
{
	const char *path = request->path.text;
	size_t slot = XXH3_64bits(path, strlen(path)) % files->slots;
	struct open_file *file = find_open(files, slot, path);

	if (!file) {
		AUTO_CLOSE int root = open_root(files, false, why);
		if (root < 0)
			return root;
		int fd = openat(root, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
		if (fd < 0)
			return -errno;
		/* A segment's neighbours go to other nodes. */
		posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
		file = mem_new(struct open_file);
		*file =
		    (struct open_file){.path = request->path, .fd = fd, .opened = clock_now(), .users = 2};
		replace(files, slot, file);
	}
	int status = file_read_at(file->fd, buffer_extend(&request->data, request->length), request->length,
	                          request->offset);

	release(file);
	if (status < 0)
		replace(files, slot, NULL);
	return status;
}

static int run(struct files *files, struct storage_request *request, struct error *why)
{
	if (request->op == STORAGE_READ)
		return read_object(files, request, why);
	AUTO_CLOSE int root = open_root(files, request->op == STORAGE_PUT, why);

	if (root < 0)
		return root;
	if (request->op == STORAGE_PUT)
		return put(files, root, request);
	if (request->op == STORAGE_LIST)
		return list_names(root, request->path.text, &request->data);
	return remove_object(root, request->path.text);
}

int files_run(struct files *files, struct storage_request *request, struct error *why)
{
	why->text[0] = '\0';
	int status = run(files, request, why);

	if (status == -ESTALE)
		status = -ENOENT;
	if (status == -ENOENT && (request->op == STORAGE_LIST || request->op == STORAGE_REMOVE))
		return 0;
	if (status < 0 && !why->text[0])
		error_set(why, status, "%s", strerror(-status));
	return status;
}
