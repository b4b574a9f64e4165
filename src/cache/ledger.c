#include "cache/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "cache/entry.h"
#include "cache/folder.h"

#define USAGE_MAGIC "mdsusage"
#define USAGE_VERSION 1
#define VIEW_LIFE (250 * MILLISECOND)
#define LOCK_PATIENCE (2 * SECOND)
/* The cache folder's own blocks, and the first block of each subfolder, which appear without being reserved.
 */
#define UNRESERVED_BLOCKS 24

struct usage_file {
	char magic[8];
	uint64_t version;
	struct ledger_record record;
	uint64_t checksum;
};

struct ledger {
	int root, dataset, dataset_lock, folder_lock;
	char name[FOLDER_DATASET_NAME_SIZE];
	uint64_t limit, margin, lease_step;

	/* Held to change anything below, and around folder_lock. The atomics are read without it, for
	 * estimates. */
	pthread_mutex_t mutex;
	_Atomic uint64_t lease; /* counted in `recorded`, and not spent yet */
	_Atomic uint64_t recorded, others_live, others_idle;
	_Atomic uint64_t viewed_at, evictions;
	_Atomic bool shared;
	uint64_t reserved_since_recount;
	char oldest_idle[FOLDER_DATASET_NAME_SIZE];
};

int ledger_read(int dataset, struct ledger_record *record)
{
	AUTO_CLOSE int fd = openat(dataset, "usage", O_RDONLY | O_CLOEXEC);
	struct usage_file file;

	*record = (struct ledger_record){0};
	if (fd < 0)
		return -errno;
	if (file_read_at(fd, &file, sizeof(file), 0) < 0 || file.version != USAGE_VERSION ||
	    file.checksum != XXH3_64bits(&file, offsetof(struct usage_file, checksum)))
		return -EBADMSG;
	*record = file.record;
	return 0;
}

