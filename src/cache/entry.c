#include "cache/entry.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/xattr.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/mem.h"
#include "cache/wide-checksum.h"

#define MAP_MAGIC "mdsblock"
#define MAP_VERSION 1
#define MAP_LOCK_TIMEOUT (500 * MILLISECOND)

struct map_header {
	char magic[8];
	uint32_t version, block_size;
	uint64_t copy;
	uint64_t checksum; /* of the fields above */
};

_Static_assert(sizeof(struct map_header) == ENTRY_MAP_HEADER_SIZE, "a stored format");

static int damaged_unless_passing(int status)
{
	return cache_may_pass(status) ? status : -EBADMSG;
}

static uint64_t take_hex(struct cursor *c)
{
	static const char digits[16] = {'0', '1', '2', '3', '4', '5', '6', '7',
	                                '8', '9', 'a', 'b', 'c', 'd', 'e', 'f'};
	uint64_t value = 0;

	for (int i = 0; i < 16; i++) {
		const char *digit = memchr(digits, cursor_u8(c), sizeof(digits));

		if (!digit)
			cursor_fail(c);
		value = value << 4 | (digit ? (uint64_t)(digit - digits) : 0);
	}
	return value;
}

static void parse_name(const char *name, struct entry_file *file)
{
	struct cursor c = cursor_make(name, strlen(name));

	file->key.high = take_hex(&c);
	file->key.low = take_hex(&c);
	const char *suffix = (const char *)c.at;
	if (c.failed || name[0] != file->path[0]) {
		file->kind = ENTRY_JUNK;
	} else if (!*suffix || strcmp(suffix, ".sum") == 0) {
		file->kind = *suffix ? ENTRY_SUM : ENTRY_WHOLE;
	} else if (strcmp(suffix, ".map") == 0) {
		file->kind = ENTRY_MAP;
	} else {
		bool dotted = cursor_u8(&c) == '.';

		file->copy = take_hex(&c);
		file->kind = dotted && !c.failed && !c.left ? ENTRY_DATA : ENTRY_JUNK;
	}
}

static void parse_segment_name(const char *name, struct entry_file *file)
{
	struct cursor c = cursor_make(name, strlen(name));

	file->copy = take_hex(&c);
	file->kind = !c.failed && !c.left && cache_is_segment(file->copy) ? ENTRY_SEGMENT : ENTRY_JUNK;
}

bool entry_each_in(int dataset, const char *subfolder,
                   bool (*visit)(void *context, const struct entry_file *file), void *context)
{
	DIR *listing = file_list(dataset, subfolder);
	char path[NAME_MAX + 3];
	bool more = true;

	if (!listing)
		return !cache_may_pass(-errno);
	for (struct dirent *entry; more && (entry = readdir(listing));) {
		struct entry_file file = {.path = path};

		if (entry->d_name[0] == '.')
			continue;
		snprintf(path, sizeof(path), "%c/%s", *subfolder, entry->d_name);
		(strcmp(subfolder, CACHE_SEGMENTS) == 0 ? parse_segment_name : parse_name)(entry->d_name,
		                                                                           &file);
		more = visit(context, &file);
	}
	closedir(listing);
	return more;
}

bool entry_each(int dataset, bool (*visit)(void *context, const struct entry_file *file), void *context)
{
	for (const char *letter = CACHE_SEGMENTS "0123456789abcdef"; *letter; letter++)
		if (!entry_each_in(dataset, (char[]){*letter, '\0'}, visit, context))
			return false;
	return true;
}

uint64_t entry_checksum(struct index_key key, uint64_t block, const void *data, uint64_t size)
{
#ifdef __x86_64__
	uint64_t sum = (__builtin_cpu_supports("avx2") ? wide_checksum
	                                               : XXH3_64bits_withSeed)(data, size, key.low + block);
#else
	uint64_t sum = XXH3_64bits_withSeed(data, size, key.low + block);
#endif

	return sum ? sum : 1;
}

