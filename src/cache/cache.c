#include "cache/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/fault.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "cache/entry.h"
#include "cache/folder.h"
#include "cache/ledger.h"

#define RETRY_DISK_AFTER (5 * SECOND)
/* Younger temporary files may be another mount's work in progress. */
#define JUNK_AGE_SECONDS 600
#define MAP_PAGE 4096

struct cache {
	char *path;
	int root, dataset, lock;
	struct ledger *ledger; /* NULL if the folder couldn't be made */
	uint64_t disk_block;
	uint64_t checksum_cost; /* of a whole object */
	bool xattrs;
	_Atomic uint64_t writing; /* reserved, and not yet where a survey would find it */
	_Atomic uint64_t refused_until;
	_Atomic bool warned, gone;
};

static int note_refusal(struct cache *cache, int status)
{
	struct stat folder;

	cache->refused_until = clock_now() + RETRY_DISK_AFTER;
	if (status == -ENOENT && fstat(cache->dataset, &folder) == 0 && folder.st_nlink == 0)
		cache->gone = true;
	if (!atomic_exchange(&cache->warned, true))
		log_line("warning: can't write to the cache in %s: %s; reads go on, but what is fetched "
		         "isn't kept",
		         cache->path, strerror(-status));
	return status;
}

static bool is_writable(const struct cache *cache)
{
	return cache->ledger && clock_now() >= cache->refused_until;
}

