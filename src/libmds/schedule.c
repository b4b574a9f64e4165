/* The writer's side of abi/schedule.h. Entries are written above `published`, where the server doesn't
 * look, and one release store then shows them all. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libmds/internal.h"

#define DEFAULT_PUBLISHER "libmds"
#define DEFAULT_CAPACITY (UINT64_C(1) << 28)
#define LEAST_CAPACITY (UINT64_C(1) << 20)
#define MAX_CAPACITY (UINT64_C(1) << 36)
/* With more unread entries than this, the server has work left, and will see new ones by itself. */
#define LITTLE_UNREAD 8192

_Static_assert(MDS_COMPANION == SCHEDULE_COMPANION, "callers write entries as they are stored");

static size_t size_for(const struct mds_schedule *schedule, uint64_t capacity)
{
	return sizeof(struct schedule) +
	       capacity * (schedule->of_ranges ? sizeof(struct schedule_range) : sizeof(uint32_t));
}

/* Growing a memfd past `ulimit -f` would raise SIGXFSZ. */
static bool is_within_file_limit(size_t size)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) < 0 || size <= limit.rlim_cur;
}

static int map_entries(struct mds_schedule *schedule, uint64_t capacity)
{
	if (capacity > MAX_CAPACITY || !is_within_file_limit(size_for(schedule, capacity)))
		return -EFBIG;
	if (ftruncate(schedule->fd, (off_t)size_for(schedule, capacity)) < 0)
		return -errno;
	void *memory =
	    mmap(NULL, size_for(schedule, capacity), PROT_READ | PROT_WRITE, MAP_SHARED, schedule->fd, 0);
	if (memory == MAP_FAILED)
		return -errno;
	madvise(memory, size_for(schedule, capacity), MADV_DONTDUMP);
	schedule->shared = memory;
	schedule->capacity = capacity;
	return 0;
}

