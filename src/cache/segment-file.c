#include "cache/segment-file.h"

#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "cache/entry.h"

#define SEGMENT_MAGIC "mdsslots"
#define SEGMENT_VERSION 1
#define WORTH_ALLOCATING (256 * KIB)
#define WHILE_A_TABLE_IS_READ (10 * MILLISECOND)

struct header {
	char magic[8];
	uint32_t version, slots;
	uint64_t name;
	uint64_t checksum; /* of the fields above */
};

_Static_assert(sizeof(struct header) == 32 && sizeof(struct segment_slot) == 32, "a stored format");

static struct header make_header(uint64_t name, uint32_t slots)
{
	struct header header = {.version = SEGMENT_VERSION, .slots = slots, .name = name};

	memcpy(header.magic, SEGMENT_MAGIC, sizeof(header.magic));
	header.checksum =
	    entry_checksum((struct index_key){0}, 0, &header, offsetof(struct header, checksum));
	return header;
}

static int read_header(int fd, uint64_t name, uint32_t *slots)
{
	struct header header = {0};
	int status = file_read_at(fd, &header, sizeof(header), 0);
	struct header right = make_header(name, *slots = header.slots);

	if (cache_may_pass(status))
		return status;
	return memcmp(&header, &right, sizeof(header)) == 0 && *slots <= SEGMENT_FILE_MAX_SLOTS ? 0
	                                                                                        : -EBADMSG;
}

static void announce(int dataset, uint64_t name)
{
	AUTO_CLOSE int names =
	    openat(dataset, SEGMENT_FILE_NAMES, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);

	file_write(names, &name, sizeof(name));
}

int segment_file_create(int dataset, uint32_t slots, uint64_t *name)
{
	/* Written out, so that it takes from the disk what was paid for it. */
	AUTO_FREE struct header *table = mem_zero(1, segment_file_start(slots));
	char path[CACHE_PATH_SIZE];

	*name = entry_random_copy() << 1;
	*table = make_header(*name, slots);
	cache_data_path((struct index_key){0}, *name, path);
	int fd = entry_create_file(dataset, path);
	if (fd < 0)
		return fd;
	int status = file_lock(fd, LOCK_EX, SECOND);
	if (status == 0)
		status = file_write_at(fd, table, segment_file_start(slots), 0);
	if (status < 0) {
		unlinkat(dataset, path, 0);
		close(fd);
		return status;
	}
	announce(dataset, *name);
	return fd;
}

int segment_file_open(int dataset, uint64_t name, int flags)
{
	char path[CACHE_PATH_SIZE];

	cache_data_path((struct index_key){0}, name, path);
	return entry_open_file(dataset, path, flags);
}

int segment_file_resume(int dataset, uint64_t name, uint32_t used, uint64_t end, uint32_t *slots)
{
	int fd = segment_file_open(dataset, name, O_RDWR);

	if (fd < 0)
		return fd;
	if (read_header(fd, name, slots) < 0 || used >= *slots ||
	    file_lock(fd, LOCK_EX, WHILE_A_TABLE_IS_READ) < 0 || !segment_file_ends_at(fd, end)) {
		close(fd);
		return -EBUSY;
	}
	announce(dataset, name);
	return fd;
}

bool segment_file_ends_at(int fd, uint64_t end)
{
	struct stat info;

	return fstat(fd, &info) == 0 && info.st_nlink && (uint64_t)info.st_size == end;
}

bool segment_file_is_growing(int fd)
{
	struct stat info;

	/* An empty one isn't locked yet. */
	return (fstat(fd, &info) == 0 && !info.st_size) ||
	       (flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK);
}

static int read_slots(int fd, uint32_t first, uint32_t count, struct segment_slot *slots)
{
	memset(slots, 0, count * sizeof(*slots));
	int status = file_read_at(fd, slots, count * sizeof(*slots), segment_file_start(first));
	for (uint32_t i = 0; i < count; i++)
		if (!slots[i].size || slots[i].size > CACHE_SAMPLE_MAX)
			slots[i].offset = 0;
	return status == -ENODATA ? 0 : status;
}

int segment_file_list(int fd, uint64_t name, uint32_t first, struct buffer *slots)
{
	struct segment_slot some[256];
	bool growing = segment_file_is_growing(fd);
	size_t empty = 0; /* slots since the last that is in use */
	uint32_t all;
	int status = read_header(fd, name, &all);

	for (; status == 0 && first < all; first += ARRAY_SIZE(some)) {
		uint32_t count = (uint32_t)min_u64(ARRAY_SIZE(some), all - first);

		status = read_slots(fd, first, count, some);
		for (uint32_t i = 0; i < count; i++) {
			/* In a table that is at rest, a gap is damage, and what follows it is still good. */
			if (growing && !some[i].size)
				return status;
			buffer_add(slots, &some[i], sizeof(*some));
			empty = some[i].size ? 0 : empty + 1;
		}
	}
	buffer_cut(slots, slots->size - empty * sizeof(*some));
	return status;
}