/* Writes the dataset's name, and learns from that file what a checksum costs here. */
static void label_dataset(struct cache *cache, const char *name)
{
	AUTO_CLOSE int fd = openat(cache->dataset, "source", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	struct stat before = {0}, after = {0};
	uint64_t sum = 0;

	if (fd < 0 || file_write_at(fd, name, strlen(name), 0) < 0 || ftruncate(fd, (off_t)strlen(name)) < 0)
		return;
	fstat(fd, &before);
	cache->xattrs = fsetxattr(fd, ENTRY_XATTR, &sum, sizeof(sum), 0) == 0;
	fstat(fd, &after);
	fremovexattr(fd, ENTRY_XATTR);
	if (cache->xattrs)
		cache->checksum_cost = (uint64_t)(after.st_blocks - before.st_blocks) * 512;
}

static int open_dataset(struct cache *cache, const struct cache_config *config, const char *name)
{
	struct statvfs disk;

	if (mkdirat(cache->root, name, 0700) < 0 && errno != EEXIST)
		return -errno;
	cache->dataset = openat(cache->root, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (cache->dataset < 0)
		return -errno;
	if (fstatvfs(cache->dataset, &disk) == 0)
		cache->disk_block = clamp_u64(disk.f_frsize, 512, CACHE_BLOCK);
	cache->checksum_cost = cache->disk_block + ENTRY_NAME_COST;
	cache->lock = folder_lock_dataset(cache->dataset, false);
	label_dataset(cache, config->name);
	cache->ledger = ledger_new(cache->root, name, cache->dataset, cache->lock, config->limit);
	return 0;
}

int cache_open(const struct cache_config *config, struct cache **out, struct error *error)
{
	struct cache *cache = mem_new(struct cache);
	char root_path[PATH_MAX], name[FOLDER_DATASET_NAME_SIZE];

	cache->dataset = cache->lock = -1;
	cache->disk_block = 4096;
	cache->root = folder_open(config->folder, true, root_path, error);
	folder_dataset_name(config->identity, name);
	cache->path = mem_printf("%s/%s", root_path, name);

	int status = cache->root < 0 ? cache->root : open_dataset(cache, config, name);
	if (status == -ENOSPC || status == -EDQUOT || status == -EROFS) {
		note_refusal(cache, status);
	} else if (status < 0) {
		if (cache->root >= 0)
			error_set(error, status, "%s: %s; choose another folder with --cache-dir",
			          cache->path, strerror(-status));
		cache_close(cache);
		return status;
	}
	*out = cache;
	return 0;
}

void cache_close(struct cache *cache)
{
	if (!cache)
		return;
	ledger_free(cache->ledger);
	file_close_variable(&cache->lock);
	file_close_variable(&cache->dataset);
	file_close_variable(&cache->root);
	free(cache->path);
	free(cache);
}

const char *cache_path(const struct cache *cache)
{
	return cache->path;
}

int cache_folder(const struct cache *cache)
{
	return cache->dataset;
}

bool cache_is_gone(const struct cache *cache)
{
	return cache->gone;
}

struct cache_usage cache_usage(struct cache *cache)
{
	struct cache_usage usage = cache->ledger ? ledger_usage(cache->ledger) : (struct cache_usage){0};

	usage.writable = is_writable(cache);
	if (!usage.writable)
		usage.room = 0;
	return usage;
}

static uint64_t file_cost(const struct cache *cache, uint64_t size)
{
	return divide_up(size, cache->disk_block) * cache->disk_block + ENTRY_NAME_COST;
}

uint64_t cache_cost(const struct cache *cache, uint64_t size)
{
	return file_cost(cache, size) + cache->checksum_cost;
}

uint64_t cache_blocks_cost(const struct cache *cache, uint64_t length)
{
	uint64_t blocks = divide_up(length, CACHE_BLOCK);
	uint64_t map_pages = divide_up(blocks * sizeof(uint64_t), MAP_PAGE) + 2;

	return cache_cost(cache, length) + (blocks + 2) * ENTRY_NAME_COST +
	       map_pages * max_u64(MAP_PAGE, cache->disk_block);
}

static int reserve(struct cache *cache, uint64_t cost)
{
	if (!is_writable(cache))
		return -ENOSPC;
	cache->writing += cost;
	int status = fault_strikes(FAULT_CACHE) ? -EIO : ledger_reserve(cache->ledger, cost);
	if (status < 0)
		cache->writing -= cost;
	return status == 0 || status == -ENOSPC ? status : note_refusal(cache, status);
}

/* Closes the books on a write for which `cost` was reserved. -EEXIST means that another mount got there
 * first. */
static int settle(struct cache *cache, uint64_t cost, int status)
{
	cache->writing -= cost;
	if (status < 0)
		ledger_release(cache->ledger, cost);
	return status == 0 || status == -EEXIST ? 0 : note_refusal(cache, status);
}

int cache_put(struct cache *cache, struct index_key key, const void *data, uint64_t size)
{
	uint64_t cost = cache_cost(cache, size);
	int status = reserve(cache, cost);

	if (status < 0)
		return status;
	status = entry_write_whole(cache->dataset, key, data, size, cache->xattrs);
	if (status == -EEXIST) {
		/* Callers go on to trust the file by its name, so one that we didn't write has to be checked.
		 */
		AUTO_FREE void *theirs = mem_alloc(size);

		if (cache_get(cache, key, theirs, size) < 0 || memcmp(theirs, data, size) != 0) {
			cache_remove(cache, key);
			status = entry_write_whole(cache->dataset, key, data, size, cache->xattrs);
		}
	}
	return settle(cache, cost, status);
}

int cache_get(struct cache *cache, struct index_key key, void *data, uint64_t size)
{
	int status = cache->dataset < 0 ? -ENOENT : entry_read_whole(cache->dataset, key, data, size);

	if (status == -EBADMSG)
		cache_remove(cache, key);
	return status;
}

static int open_map(struct cache *cache, struct index_key key, uint64_t *copy, int flags,
                    struct entry_map *map)
{
	int status = cache->dataset < 0 ? -ENOENT : entry_open_map(cache->dataset, key, flags, map);

	if (status == -EBADMSG)
		cache_remove(cache, key);
	if (status == 0 && *copy && *copy != map->copy) {
		close(map->fd);
		return -ESTALE;
	}
	if (status == 0)
		*copy = map->copy;
	return *copy && (status == -ENOENT || status == -EBADMSG) ? -ESTALE : status;
}

static int create_sparse(struct cache *cache, struct index_key key)
{
	uint64_t cost = file_cost(cache, 0) + file_cost(cache, ENTRY_MAP_HEADER_SIZE);
	int status = reserve(cache, cost);

	return status < 0 ? status : settle(cache, cost, entry_create_sparse(cache->dataset, key));
}

/* The blocks that the map doesn't claim yet, and the pages of the map itself that are still holes. */
static uint64_t blocks_cost(const struct cache *cache, const struct entry_map *map, uint64_t offset,
                            uint64_t length)
{
	uint64_t first = offset / CACHE_BLOCK, count = divide_up(length, CACHE_BLOCK), cost = 0;
	uint64_t page = (ENTRY_MAP_HEADER_SIZE + first * sizeof(uint64_t)) / MAP_PAGE * MAP_PAGE;
	AUTO_FREE uint64_t *sums = mem_zero(count, sizeof(*sums));

	entry_read_sums(map, first, sums, count);
	for (uint64_t i = 0; i < count; i++)
		if (!sums[i])
			cost += file_cost(cache, min_u64(CACHE_BLOCK, length - i * CACHE_BLOCK));
	for (; page < ENTRY_MAP_HEADER_SIZE + (first + count) * sizeof(uint64_t); page += MAP_PAGE)
		if (lseek(map->fd, (off_t)page, SEEK_DATA) != (off_t)page)
			cost += max_u64(MAP_PAGE, cache->disk_block);
	return cost;
}

/* Staged files have no holes, so their size shows what another mount, or an earlier try, has paid for. */
static uint64_t growth_cost(const struct cache *cache, const char *path, uint64_t end)
{
	struct stat info;
	uint64_t size =
	    fstatat(cache->dataset, path, &info, AT_SYMLINK_NOFOLLOW) < 0 ? 0 : (uint64_t)info.st_size;

	return end > size ? file_cost(cache, end) - file_cost(cache, size) : 0;
}

/* Stages the blocks if `staged` isn't NULL. */
static int write_blocks(struct cache *cache, struct index_key key, uint64_t *copy, uint64_t offset,
                        const void *data, uint64_t length, uint64_t *staged)
{
	char path[CACHE_PATH_SIZE];
	struct entry_map map;

	if (!is_writable(cache))
		return -ENOSPC;
	int status = open_map(cache, key, copy, O_RDWR, &map);
	if (status == -ENOENT || status == -EBADMSG) {
		status = create_sparse(cache, key);
		if (status < 0)
			return status;
		status = open_map(cache, key, copy, O_RDWR, &map);
	}
	if (status < 0)
		return status == -ESTALE || status == -ENOENT ? -ESTALE : note_refusal(cache, status);

	AUTO_CLOSE int fd = map.fd;
	cache_data_path(key, map.copy, path);
	uint64_t cost =
	    staged ? growth_cost(cache, path, offset + length) : blocks_cost(cache, &map, offset, length);
	status = reserve(cache, cost);
	if (status < 0)
		return status;
	status = staged ? entry_write_data(cache->dataset, key, &map, offset, data, length, staged)
	                : entry_write_blocks(cache->dataset, key, &map, offset, data, length);
	if (status != -ENOENT)
		return settle(cache, cost, status);
	cache->writing -= cost;
	ledger_release(cache->ledger, cost);
	cache_remove(cache, key); /* the map has outlived its data file */
	return -ESTALE;
}

int cache_put_blocks(struct cache *cache, struct index_key key, uint64_t *copy, uint64_t offset,
                     const void *data, uint64_t length)
{
	return write_blocks(cache, key, copy, offset, data, length, NULL);
}

int cache_stage_blocks(struct cache *cache, struct index_key key, uint64_t *copy, uint64_t offset,
                       const void *data, uint64_t length, uint64_t *sums)
{
	return write_blocks(cache, key, copy, offset, data, length, sums);
}

int cache_publish_blocks(struct cache *cache, struct index_key key, uint64_t copy, const uint64_t *sums,
                         uint64_t count)
{
	char path[CACHE_PATH_SIZE];
	struct entry_map map;
	int status = open_map(cache, key, &copy, O_RDWR, &map);

	if (status < 0)
		return status;
	AUTO_CLOSE int fd = map.fd;
	entry_path(key, ".map", path);
	uint64_t cost = growth_cost(cache, path, ENTRY_MAP_HEADER_SIZE + count * sizeof(*sums));
	status = reserve(cache, cost);
	return status < 0 ? status : settle(cache, cost, entry_write_sums(&map, 0, sums, count));
}

int cache_get_blocks(struct cache *cache, struct index_key key, uint64_t *copy, uint64_t offset, void *data,
                     uint64_t length)
{
	struct entry_map map;
	int status = open_map(cache, key, copy, O_RDONLY, &map);

	if (status < 0)
		return status;
	AUTO_CLOSE int fd = map.fd;
	return entry_read_blocks(cache->dataset, key, &map, offset, data, length);
}

int cache_list_blocks(struct cache *cache, struct index_key key, uint64_t *copy, uint8_t *held,
                      uint64_t count)
{
	struct entry_map map;
	uint64_t sums[1024];
	int status = open_map(cache, key, copy, O_RDONLY, &map);

	memset(held, 0, count);
	if (status < 0)
		return status;
	AUTO_CLOSE int fd = map.fd;
	for (uint64_t first = 0; status == 0 && first < count; first += ARRAY_SIZE(sums)) {
		uint64_t step = min_u64(ARRAY_SIZE(sums), count - first);

		status = entry_read_sums(&map, first, sums, step);
		for (uint64_t i = 0; i < step; i++)
			held[first + i] = sums[i] != 0;
	}
	return status;
}

uint64_t cache_remove(struct cache *cache, struct index_key key)
{
	uint64_t bytes = cache->ledger ? entry_remove(cache->dataset, key) : 0;

	if (bytes)
		ledger_release(cache->ledger, bytes);
	return bytes;
}

void cache_trim(struct cache *cache)
{
	if (cache->ledger)
		ledger_trim(cache->ledger);
}

struct survey {
	struct cache *cache;
	bool (*found)(void *context, struct index_key key, uint64_t bytes);
	void *context;
	struct timespec start;
	uint64_t bytes;
};

static bool is_leftover(int dataset, const struct entry_file *file)
{
	char path[CACHE_PATH_SIZE];
	struct entry_map map;

	if (file->kind == ENTRY_SUM) {
		entry_path(file->key, "", path);
		return !entry_disk_use(dataset, path);
	}
	if (file->kind != ENTRY_DATA)
		return file->kind == ENTRY_JUNK;
	int status = entry_open_map(dataset, file->key, O_RDONLY, &map);
	if (status < 0)
		return status == -ENOENT || status == -EBADMSG;
	close(map.fd);
	return map.copy != file->copy;
}

static bool survey_file(void *context, const struct entry_file *file)
{
	struct survey *survey = context;
	int dataset = survey->cache->dataset;
	struct stat info;

	if (fstatat(dataset, file->path, &info, AT_SYMLINK_NOFOLLOW) < 0)
		return true;
	/* What was written since the start is counted by the ledger. File times lag the clock, never lead it.
	 */
	bool newer = info.st_ctim.tv_sec == survey->start.tv_sec
	                 ? info.st_ctim.tv_nsec > survey->start.tv_nsec
	                 : info.st_ctim.tv_sec > survey->start.tv_sec;
	bool ours = newer && info.st_ctim.tv_sec <= time(NULL) + 1;
	bool theirs = cache_usage(survey->cache).shared &&
	              info.st_ctim.tv_sec + JUNK_AGE_SECONDS > survey->start.tv_sec;
	if (!ours && !theirs && is_leftover(dataset, file) && unlinkat(dataset, file->path, 0) == 0)
		return true;
	uint64_t bytes = (uint64_t)info.st_blocks * 512 + ENTRY_NAME_COST;
	if (!ours || file->kind == ENTRY_DATA || file->kind == ENTRY_MAP)
		survey->bytes += bytes;
	if (file->kind != ENTRY_WHOLE && file->kind != ENTRY_DATA)
		return true;
	return survey->found(survey->context, file->key, bytes);
}

void cache_survey(struct cache *cache, bool (*found)(void *context, struct index_key key, uint64_t bytes),
                  void *context)
{
	struct survey survey = {.cache = cache, .found = found, .context = context};

	if (!cache->ledger)
		return;
	ledger_begin_recount(cache->ledger);
	survey.bytes = cache->writing;
	clock_gettime(CLOCK_REALTIME, &survey.start);
	if (entry_each(cache->dataset, survey_file, &survey))
		ledger_end_recount(cache->ledger, survey.bytes + ledger_overhead(cache->dataset));
}

static void index_name_for(uint64_t settings, const char *suffix, char name[CACHE_PATH_SIZE])
{
	snprintf(name, CACHE_PATH_SIZE, "index-%016" PRIx64 "%s", settings, suffix);
}

int cache_open_index(struct cache *cache, uint64_t settings)
{
	char name[CACHE_PATH_SIZE];

	index_name_for(settings, "", name);
	int fd = openat(cache->dataset, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

static int write_index(struct cache *cache, const struct index *index, const char *name)
{
	char temporary[CACHE_PATH_SIZE];
	struct flock lock = {.l_type = F_WRLCK};

	/* One name for all writers, so that crashes leave one leftover; the lock says whether it is in use.
	 */
	index_name_for(index->header->settings, ".tmp", temporary);
	AUTO_CLOSE int fd =
	    openat(cache->dataset, temporary, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	struct stat opened, named;
	if (fd < 0)
		return -errno;
	if (fcntl(fd, F_OFD_SETLK, &lock) < 0 || fstat(fd, &opened) < 0 ||
	    fstatat(cache->dataset, temporary, &named, 0) < 0 || opened.st_ino != named.st_ino)
		return -EEXIST;
	int status = ftruncate(fd, 0) < 0 ? -errno : file_write_at(fd, index->header, index->mapped, 0);
	if (status == 0 && renameat(cache->dataset, temporary, cache->dataset, name) < 0)
		status = -errno;
	if (status < 0)
		unlinkat(cache->dataset, temporary, 0);
	return status;
}

int cache_save_index(struct cache *cache, const struct index *index)
{
	uint64_t cost = file_cost(cache, index->mapped);
	char name[CACHE_PATH_SIZE];

	if (!is_writable(cache))
		return -ENOSPC;
	index_name_for(index->header->settings, "", name);
	/* The old one goes first: a full cache has no room for both. */
	ledger_release(cache->ledger, entry_unlink(cache->dataset, name));
	int status = reserve(cache, cost);
	return status < 0 ? status : settle(cache, cost, write_index(cache, index, name));
}