static int make_memory(struct mds_schedule *schedule, uint64_t capacity)
{
	schedule->fd = memfd_create("mds-schedule", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (schedule->fd < 0)
		return -errno;
	int status = map_entries(schedule, capacity ? capacity : DEFAULT_CAPACITY);
	/* Under a limit on address space or file size, the default is whatever fits. */
	for (uint64_t less = DEFAULT_CAPACITY / 4; status < 0 && !capacity && less >= LEAST_CAPACITY;
	     less /= 4)
		status = map_entries(schedule, less);
	if (status == 0 && fcntl(schedule->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
		return -errno;
	return status;
}

static int copy_publisher(char *to, const char *publisher)
{
	size_t size = sizeof(((struct schedule *)NULL)->publisher);

	if ((size_t)snprintf(to, size, "%s", publisher ? publisher : DEFAULT_PUBLISHER) < size)
		return 0;
	return error_set(mds_last_error(), -EINVAL, "a publisher's name has at most %zu bytes", size - 1);
}

static int write_header(struct mds_schedule *schedule, const struct mds_schedule_options *options)
{
	struct schedule *shared = schedule->shared;

	memcpy(shared->magic, SCHEDULE_MAGIC, sizeof(shared->magic));
	shared->version = schedule->of_ranges ? SCHEDULE_VERSION_RANGES : SCHEDULE_VERSION;
	shared->rank = options->rank;
	shared->world_size = options->world_size ? options->world_size : 1;
	shared->owner = options->owner;
	snprintf(shared->origin, sizeof(shared->origin), "%s", options->origin ? options->origin : "");
	int status = copy_publisher(shared->publisher, options->publisher);
	return status < 0 ? status : mds_check_rank(shared->rank, shared->world_size);
}

static int create(struct mds_schedule **out, struct mds_folder *folder,
                  const struct mds_schedule_options *options, bool of_ranges)
{
	static const struct mds_schedule_options defaults;
	struct mds_schedule *schedule = calloc(1, sizeof(*schedule));

	*out = NULL;
	if (!schedule)
		return mds_out_of_memory();
	options = options ? options : &defaults;
	schedule->folder = folder;
	schedule->of_ranges = of_ranges;
	int status = make_memory(schedule, options->capacity);
	if (status < 0 || !schedule->shared)
		error_set(mds_last_error(), status, "can't make room for the schedule: %s",
		          strerror(-status));
	else
		status = write_header(schedule, options);
	if (status < 0)
		mds_schedule_free(schedule);
	else
		*out = schedule;
	return status;
}

int mds_schedule_create(struct mds_schedule **out, struct mds_folder *folder,
                        const struct mds_schedule_options *options)
{
	return create(out, folder, options, false);
}

int mds_schedule_create_ranges(struct mds_schedule **out, struct mds_folder *folder,
                               const struct mds_schedule_options *options)
{
	return create(out, folder, options, true);
}

static void wake_server(const struct mds_schedule *schedule)
{
	if (schedule->fd < 0)
		control_notify(schedule->folder->client.socket_path,
		               &(struct control_message){.code = CONTROL_WAKE});
}

static int check_room(const struct mds_schedule *schedule, size_t count)
{
	if (atomic_load_explicit(&schedule->shared->finished, memory_order_relaxed))
		return error_set(mds_last_error(), -EINVAL, "this schedule is finished; publish a new one");
	if (count > schedule->capacity - mds_schedule_length(schedule))
		return error_set(mds_last_error(), -ENOSPC, "this schedule is full; publish a new one");
	return 0;
}

static void show_entries(struct mds_schedule *schedule, size_t count)
{
	uint64_t length = mds_schedule_length(schedule);

	atomic_store_explicit(&schedule->shared->published, length + count, memory_order_release);
	if (length < mds_schedule_position(schedule) + LITTLE_UNREAD)
		wake_server(schedule);
}

int mds_schedule_epoch(struct mds_schedule *schedule, uint32_t epoch)
{
	int status = check_room(schedule, 1);

	if (status < 0)
		return status;
	uint64_t at = mds_schedule_length(schedule);
	if (schedule->of_ranges)
		schedule_ranges(schedule->shared)[at] =
		    (struct schedule_range){.offset = epoch & SCHEDULE_VALUE};
	else
		schedule->shared->entries[at] = SCHEDULE_EPOCH | (epoch & SCHEDULE_VALUE);
	show_entries(schedule, 1);
	return 0;
}

/* A file that a refresh took away becomes what is now at its path, if anything is. */
static int current_file(const struct index *index, uint32_t *file)
{
	char path[INDEX_PATH_SIZE];

	if (*file >= index->count || index->nodes[*file].kind == INDEX_FOLDER)
		return error_set(mds_last_error(), -ERANGE, "%u is not the number of a file", *file);
	if (!(index->nodes[*file].flags & INDEX_UNLISTED))
		return 0;
	index_path(index, *file, path);
	uint32_t found = index_find(index, INDEX_ROOT, path);
	if (found != INDEX_NONE && index->nodes[found].kind != INDEX_FOLDER)
		*file = found;
	return 0;
}

int mds_schedule_append(struct mds_schedule *schedule, const uint32_t *files, size_t count)
{
	if (schedule->of_ranges)
		return error_set(mds_last_error(), -EINVAL,
		                 "this schedule holds ranges; use mds_schedule_append_ranges");
	const struct index *index = mds_current_index(schedule->folder);
	uint32_t *entries = schedule->shared->entries + mds_schedule_length(schedule);
	int status = check_room(schedule, count);

	for (size_t i = 0; status == 0 && i < count; i++) {
		uint32_t file = files[i] & ~MDS_COMPANION;

		status = current_file(index, &file);
		entries[i] = file | (files[i] & MDS_COMPANION);
	}
	if (status == 0 && count)
		show_entries(schedule, count);
	return status;
}

int mds_schedule_append_ranges(struct mds_schedule *schedule, const struct mds_range *ranges, size_t count)
{
	if (!schedule->of_ranges)
		return error_set(mds_last_error(), -EINVAL,
		                 "this schedule holds files; make one with mds_schedule_create_ranges");
	const struct index *index = mds_current_index(schedule->folder);
	struct schedule_range *entries = schedule_ranges(schedule->shared) + mds_schedule_length(schedule);
	int status = check_room(schedule, count);

	for (size_t i = 0; status == 0 && i < count; i++) {
		entries[i] = (struct schedule_range){ranges[i].offset, ranges[i].length, ranges[i].file};
		status = ranges[i].length ? current_file(index, &entries[i].node)
		                          : error_set(mds_last_error(), -EINVAL, "range %zu has no bytes", i);
	}
	if (status == 0 && count)
		show_entries(schedule, count);
	return status;
}

void mds_schedule_consume(struct mds_schedule *schedule, uint64_t count)
{
	atomic_store_explicit(&schedule->shared->consumed, min_u64(count, mds_schedule_length(schedule)),
	                      memory_order_relaxed);
}

uint64_t mds_schedule_window(const struct mds_schedule *schedule)
{
	return atomic_load_explicit(&schedule->shared->window, memory_order_relaxed);
}

uint64_t mds_schedule_arrived(const struct mds_schedule *schedule)
{
	return atomic_load_explicit(&schedule->shared->arrived, memory_order_relaxed);
}

void mds_schedule_set_rehearser(struct mds_schedule *schedule, int32_t process)
{
	schedule->shared->rehearser = process;
}

static int call(const struct mds_folder *folder, const struct control_message *request)
{
	struct control_message reply;

	if (!folder->client.shared)
		return error_set(mds_last_error(), -ENODEV,
		                 "%s: not in an mdsfs mount; mount it with mdsfs mount SOURCE DIR",
		                 folder->real_path);
	int status = client_call(&folder->client, request, &reply, mds_last_error());
	control_close_fds(&reply);
	return status;
}

int mds_schedule_publish(struct mds_schedule *schedule)
{
	struct control_message request = {.code = CONTROL_PUBLISH, .fd_count = 1, .fds = {schedule->fd}};

	if (schedule->fd < 0)
		return 0;
	mds_current_index(schedule->folder);
	schedule->shared->folder = schedule->folder->client.node;
	int status = call(schedule->folder, &request);
	if (status == 0) {
		close(schedule->fd);
		schedule->fd = -1;
	}
	return status;
}

void mds_schedule_finish(struct mds_schedule *schedule)
{
	atomic_store_explicit(&schedule->shared->finished, 1, memory_order_release);
	wake_server(schedule);
}

/* Kept only in the shared memory, so that a forked child can take over as the writer. */
uint64_t mds_schedule_length(const struct mds_schedule *schedule)
{
	return min_u64(atomic_load_explicit(&schedule->shared->published, memory_order_relaxed),
	               schedule->capacity);
}

uint64_t mds_schedule_position(const struct mds_schedule *schedule)
{
	return atomic_load_explicit(&schedule->shared->position, memory_order_relaxed);
}

void mds_schedule_free(struct mds_schedule *schedule)
{
	if (!schedule)
		return;
	if (schedule->shared)
		munmap(schedule->shared, size_for(schedule, schedule->capacity));
	if (schedule->fd >= 0)
		close(schedule->fd);
	free(schedule);
}

int mds_withdraw(struct mds_folder *folder, uint32_t rank, const char *publisher)
{
	mds_current_index(folder);
	struct control_message request = {.code = CONTROL_WITHDRAW, .values = {folder->client.node, rank}};
	int status = copy_publisher(request.text, publisher);

	if (status < 0)
		return status;
	status = call(folder, &request);
	return status == -ENOENT ? 0 : status;
}