void entry_path(struct index_key key, const char *suffix, char path[CACHE_PATH_SIZE])
{
	index_key_path(key, path);
	memcpy(path + INDEX_KEY_PATH_SIZE - 1, suffix, strlen(suffix) + 1);
}

uint64_t entry_random_copy(void)
{
	uint64_t number = clock_now();

	while (getrandom(&number, sizeof(number), 0) < 0 && errno == EINTR)
		;
	return number | 1;
}

int entry_create_file(int dataset, const char *path)
{
	int fd = openat(dataset, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 && errno == ENOENT) {
		char subfolder[] = {path[0], '\0'};

		if (mkdirat(dataset, subfolder, 0700) == 0 || errno == EEXIST)
			fd = openat(dataset, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	}
	return fd < 0 ? -errno : fd;
}

/* A reader that believes an object is ready may open it by name at any moment, so a name never holds a part.
 */
static int write_and_rename(int dataset, struct index_key key, const char *suffix, const void *data,
                            uint64_t size, const uint64_t *sum, unsigned rename_flags)
{
	static _Thread_local uint64_t serial;
	char temporary[CACHE_PATH_SIZE], path[CACHE_PATH_SIZE], ending[24];

	serial = serial ? serial + 2 : entry_random_copy();
	snprintf(ending, sizeof(ending), ".tmp%016" PRIx64, serial);
	entry_path(key, ending, temporary);
	entry_path(key, suffix, path);

	int fd = entry_create_file(dataset, temporary);
	if (fd < 0)
		return fd;
	int status = file_write_at(fd, data, size, 0);
	if (status == 0 && sum && fsetxattr(fd, ENTRY_XATTR, sum, sizeof(*sum), 0) < 0)
		status = -errno;
	if (close(fd) < 0 && status == 0)
		status = -errno;
	bool written = status == 0;
	if (written && renameat2(dataset, temporary, dataset, path, rename_flags) < 0)
		status = -errno;
	/* NFS has no RENAME_NOREPLACE, and to gVisor's a name that has been removed still exists. */
	if (written && (status == -EINVAL || (status == -EEXIST && faccessat(dataset, path, F_OK, 0) < 0)))
		status = renameat(dataset, temporary, dataset, path) < 0 ? -errno : 0;
	if (status < 0)
		unlinkat(dataset, temporary, 0);
	return status;
}

int entry_write_whole(int dataset, struct index_key key, const void *data, uint64_t size, bool xattrs)
{
	uint64_t sum = entry_checksum(key, 0, data, size);
	int status = xattrs ? 0 : write_and_rename(dataset, key, ".sum", &sum, sizeof(sum), NULL, 0);

	return status < 0
	           ? status
	           : write_and_rename(dataset, key, "", data, size, xattrs ? &sum : NULL, RENAME_NOREPLACE);
}

int entry_open_file(int dataset, const char *path, int flags)
{
	int fd = openat(dataset, path, flags | O_NOATIME | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static int read_whole_sum(int dataset, struct index_key key, int fd, uint64_t *sum)
{
	char path[CACHE_PATH_SIZE];

	if (fgetxattr(fd, ENTRY_XATTR, sum, sizeof(*sum)) == sizeof(*sum))
		return 0;
	if (errno == ENOMEM || errno == EIO)
		return -errno;
	entry_path(key, ".sum", path);
	AUTO_CLOSE int sidecar = entry_open_file(dataset, path, O_RDONLY);
	return sidecar < 0 ? sidecar : file_read_at(sidecar, sum, sizeof(*sum), 0);
}

int entry_read_whole(int dataset, struct index_key key, void *data, uint64_t size)
{
	char path[CACHE_PATH_SIZE];
	struct stat info;
	uint64_t sum = 0;

	entry_path(key, "", path);
	AUTO_CLOSE int fd = entry_open_file(dataset, path, O_RDONLY);
	if (fd < 0)
		return fd;
	int status = fstat(fd, &info) < 0 ? -errno : read_whole_sum(dataset, key, fd, &sum);
	if (status == 0)
		status = (uint64_t)info.st_size == size ? file_read_at(fd, data, size, 0) : -EBADMSG;
	return status == 0 && entry_checksum(key, 0, data, size) == sum ? 0 : damaged_unless_passing(status);
}

static struct map_header make_header(struct index_key key, uint64_t copy)
{
	struct map_header header = {.version = MAP_VERSION, .block_size = CACHE_BLOCK, .copy = copy};

	memcpy(header.magic, MAP_MAGIC, sizeof(header.magic));
	header.checksum = entry_checksum(key, 0, &header, offsetof(struct map_header, checksum));
	return header;
}

int entry_open_map(int dataset, struct index_key key, int flags, int lock, struct entry_map *map)
{
	char path[CACHE_PATH_SIZE];
	struct map_header header;

	entry_path(key, ".map", path);
	map->fd = entry_open_file(dataset, path, flags);
	if (map->fd < 0)
		return map->fd;
	int status = file_lock(map->fd, lock, MAP_LOCK_TIMEOUT);
	if (status == 0)
		status = file_read_at(map->fd, &header, sizeof(header), 0);
	if (status == 0 && cache_is_sparse(header.copy)) {
		struct map_header right = make_header(key, header.copy);

		map->copy = header.copy;
		if (memcmp(&header, &right, sizeof(header)) == 0)
			return 0;
	}
	close(map->fd);
	map->fd = -1;
	return damaged_unless_passing(status);
}

int entry_create_sparse(int dataset, struct index_key key)
{
	struct map_header header = make_header(key, entry_random_copy());
	char path[CACHE_PATH_SIZE];

	cache_data_path(key, header.copy, path);
	AUTO_CLOSE int data = entry_create_file(dataset, path);
	if (data < 0)
		return data;
	int status = write_and_rename(dataset, key, ".map", &header, sizeof(header), NULL, RENAME_NOREPLACE);
	if (status < 0)
		unlinkat(dataset, path, 0);
	return status;
}

int entry_read_sums(const struct entry_map *map, uint64_t first, uint64_t *sums, uint64_t count)
{
	memset(sums, 0, count * sizeof(*sums));
	int status =
	    file_read_at(map->fd, sums, count * sizeof(*sums), ENTRY_MAP_HEADER_SIZE + first * sizeof(*sums));
	return status == -ENODATA ? 0 : status;
}

static void sum_blocks(struct index_key key, uint64_t offset, const uint8_t *data, uint64_t length,
                       uint64_t *sums)
{
	for (uint64_t at = 0; at < length; at += CACHE_BLOCK)
		*sums++ = entry_checksum(key, (offset + at) / CACHE_BLOCK, data + at,
		                         min_u64(CACHE_BLOCK, length - at));
}

static int open_data(int dataset, struct index_key key, const struct entry_map *map, int flags)
{
	char path[CACHE_PATH_SIZE];

	cache_data_path(key, map->copy, path);
	return entry_open_file(dataset, path, flags);
}

int entry_write_data(int dataset, struct index_key key, const struct entry_map *map, uint64_t offset,
                     const void *data, uint64_t length, uint64_t *sums)
{
	/* A file takes one write at a time, and in the kernel the others would spin while they wait. */
	static pthread_mutex_t turns[] = {[0 ... 63] = PTHREAD_MUTEX_INITIALIZER};
	pthread_mutex_t *turn = &turns[key.low % ARRAY_SIZE(turns)];
	AUTO_CLOSE int fd = open_data(dataset, key, map, O_WRONLY);

	sum_blocks(key, offset, data, length, sums);
	if (fd < 0)
		return fd;
	pthread_mutex_lock(turn);
	int status = file_write_at(fd, data, length, offset);
	pthread_mutex_unlock(turn);
	return status;
}

int entry_write_sums(const struct entry_map *map, uint64_t first, const uint64_t *sums, uint64_t count)
{
	return file_write_at(map->fd, sums, count * sizeof(*sums),
	                     ENTRY_MAP_HEADER_SIZE + first * sizeof(*sums));
}

int entry_write_blocks(int dataset, struct index_key key, const struct entry_map *map, uint64_t offset,
                       const void *data, uint64_t length)
{
	uint64_t count = divide_up(length, CACHE_BLOCK);
	AUTO_FREE uint64_t *sums = mem_zero(count, sizeof(*sums));
	int status = entry_write_data(dataset, key, map, offset, data, length, sums);

	return status < 0 ? status : entry_write_sums(map, offset / CACHE_BLOCK, sums, count);
}

int entry_read_blocks(int dataset, struct index_key key, const struct entry_map *map, uint64_t offset,
                      void *data, uint64_t length)
{
	uint64_t count = divide_up(length, CACHE_BLOCK);
	AUTO_FREE uint64_t *stored = mem_zero(2 * count, sizeof(*stored));
	uint64_t *found = stored + count;

	int status = entry_read_sums(map, offset / CACHE_BLOCK, stored, count);
	if (status < 0)
		return damaged_unless_passing(status);
	for (uint64_t i = 0; i < count; i++)
		if (!stored[i])
			return -ENOENT;
	AUTO_CLOSE int fd = open_data(dataset, key, map, O_RDONLY);
	status = fd < 0 ? fd : file_read_at(fd, data, length, offset);
	if (status < 0)
		return damaged_unless_passing(status);
	sum_blocks(key, offset, data, length, found);
	return memcmp(stored, found, count * sizeof(*stored)) == 0 ? 0 : -EBADMSG;
}

/* Whoever still goes by the old name finds nothing, and the header gives the new one only at the end. */
int entry_remove_blocks(int dataset, struct index_key key, const struct entry_map *map, uint64_t offset,
                        uint64_t length, uint64_t *freed)
{
	struct map_header header = make_header(key, entry_random_copy());
	char old_path[CACHE_PATH_SIZE], path[CACHE_PATH_SIZE];
	uint64_t count = divide_up(length, CACHE_BLOCK);
	AUTO_FREE uint64_t *none = mem_zero(count, sizeof(*none));
	AUTO_CLOSE int fd = open_data(dataset, key, map, O_WRONLY);

	if (fd < 0 || !cache_pin(fd, F_WRLCK))
		return fd < 0 ? fd : errno == EINVAL ? -ENODATA : -EBUSY;
	cache_data_path(key, map->copy, old_path);
	cache_data_path(key, header.copy, path);
	uint64_t before = entry_disk_use(dataset, old_path);
	if (renameat(dataset, old_path, dataset, path) < 0)
		return -errno;
	if (entry_write_sums(map, offset / CACHE_BLOCK, none, count) < 0 ||
	    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
	              (off_t)(count * CACHE_BLOCK)) < 0 ||
	    file_write_at(map->fd, &header, sizeof(header), 0) < 0) {
		*freed += entry_unlink(dataset, path);
		return -ENODATA;
	}
	*freed += before - min_u64(before, entry_disk_use(dataset, path));
	return 0;
}

uint64_t entry_disk_use(int dataset, const char *path)
{
	struct stat info;

	return fstatat(dataset, path, &info, AT_SYMLINK_NOFOLLOW) < 0
	           ? 0
	           : (uint64_t)info.st_blocks * 512 + ENTRY_NAME_COST;
}

uint64_t entry_unlink(int dataset, const char *path)
{
	uint64_t bytes = entry_disk_use(dataset, path);

	return bytes && unlinkat(dataset, path, 0) == 0 ? bytes : 0;
}

uint64_t entry_remove(int dataset, struct index_key key)
{
	static const char *const suffixes[] = {"", ".sum", ".map"};
	char path[CACHE_PATH_SIZE];
	struct entry_map map;
	uint64_t bytes = 0;

	int status = entry_open_map(dataset, key, O_RDONLY, LOCK_SH, &map);
	if (cache_may_pass(status))
		return 0; /* without the map, its data would stay behind */
	if (status == 0) {
		close(map.fd);
		cache_data_path(key, map.copy, path);
		bytes += entry_unlink(dataset, path);
	}
	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		entry_path(key, suffixes[i], path);
		bytes += entry_unlink(dataset, path);
	}
	return bytes;
}
