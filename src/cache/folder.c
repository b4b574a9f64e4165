#include "cache/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/mem.h"

static bool is_network_file_system(const struct statfs *info)
{
	static const uint32_t magics[] = {
	    0x6969,     /* NFS */
	    0xff534d42, /* CIFS */
	    0xfe534d42, /* SMB2 */
	    0x0bd00bd0, /* Lustre */
	    0x19830326, /* BeeGFS */
	    0x47504653, /* GPFS */
	    0x00c36400, /* Ceph */
	    0x5346414f, /* OpenAFS */
	    0x6b414653, /* kAFS */
	    0xaad7aaea, /* PanFS */
	    0x18031977, /* WekaFS */
	    0x01021997, /* 9P */
	    0x65735546, /* FUSE: sshfs, GlusterFS and their kin */
	};

	for (size_t i = 0; i < ARRAY_SIZE(magics); i++)
		if ((uint32_t)info->f_type == magics[i])
			return true;
	return false;
}

/* Judges a folder that may not exist yet by the nearest one above it that does. */
static bool is_local_and_writable(const char *path)
{
	AUTO_FREE char *nearest = mem_string(path);
	struct statfs info;

	while (statfs(nearest, &info) < 0) {
		char *slash = strrchr(nearest, '/');

		if (errno != ENOENT || !slash || slash == nearest)
			return false;
		*slash = '\0';
	}
	return !is_network_file_system(&info) && access(nearest, W_OK | X_OK) == 0;
}

static const char *absolute_variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] == '/' ? value : NULL;
}

/* Sets `*public` if the result is inside a folder where other users can write. */
static char *default_folder(bool *public)
{
	const char *chosen = getenv("MDSFS_CACHE_DIR");
	const char *xdg = absolute_variable("XDG_CACHE_HOME"), *home = absolute_variable("HOME");
	const char *scratch[] = {absolute_variable("SLURM_TMPDIR"), absolute_variable("TMPDIR"), "/var/tmp"};

	if (chosen && *chosen)
		return mem_string(chosen);
	if (xdg || home) {
		char *personal = xdg ? mem_printf("%s/mdsfs", xdg) : mem_printf("%s/.cache/mdsfs", home);

		if (is_local_and_writable(personal))
			return personal;
		free(personal);
	}
	*public = true;
	for (size_t i = 0; i < ARRAY_SIZE(scratch); i++)
		if (scratch[i] && is_local_and_writable(scratch[i]))
			return mem_printf("%s/mdsfs-cache-%u", scratch[i], geteuid());
	return mem_printf("/tmp/mdsfs-cache-%u", geteuid());
}

static int refuse_foreign(const char *path, struct error *error)
{
	struct stat info;

	if (lstat(path, &info) == 0 && (info.st_uid != geteuid() || !S_ISDIR(info.st_mode)))
		return error_set(error, -EACCES,
		                 "%s isn't a folder of your own; choose another with --cache-dir", path);
	return 0;
}

int folder_open(const char *folder, bool create, char path[PATH_MAX], struct error *error)
{
	bool public = false;
	AUTO_FREE char *base = folder ? mem_string(folder) : default_folder(&public);
	AUTO_FREE char *root = mem_printf("%s/v1", base);

	snprintf(path, PATH_MAX, "%s", root);
	if (!base[0])
		return error_set(error, -EINVAL, "--cache-dir is empty; name a folder on a local disk");
	int status = create ? file_make_folders(root, 0700) : 0;
	if ((public && refuse_foreign(base, error) < 0) || refuse_foreign(root, error) < 0)
		return -EACCES;
	if (status == 0) {
		int fd = realpath(root, path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

		if (fd >= 0) {
			fchmod(fd, 0700);
			return fd;
		}
		status = -errno;
	}
	return error_set(error, status,
	                 "%s: can't use it as the cache folder: %s; choose another with --cache-dir", base,
	                 strerror(-status));
}

void folder_dataset_name(const char *identity, char name[FOLDER_DATASET_NAME_SIZE])
{
	snprintf(name, FOLDER_DATASET_NAME_SIZE, "%016" PRIx64,
	         (uint64_t)XXH3_64bits(identity, strlen(identity)));
}

void folder_each_dataset(int root, void (*visit)(void *context, const char *name, int dataset), void *context)
{
	DIR *listing = file_list(root, ".");

	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		size_t digits = strspn(entry->d_name, "0123456789abcdef");

		if (digits != FOLDER_DATASET_NAME_SIZE - 1 || entry->d_name[digits])
			continue;
		AUTO_CLOSE int dataset =
		    openat(root, entry->d_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		if (dataset >= 0)
			visit(context, entry->d_name, dataset);
	}
	if (listing)
		closedir(listing);
}

int folder_lock_dataset(int dataset, bool exclusive)
{
	struct flock lock = {.l_type = exclusive ? F_WRLCK : F_RDLCK};
	int fd = openat(dataset, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;
	if (TEMP_FAILURE_RETRY(fcntl(fd, exclusive ? F_OFD_SETLK : F_OFD_SETLKW, &lock)) == 0)
		return fd;
	int status = errno == EACCES ? -EAGAIN : -errno;
	close(fd);
	return status;
}

bool folder_dataset_in_use(int dataset, int own_lock)
{
	struct flock lock = {.l_type = F_WRLCK};
	AUTO_CLOSE int opened = own_lock < 0 ? openat(dataset, "lock", O_RDONLY | O_CLOEXEC) : -1;

	return fcntl(own_lock < 0 ? opened : own_lock, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