int ledger_write(int dataset, const struct ledger_record *record)
{
	AUTO_CLOSE int fd = openat(dataset, "usage", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	struct usage_file file = {.version = USAGE_VERSION, .record = *record};

	if (fd < 0)
		return -errno;
	memcpy(file.magic, USAGE_MAGIC, sizeof(file.magic));
	file.checksum = XXH3_64bits(&file, offsetof(struct usage_file, checksum));
	return file_write_at(fd, &file, sizeof(file), 0);
}

uint64_t ledger_overhead(int dataset)
{
	DIR *listing = file_list(dataset, ".");
	uint64_t bytes = 0;

	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (strcmp(entry->d_name, "..") != 0)
			bytes += entry_disk_use(dataset, entry->d_name);
	if (listing)
		closedir(listing);
	return bytes;
}

struct eviction {
	int dataset;
	uint64_t wanted, freed, objects;
};

static bool evict_file(void *context, const struct entry_file *file)
{
	struct eviction *eviction = context;
	bool object = file->kind == ENTRY_WHOLE || file->kind == ENTRY_MAP;

	if (file->kind != ENTRY_JUNK)
		eviction->freed += entry_remove(eviction->dataset, file->key);
	if (!object)
		eviction->freed += entry_unlink(eviction->dataset, file->path);
	eviction->objects += object;
	return eviction->freed < eviction->wanted;
}

/* The lock file stays, since a mount may be waiting on it. */
static void remove_all_but_lock(int dataset)
{
	DIR *listing = file_list(dataset, ".");

	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (entry->d_name[0] != '.' && strcmp(entry->d_name, "lock") != 0)
			file_remove_tree(dataset, entry->d_name);
	if (listing)
		closedir(listing);
}

uint64_t ledger_evict(int dataset, uint64_t bytes)
{
	struct eviction eviction = {.dataset = dataset, .wanted = bytes};
	struct ledger_record record;

	if (entry_each(dataset, evict_file, &eviction)) {
		remove_all_but_lock(dataset);
	} else if (ledger_read(dataset, &record) == 0) {
		record.bytes -= min_u64(record.bytes, eviction.freed);
		ledger_write(dataset, &record);
	}
	return eviction.objects;
}

struct view {
	struct ledger *ledger;
	uint64_t live, idle;
	int64_t oldest;
};

static void view_dataset(void *context, const char *name, int dataset)
{
	struct view *view = context;
	struct ledger_record record;
	int status = ledger_read(dataset, &record);

	if (strcmp(name, view->ledger->name) == 0) {
		if (status == 0)
			view->ledger->recorded = record.bytes;
	} else if (status == -ENOENT) {
		view->live += entry_disk_use(dataset, ".");
	} else if (folder_dataset_in_use(dataset, -1)) {
		view->live += record.bytes + view->ledger->margin;
	} else {
		view->idle += record.bytes + view->ledger->margin;
		if (record.last_used < view->oldest) {
			view->oldest = record.last_used;
			snprintf(view->ledger->oldest_idle, sizeof(view->ledger->oldest_idle), "%s", name);
		}
	}
}

static void refresh_view(struct ledger *ledger)
{
	struct view view = {.ledger = ledger, .oldest = INT64_MAX};

	ledger->oldest_idle[0] = '\0';
	folder_each_dataset(ledger->root, view_dataset, &view);
	ledger->others_live = view.live;
	ledger->others_idle = view.idle;
	if (folder_dataset_in_use(ledger->dataset, ledger->dataset_lock))
		ledger->shared = true;
	ledger->viewed_at = clock_now();
}

static uint64_t total(const struct ledger *ledger)
{
	return ledger->margin + ledger->recorded + ledger->others_live + ledger->others_idle;
}

static uint64_t above(uint64_t value, uint64_t floor)
{
	return value > floor ? value - floor : 0;
}

/* A stopped process may hold the lock for ever; then we keep nothing rather than hang. */
static bool lock_folder(struct ledger *ledger)
{
	uint64_t deadline = clock_now() + LOCK_PATIENCE;

	while (flock(ledger->folder_lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		if (clock_now() > deadline)
			return false;
		clock_sleep(MILLISECOND);
	}
	refresh_view(ledger);
	return true;
}

static void unlock_folder(struct ledger *ledger)
{
	flock(ledger->folder_lock, LOCK_UN);
}

static int record_usage(struct ledger *ledger, uint64_t bytes, uint64_t lease)
{
	int status = ledger_write(ledger->dataset, &(struct ledger_record){bytes, time(NULL)});

	if (status == 0) {
		ledger->recorded = bytes;
		ledger->lease = lease;
	}
	return status;
}

static void return_lease(struct ledger *ledger)
{
	if (lock_folder(ledger)) {
		record_usage(ledger, above(ledger->recorded, ledger->lease), 0);
		unlock_folder(ledger);
	}
}

/* With the folder locked. */
static void evict_idle(struct ledger *ledger, uint64_t room_wanted)
{
	while (ledger->oldest_idle[0] && total(ledger) + room_wanted > ledger->limit) {
		uint64_t before = ledger->others_idle;
		AUTO_CLOSE int dataset =
		    openat(ledger->root, ledger->oldest_idle, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		AUTO_CLOSE int lock = folder_lock_dataset(dataset, true);

		if (lock < 0)
			return;
		ledger->evictions += ledger_evict(dataset, total(ledger) + room_wanted - ledger->limit);
		close(lock);
		lock = -1;
		refresh_view(ledger);
		if (ledger->others_idle >= before)
			return;
	}
}

static int extend_lease(struct ledger *ledger, uint64_t needed)
{
	if (!lock_folder(ledger))
		return -ENOSPC;
	int status = -ENOSPC;
	if (total(ledger) - ledger->others_idle + needed <= ledger->limit) {
		if (total(ledger) + needed > ledger->limit)
			evict_idle(ledger, max_u64(needed, min_u64(ledger->lease_step, 4 * MIB)));
		uint64_t grant =
		    min_u64(max_u64(needed, ledger->lease_step), above(ledger->limit, total(ledger)));
		if (grant >= needed)
			status = record_usage(ledger, ledger->recorded + grant, ledger->lease + grant);
	}
	unlock_folder(ledger);
	return status;
}

struct count {
	int dataset;
	uint64_t bytes;
};

static bool count_file(void *context, const struct entry_file *file)
{
	struct count *count = context;

	count->bytes += entry_disk_use(count->dataset, file->path);
	return true;
}

/* A dataset whose usage file was damaged or deleted would count as empty, and never be evicted. */
static void repair_record(void *context UNUSED, const char *name UNUSED, int dataset)
{
	struct count count = {.dataset = dataset};
	struct ledger_record record;

	if (ledger_read(dataset, &record) == 0)
		return;
	entry_each(dataset, count_file, &count);
	if (count.bytes)
		ledger_write(dataset,
		             &(struct ledger_record){.bytes = count.bytes + ledger_overhead(dataset)});
}

struct ledger *ledger_new(int root, const char *name, int dataset, int lock, uint64_t limit)
{
	struct ledger *ledger = mem_new(struct ledger);
	struct statvfs disk = {.f_frsize = 4096};

	ledger->root = root;
	ledger->dataset = dataset;
	ledger->dataset_lock = lock;
	ledger->folder_lock = openat(root, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	snprintf(ledger->name, sizeof(ledger->name), "%s", name);
	pthread_mutex_init(&ledger->mutex, NULL);
	fstatvfs(root, &disk);
	ledger->margin = UNRESERVED_BLOCKS * min_u64(disk.f_frsize, 4096);
	if (lock_folder(ledger)) {
		folder_each_dataset(root, repair_record, NULL);
		unlock_folder(ledger);
	}
	return_lease(ledger); /* reads the folder's usage, and marks this dataset as just used */
	ledger->limit = limit ? limit : ((uint64_t)disk.f_bavail * disk.f_frsize + total(ledger)) / 2;
	ledger->lease_step = clamp_u64(ledger->limit / 64, 64 * KIB, 64 * MIB);
	return ledger;
}

void ledger_free(struct ledger *ledger)
{
	if (!ledger)
		return;
	return_lease(ledger);
	file_close_variable(&ledger->folder_lock);
	pthread_mutex_destroy(&ledger->mutex);
	free(ledger);
}

struct cache_usage ledger_usage(struct ledger *ledger)
{
	if (clock_now() - ledger->viewed_at > VIEW_LIFE && pthread_mutex_trylock(&ledger->mutex) == 0) {
		if (flock(ledger->folder_lock, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
			refresh_view(ledger);
			unlock_folder(ledger);
		}
		pthread_mutex_unlock(&ledger->mutex);
	}
	uint64_t lease = ledger->lease, used = above(total(ledger), lease);
	return (struct cache_usage){
	    .limit = ledger->limit,
	    .own = above(ledger->recorded, lease),
	    .room = above(ledger->limit + ledger->others_idle, used),
	    .excess = above(used, ledger->limit),
	    .evictions = ledger->evictions,
	    .shared = ledger->shared,
	};
}

int ledger_reserve(struct ledger *ledger, uint64_t bytes)
{
	pthread_mutex_lock(&ledger->mutex);
	int status = ledger->lease < bytes ? extend_lease(ledger, bytes - ledger->lease) : 0;
	if (status == 0) {
		ledger->lease -= bytes;
		ledger->reserved_since_recount += bytes;
	}
	pthread_mutex_unlock(&ledger->mutex);
	return status;
}

void ledger_release(struct ledger *ledger, uint64_t bytes)
{
	pthread_mutex_lock(&ledger->mutex);
	ledger->lease += bytes;
	if (ledger->lease > 2 * ledger->lease_step || total(ledger) > ledger->limit)
		return_lease(ledger);
	pthread_mutex_unlock(&ledger->mutex);
}

void ledger_trim(struct ledger *ledger)
{
	pthread_mutex_lock(&ledger->mutex);
	if (lock_folder(ledger)) {
		evict_idle(ledger, 0);
		unlock_folder(ledger);
	}
	pthread_mutex_unlock(&ledger->mutex);
}

void ledger_begin_recount(struct ledger *ledger)
{
	pthread_mutex_lock(&ledger->mutex);
	ledger->reserved_since_recount = 0;
	pthread_mutex_unlock(&ledger->mutex);
}

void ledger_end_recount(struct ledger *ledger, uint64_t bytes)
{
	pthread_mutex_lock(&ledger->mutex);
	if (lock_folder(ledger)) {
		bytes += ledger->reserved_since_recount;
		/* Another mount's lease and writes are in the record, and we can't tell how much of it they
		 * are. */
		if (ledger->shared)
			bytes = max_u64(bytes, above(ledger->recorded, ledger->lease));
		record_usage(ledger, bytes, 0);
		unlock_folder(ledger);
	}
	pthread_mutex_unlock(&ledger->mutex);
}
