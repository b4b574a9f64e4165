#include "libmds/rehearsal/file.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "abi/control.h"
#include "base/proc.h"
#include "libmds/rehearsal/trap.h"

#define MAX_OPEN 64
#define MAX_SUBSTITUTES 32
#define MEMORY_DEVICES 1 /* the major number of /dev/null, /dev/zero and /dev/urandom */
/* A watched descriptor's mtime is this second, and its file's place in the arena as nanoseconds. So nothing
 * needs to follow dup and close. */
#define WATCHED_SECOND 7171717

char *mds_file_arena;
static size_t used;

static struct open_file {
	const struct file *file;
	int fd;
} substitutes[MAX_SUBSTITUTES], real_files[MAX_OPEN];

bool mds_file_is_harmless(const struct stat *info)
{
	return S_ISREG(info->st_mode) || S_ISDIR(info->st_mode) ||
	       (S_ISCHR(info->st_mode) && major(info->st_rdev) == MEMORY_DEVICES);
}

bool mds_file_is_mounted(dev_t device, const char *path)
{
	static dev_t latest[2] = {(dev_t)-1, (dev_t)-1}; /* that wasn't a mount's, and that was */

	if (device != latest[false] && device != latest[true]) {
		long status = KERNEL(getxattr, (long)path, (long)CONTROL_NODE_XATTR);

		if (status != -ENOENT)
			latest[status >= 0] = device;
	}
	return device == latest[true];
}

const struct file *mds_file_new(const char *path, const struct stat *info)
{
	size_t size = strlen(path) + 1;

	/* The hook starts another rehearser. */
	if (used + 2 * sizeof(struct file) + size > FILE_ARENA_SIZE)
		_exit(0);
	struct file *file = (struct file *)(mds_file_arena + used);
	file->key = (uint64_t)info->st_dev << 32 ^ info->st_ino;
	file->size = (uint64_t)info->st_size;
	memcpy(file->path, path, size);
	used += sizeof(*file) * (1 + divide_up(size, sizeof(*file)));
	return file;
}

const struct file *mds_file_find(int folder, const char *path, const struct stat *info)
{
	char whole[2 * PATH_MAX];

	if (!S_ISREG(info->st_mode))
		return NULL;
	if (folder != AT_FDCWD && path[0] != '/') {
		ssize_t length = readlink(PROC_LINK(folder), whole, PATH_MAX);
		snprintf(whole + (length < 0 ? 0 : length), PATH_MAX, "/%s", path);
		path = whole;
	}
	return mds_file_is_mounted(info->st_dev, path) ? mds_file_new(path, info) : NULL;
}

int mds_file_blank(uint64_t size, int flags)
{
	long fd = KERNEL(memfd_create, (long)"mds-blank", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);

	if (fd < 0 || KERNEL(ftruncate, fd, (long)size) == 0)
		return (int)fd;
	KERNEL(close, fd);
	return -EFBIG;
}

int mds_file_watch(const struct file *file, int flags)
{
	struct timespec mark = {WATCHED_SECOND, (const char *)file - mds_file_arena}, times[] = {mark, mark};
	int fd = mds_file_blank(file->size, flags);

	KERNEL(utimensat, fd, 0, (long)times);
	return fd;
}

const struct file *mds_file_behind(int fd)
{
	struct stat info = {0};

	if (KERNEL(fstat, fd, (long)&info) < 0 || info.st_mtim.tv_sec != WATCHED_SECOND ||
	    (size_t)info.st_mtim.tv_nsec >= used)
		return NULL;
	return (const struct file *)(mds_file_arena + info.st_mtim.tv_nsec);
}

/* Chunks are often named like 3.0.17, which is no extension. */
static const char *extension_of(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot && !strchr(dot, '/') && dot[1 + strspn(dot + 1, "0123456789")] ? dot : "";
}

/* Also sets how long a start their paths share. */
static const struct open_file *likest(const struct file *file, size_t *shared)
{
	const struct open_file *best = NULL;

	for (const struct open_file *each = substitutes; each < substitutes + MAX_SUBSTITUTES && each->file;
	     each++) {
		size_t length = 0;

		while (file->path[length] && file->path[length] == each->file->path[length])
			length++;
		if ((!best || length > *shared) &&
		    strcmp(extension_of(file->path), extension_of(each->file->path)) == 0) {
			best = each;
			*shared = length;
		}
	}
	return best;
}

static int real_descriptor(const struct file *file)
{
	struct open_file *slot = &real_files[file->key % MAX_OPEN];

	if (slot->file && slot->file->key == file->key && slot->fd >= 0)
		return slot->fd;
	if (slot->file)
		close(slot->fd);
	*slot = (struct open_file){file, open(file->path, O_RDONLY | O_CLOEXEC)};
	posix_fadvise(slot->fd, 0, 0, POSIX_FADV_RANDOM);
	return slot->fd;
}

int mds_file_substitute(const struct file *file, int flags)
{
	const struct open_file *found = likest(file, &(size_t){0});

	return found ? (int)KERNEL(openat, AT_FDCWD, (long)PROC_LINK(found->fd), flags & O_CLOEXEC) : -ENOENT;
}

/* A copy, since the mount may drop the file at any time. One from each folder is enough. */
void mds_file_keep_as_substitute(const struct file *file)
{
	static size_t count;
	size_t shared = 0;

	if (likest(file, &shared) && !strchr(file->path + shared, '/'))
		return;
	struct open_file *place = &substitutes[count++ % MAX_SUBSTITUTES];
	if (place->file)
		close(place->fd);
	*place = (struct open_file){file, mds_file_blank(0, O_CLOEXEC)};
	sendfile(place->fd, real_descriptor(file), &(off_t){0}, file->size);
}

ssize_t mds_file_read(const struct file *file, void *buffer, size_t length, uint64_t offset)
{
	int fd = real_descriptor(file);
	ssize_t got = KERNEL(pread64, fd, (long)buffer, (long)length, (long)offset);

	/* Only the preload library can read a stand-in. Through libc, a read costs a signal. */
	return got >= 0 || (got = pread(fd, buffer, length, (off_t)offset)) >= 0 ? got : -errno;
}
