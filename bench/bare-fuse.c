/* The least that a FUSE file system which sees opens can cost: bare-fuse FOLDER DIR.
 *
 * It shows a local folder, has the kernel cache everything, and answers each open at once from one thread.
 */
#define FUSE_USE_VERSION 35
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <stdio.h>
#include <unistd.h>

static int root;

static const char *relative(const char *path)
{
	return path[1] ? path + 1 : ".";
}

static int on_getattr(const char *path, struct stat *out, struct fuse_file_info *file)
{
	(void)file;
	return fstatat(root, relative(path), out, 0) < 0 ? -errno : 0;
}

static int on_readdir(const char *path, void *reply, fuse_fill_dir_t add, off_t offset,
                      struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
	DIR *listing = fdopendir(openat(root, relative(path), O_RDONLY));

	(void)offset, (void)file, (void)flags;
	if (!listing)
		return -EIO;
	for (struct dirent *entry; (entry = readdir(listing));)
		add(reply, entry->d_name, &(struct stat){.st_mode = DTTOIF(entry->d_type)}, 0, 0);
	return closedir(listing);
}

static int on_read(const char *path, char *out, size_t size, off_t offset, struct fuse_file_info *file)
{
	int fd = openat(root, relative(path), O_RDONLY);
	ssize_t got = pread(fd, out, size, offset);

	(void)file;
	close(fd);
	return got < 0 ? -EIO : (int)got;
}

int main(int argc, char **argv)
{
	static const struct fuse_operations operations = {
	    .getattr = on_getattr, .readdir = on_readdir, .read = on_read};

	if (argc != 3 || (root = open(argv[1], O_RDONLY | O_DIRECTORY)) < 0) {
		fputs("usage: bare-fuse FOLDER DIR\n", stderr);
		return 2;
	}
	char *options[] = {argv[0], "-f", "-s", "-oro,kernel_cache,entry_timeout=3600,attr_timeout=3600",
	                   argv[2]};
	return fuse_main(5, options, &operations, NULL);
}
