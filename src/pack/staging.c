#include "pack/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/mem.h"

static int occupied(const char *output, struct error *error)
{
	return error_set(error, -EEXIST, "%s already exists; remove it, or choose another name", output);
}

static int cannot_create(const char *path, int code, struct error *error)
{
	return error_set(error, code, "can't create %s: %s", path, strerror(-code));
}

/* An empty folder can be renamed over, unless it is a mount point; nor should it be, under our own feet. */
static bool is_replaceable(const char *path)
{
	AUTO_FREE char *parent = mem_printf("%s/..", path);
	struct stat info, above, here;
	int names = 0;

	if (lstat(path, &info) < 0 || !S_ISDIR(info.st_mode) || stat(parent, &above) < 0 ||
	    above.st_dev != info.st_dev ||
	    (stat(".", &here) == 0 && here.st_dev == info.st_dev && here.st_ino == info.st_ino))
		return false;

	DIR *listing = opendir(path);
	if (!listing)
		return false;
	while (names <= 2 && readdir(listing))
		names++;
	closedir(listing);
	return names <= 2;
}

static int lock_folder(struct staging *s, struct error *error)
{
	struct stat named;

	if (mkdir(s->folder, 0700) < 0 && errno != EEXIST)
		return cannot_create(s->output, -errno, error);

	int fd = open(s->folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return cannot_create(s->folder, -errno, error);
	/* Some cluster file systems have no locks; that is no reason not to pack. */
	bool busy = flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
	if (busy || fstat(fd, &s->info) < 0 || lstat(s->folder, &named) < 0 ||
	    named.st_ino != s->info.st_ino) {
		close(fd);
		return error_set(error, -EBUSY, "another mdsfs pack is writing %s", s->output);
	}
	s->lock = fd;
	return 0;
}

static void clear_leftovers(const struct staging *s)
{
	DIR *listing = opendir(s->folder);

	if (!listing)
		return;
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (entry->d_name[0] != '.')
			file_remove_tree(s->lock, entry->d_name);
	closedir(listing);
}

int staging_begin(struct staging *s, const char *output, bool is_folder, struct error *error)
{
	AUTO_FREE char *for_parent = mem_string(output);
	AUTO_FREE char *for_name = mem_string(output);
	const char *parent = dirname(for_parent);
	struct stat info;

	*s = (struct staging){.output = mem_string(output), .lock = -1};
	s->folder = mem_printf("%s/.%.200s.partial", parent, basename(for_name));
	/* Named for the process: where locks don't reach, two packs spoil each other's work but never mix it.
	 */
	s->path = mem_printf("%s/%ld", s->folder, (long)getpid());
	if (lstat(output, &info) == 0 && !(is_folder && is_replaceable(output)))
		return occupied(output, error);

	int status = file_make_folders(parent, 0777);
	if (status < 0)
		return cannot_create(output, status, error);
	status = lock_folder(s, error);
	if (status == 0)
		clear_leftovers(s);
	return status;
}

void staging_sync_folder(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0)
		fsync(fd);
}

/* A plain rename would replace a file, and NFS has no RENAME_NOREPLACE. */
static int move_file(const char *from, const char *to)
{
	if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
		return 0;
	return errno == EINVAL || errno == ENOSYS ? link(from, to) : -1;
}

int staging_commit(struct staging *s, struct error *error)
{
	AUTO_FREE char *parent = mem_printf("%s/..", s->folder);
	struct stat info;
	int result = stat(s->path, &info);

	staging_sync_folder(s->path);
	if (result == 0)
		result = S_ISDIR(info.st_mode) ? rename(s->path, s->output) : move_file(s->path, s->output);
	if (result < 0 && (errno == EEXIST || errno == ENOTEMPTY || errno == ENOTDIR))
		return occupied(s->output, error);
	if (result < 0)
		return cannot_create(s->output, -errno, error);
	staging_sync_folder(parent);
	return 0;
}

void staging_end(struct staging *s)
{
	if (s->lock >= 0) {
		file_remove_tree(AT_FDCWD, s->folder);
		close(s->lock);
	}
	free(s->output);
	free(s->folder);
	free(s->path);
}
