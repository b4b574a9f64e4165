#include "pack/verify.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "archive/format.h"
#include "base/file.h"
#include "base/mem.h"
#include "pack/walk.h"

#define PIECE (64 * KIB)

struct check {
	struct archive_extraction extraction;
	const char *folder;
	int folder_fd;
	uint64_t files;
	struct error error;
};

static int compare(const struct walk_file *original, const char *packed, struct error *error)
{
	char piece[PIECE + 1];
	uint64_t done = 0;

	do {
		size_t size = min_u64(original->size - done, PIECE);
		int status = walk_read(original, piece, size, done + size == original->size, error);

		if (status < 0)
			return status;
		if (size > 0 && memcmp(piece, packed + done, size) != 0)
			return error_set(error, -EBADMSG, "%s/%s differs from its packed copy",
			                 original->root, original->path);
		done += size;
	} while (done < original->size);
	return 0;
}

static int check_member(struct archive_extraction *extraction, const char *path, enum index_kind kind,
                        const void *data, uint64_t size)
{
	struct check *check = container_of(extraction, struct check, extraction);

	if (kind != INDEX_FILE)
		return 0;
	check->files++;

	AUTO_CLOSE int fd = openat(check->folder_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return error_set(&check->error, -errno, "%s/%s: %s", check->folder, path, strerror(errno));
	return compare(&(struct walk_file){.root = check->folder, .path = path, .fd = fd, .size = size}, data,
	               &check->error);
}

static int check_shard(struct check *check, const char *shard, const char *format)
{
	AUTO_FREE char *name = mem_printf("shard.%s", format);
	AUTO_CLOSE int fd = open(shard, O_RDONLY | O_CLOEXEC);
	struct error cause = {""};
	struct stat info;

	if (fd < 0 || fstat(fd, &info) < 0)
		return error_set(&check->error, -errno, "%s: %s", shard, strerror(errno));
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);

	size_t size = (size_t)info.st_size;
	void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED)
		return error_set(&check->error, -errno, "%s: %s", shard, strerror(errno));
	madvise(bytes, size, MADV_SEQUENTIAL);
	check->extraction =
	    (struct archive_extraction){.archive = {name, bytes, size}, .visit = check_member};

	int status = archive_extract(&check->extraction, &cause);
	munmap(bytes, size);
	if (!check->error.text[0])
		check->error = cause;
	return status;
}

int verify_shard(const char *shard, const char *format, const char *folder, uint64_t files,
                 struct error *error)
{
	AUTO_CLOSE int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct check check = {.folder = folder, .folder_fd = folder_fd};

	if (folder_fd < 0)
		return error_set(error, -errno, "%s: %s", folder, strerror(errno));

	int status = check_shard(&check, shard, format);
	if (status < 0)
		return error_set(error, status, "verifying failed: %s", check.error.text);
	if (check.files != files)
		return error_set(error, -EBADMSG,
		                 "verifying failed: a shard gives back %llu of its %llu files",
		                 (unsigned long long)check.files, (unsigned long long)files);
	return 0;
}