int segment_file_read_slot(int fd, uint32_t number, struct segment_slot *slot)
{
	return read_slots(fd, number, 1, slot);
}

int segment_file_read(int fd, const struct segment_slot *slot, void *data)
{
	int status = file_read_at(fd, data, slot->size, slot->offset);

	if (status == 0 && entry_checksum(slot->key, 0, data, slot->size) == slot->checksum)
		return 0;
	return cache_may_pass(status) ? status : -EBADMSG;
}

int segment_file_add(int fd, uint32_t first, const struct segment_slot *slots, const struct iovec *objects,
                     size_t count)
{
	uint64_t length = slots[count - 1].offset + slots[count - 1].size - slots->offset;

	/* Or ext4 reserves each block by itself. */
	if (length >= WORTH_ALLOCATING)
		fallocate(fd, FALLOC_FL_KEEP_SIZE, slots->offset, (off_t)length);
	ssize_t written = pwritev(fd, objects, (int)count, slots->offset);
	uint64_t end = slots->offset + (written > 0 ? (uint64_t)written : 0);
	int status = 0;

	/* What is left goes one at a time, which also gives the reason. */
	for (size_t i = 0; status == 0 && i < count; i++)
		if (slots[i].offset + slots[i].size > end)
			status = file_write_at(fd, objects[i].iov_base, slots[i].size, slots[i].offset);
	if (status == 0)
		status = file_write_at(fd, slots, count * sizeof(*slots), segment_file_start(first));
	if (status < 0)
		(void)!ftruncate(fd, slots->offset);
	return status;
}

int segment_file_drop(int fd, uint32_t number)
{
	return file_write_at(fd, &(uint32_t){0}, sizeof(uint32_t),
	                     segment_file_start(number) + offsetof(struct segment_slot, offset));
}

int segment_file_count(int dataset, uint64_t name)
{
	AUTO_CLOSE int fd = segment_file_open(dataset, name, O_RDONLY);
	AUTO_BUFFER struct buffer table = {0};
	int status = fd < 0 ? fd : segment_file_list(fd, name, 0, &table), count = 0;
	const struct segment_slot *slots = (const struct segment_slot *)table.data;

	for (size_t i = 0; i < table.size / sizeof(*slots); i++)
		count += slots[i].offset != 0;
	return cache_may_pass(status) ? status : count;
}

/* Copies the objects that are whole into a new segment, as far as the disk takes them. */
static void salvage(int dataset, int from, const struct segment_slot *slots, uint32_t count, void *data)
{
	uint64_t name, end = segment_file_start(count);
	AUTO_CLOSE int fd = segment_file_create(dataset, count, &name);

	for (uint32_t i = 0, used = 0; fd >= 0 && i < count; i++) {
		struct segment_slot slot = {slots[i].key, slots[i].checksum, (uint32_t)end, slots[i].size};

		if (!slots[i].offset || segment_file_read(from, &slots[i], data) < 0)
			continue;
		if (segment_file_add(fd, used++, &slot, &(struct iovec){data, slot.size}, 1) < 0)
			return;
		end += slot.size;
	}
}

void segment_file_verify(int dataset, uint64_t name, uint64_t *checked, uint64_t *damaged)
{
	AUTO_CLOSE int fd = segment_file_open(dataset, name, O_RDONLY);
	AUTO_BUFFER struct buffer table = {0};
	AUTO_FREE void *data = mem_alloc(CACHE_SAMPLE_MAX);
	bool growing = segment_file_is_growing(fd);
	uint64_t bad = fd >= 0 && segment_file_list(fd, name, 0, &table) == -EBADMSG && !growing;
	const struct segment_slot *slots = (const struct segment_slot *)table.data;
	uint32_t count = (uint32_t)(table.size / sizeof(*slots));
	char path[CACHE_PATH_SIZE];

	*checked += bad;
	for (uint32_t i = 0; i < count; i++) {
		*checked += slots[i].offset || !slots[i].size;
		bad += slots[i].offset ? segment_file_read(fd, &slots[i], data) == -EBADMSG : !slots[i].size;
	}
	*damaged += bad;
	if (!bad)
		return;
	/* A mount that verified it earlier goes on reading it for as long as the name is there. */
	if (count > bad)
		salvage(dataset, fd, slots, count, data);
	cache_data_path((struct index_key){0}, name, path);
	unlinkat(dataset, path, 0);
}
