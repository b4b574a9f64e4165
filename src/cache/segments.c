#include "cache/segments.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/file.h"
#include "base/mem.h"
#include "cache/catalog.h"
#include "cache/entry.h"
#include "cache/segment-file.h"
#include "cache/writing.h"

/* A file takes one write at a time, and one thread stores fewer photos than a node reads. */
#define WRITERS 4

struct writer {
	pthread_mutex_t lock; /* guards the rest */
	int fd;               /* or -1 */
	uint64_t name, end, most;
	uint32_t number, used, slots;
};

/* The locks are taken in this order: `reading`, a writer's, `lock`. */
struct segments {
	struct cache *cache;
	struct writer writers[WRITERS];

	pthread_mutex_t reading; /* guards these three, and is held while tables are read or objects moved */
	bool listed;
	ino_t names_file;
	uint64_t names_read;

	pthread_mutex_t lock; /* guards the rest, and is never held over I/O */
	struct cache_catalog catalog;
	struct buffer growing; /* the numbers of those that are, or lately were */
	struct buffer left;    /* and of those that other mounts have left half empty */
};

static pthread_mutex_t *locked(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static void unlock(pthread_mutex_t *const *mutex)
{
	pthread_mutex_unlock(*mutex);
}

#define AUTO_UNLOCK __attribute__((cleanup(unlock), unused))

struct segments *segments_new(struct cache *cache)
{
	struct segments *s = mem_new(struct segments);

	s->cache = cache;
	pthread_mutex_init(&s->reading, NULL);
	pthread_mutex_init(&s->lock, NULL);
	for (struct writer *w = s->writers; w < s->writers + WRITERS; w++) {
		pthread_mutex_init(&w->lock, NULL);
		w->fd = -1;
	}
	return s;
}

void segments_free(struct segments *s)
{
	for (struct writer *w = s->writers; w < s->writers + WRITERS; w++)
		file_close_variable(&w->fd);
	cache_catalog_free(&s->catalog);
	buffer_free(&s->growing);
	buffer_free(&s->left);
	free(s);
}

/* Small enough that evicting one takes little of the cache. */
static uint64_t segment_size(uint64_t limit)
{
	return clamp_u64(limit / 64, 64 * KIB, 16 * MIB);
}

uint64_t segments_slack(uint64_t limit)
{
	return segment_size(limit) / 4 + 16 * KIB;
}

/* Reading tables. */

/* Zeroed past the last. */
static struct known_segment segment_at(struct segments *s, uint32_t number)
{
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);
	const struct known_segment *segment = cache_catalog_segment(&s->catalog, number);

	return segment ? *segment : (struct known_segment){0};
}

static struct cache_catalog_item find(struct segments *s, struct index_key key)
{
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);

	return cache_catalog_find(&s->catalog, key);
}

static void note_gone(struct segments *s, uint32_t number)
{
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);
	struct known_segment *segment = cache_catalog_segment(&s->catalog, number);

	*segment = (struct known_segment){segment->name, .gone = true};
}

enum writer_of {
	UNKNOWN_WRITER,
	THIS_MOUNT,
	ANNOUNCED, /* by whoever has begun to add to it, which may be this mount */
};

static uint32_t number_of(struct segments *s, uint64_t name, enum writer_of writer)
{
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);
	size_t before = s->catalog.segments.size;
	uint32_t number = cache_catalog_number(&s->catalog, name);
	struct known_segment *segment = cache_catalog_segment(&s->catalog, number);
	bool was_growing = segment->growing && s->catalog.segments.size == before;

	segment->ours |= writer == THIS_MOUNT;
	segment->growing = !segment->ours && (segment->growing || writer == ANNOUNCED);
	if (segment->growing && !was_growing)
		buffer_add(&s->growing, &number, sizeof(number));
	return number;
}

static int open_segment(struct segments *s, uint32_t number, int flags)
{
	int fd = segment_file_open(cache_folder(s->cache), segment_at(s, number).name, flags);

	if (fd < 0 && !cache_may_pass(fd))
		note_gone(s, number);
	return fd;
}

/* With `reading` held. Fails only for a reason that may pass. */
static int read_new_slots(struct segments *s, uint32_t number)
{
	struct known_segment before = segment_at(s, number);
	AUTO_CLOSE int fd = before.growing ? open_segment(s, number, O_RDONLY) : -ENOENT;
	AUTO_BUFFER struct buffer table = {0};
	bool growing = fd >= 0 && segment_file_is_growing(fd);
	int status = fd < 0 ? fd : segment_file_list(fd, before.name, before.slots, &table);

	if (fd < 0 || cache_may_pass(status))
		return cache_may_pass(status) ? status : 0;
	uint64_t most = growing ? 0 : segment_size(cache_usage(s->cache).limit);
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);
	struct known_segment *segment = cache_catalog_segment(&s->catalog, number);
	const struct segment_slot *slots = (const struct segment_slot *)table.data;
	if (!segment->growing)
		return 0; /* it has turned out to be our own, or gone */
	segment->growing = growing;
	for (size_t i = 0; i < table.size / sizeof(*slots); i++, segment->slots++) {
		if (slots[i].offset)
			cache_catalog_add(&s->catalog, slots[i].key, number, segment->slots);
		else
			segment->wasteful = true;
		segment->end = slots[i].offset + slots[i].size;
	}
	if (!growing && segment->end <= most / 2)
		buffer_add(&s->left, &number, sizeof(number));
	return 0;
}

/* Any of them may have been announced in a list that is gone. */
static bool note_name(void *context, const struct entry_file *file)
{
	if (file->kind == ENTRY_SEGMENT)
		number_of(context, file->copy, ANNOUNCED);
	return true;
}

static int read_new_names(struct segments *s)
{
	AUTO_CLOSE int fd = entry_open_file(cache_folder(s->cache), SEGMENT_FILE_NAMES, O_RDONLY);
	struct stat info = {0};
	uint64_t name;

	if (cache_may_pass(fd) || (fd >= 0 && fstat(fd, &info) < 0))
		return fd < 0 ? fd : -errno;
	if (!s->listed || info.st_ino != s->names_file || (uint64_t)info.st_size < s->names_read) {
		s->listed = entry_each_in(cache_folder(s->cache), CACHE_SEGMENTS, note_name, s);
		s->names_file = info.st_ino;
		s->names_read = (uint64_t)info.st_size;
		return s->listed ? 0 : -EIO;
	}
	for (; file_read_at(fd, &name, sizeof(name), s->names_read) == 0; s->names_read += sizeof(name))
		if (cache_is_segment(name))
			number_of(s, name, ANNOUNCED);
	return 0;
}

/* Learns what other mounts have added. With `reading` held. */
static int catch_up(struct segments *s)
{
	int status = read_new_names(s);

	pthread_mutex_lock(&s->lock);
	AUTO_BUFFER struct buffer growing = s->growing;
	s->growing = (struct buffer){0};
	pthread_mutex_unlock(&s->lock);
	const uint32_t *numbers = (const uint32_t *)growing.data;
	for (size_t i = 0; i < growing.size / sizeof(*numbers); i++) {
		int failure = read_new_slots(s, numbers[i]);
		AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);

		status = failure < 0 ? failure : status;
		if (cache_catalog_segment(&s->catalog, numbers[i])->growing)
			buffer_add(&s->growing, &numbers[i], sizeof(*numbers));
	}
	return status;
}

/* Whether this is the copy of its object that counts. */
static bool is_current(struct segments *s, uint32_t number, uint32_t index, const struct segment_slot *slot)
{
	struct cache_catalog_item item = find(s, slot->key);

	return slot->offset && item.segment == number && item.slot == index;
}

void segments_list(struct segments *s, uint64_t name, bool look, struct buffer *objects)
{
	uint32_t number = number_of(s, name, UNKNOWN_WRITER);
	AUTO_BUFFER struct buffer table = {0};

	if (look) {
		AUTO_UNLOCK pthread_mutex_t *held = locked(&s->reading);

		if (!s->listed)
			read_new_names(s); /* or the first miss would read every table again */
		read_new_slots(s, number);
	}
	AUTO_CLOSE int fd = open_segment(s, number, O_RDONLY);
	if (fd >= 0)
		segment_file_list(fd, name, 0, &table);
	const struct segment_slot *slots = (const struct segment_slot *)table.data;
	for (uint32_t i = 0; i < table.size / sizeof(*slots); i++)
		if (is_current(s, number, i, &slots[i]))
			buffer_add(objects,
			           &(struct cache_object){slots[i].key, slots[i].size + sizeof(*slots), name},
			           sizeof(struct cache_object));
}

/* Getting and removing objects. */

static void drop(struct segments *s, struct index_key key, struct cache_catalog_item item)
{
	AUTO_CLOSE int fd = open_segment(s, item.segment, O_WRONLY);

	if (fd >= 0)
		segment_file_drop(fd, item.slot);
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);
	struct cache_catalog_item now = cache_catalog_find(&s->catalog, key);
	if (now.segment == item.segment && now.slot == item.slot)
		cache_catalog_remove(&s->catalog, key);
}

static int get_known(struct segments *s, struct index_key key, void *data, uint64_t size,
                     struct object_place *place)
{
	struct cache_catalog_item item = find(s, key);
	AUTO_CLOSE int fd = item.segment ? open_segment(s, item.segment, O_RDONLY) : -ENOENT;
	struct segment_slot slot = {0};
	int status = fd < 0 ? fd : segment_file_read_slot(fd, item.slot, &slot);

	if (status < 0)
		return cache_may_pass(status) ? status : -ENOENT;
	bool same = slot.key.high == key.high && slot.key.low == key.low && slot.size == size;
	cache_before_reading(fd, slot.offset);
	status = !slot.offset ? -ENOENT : same ? segment_file_read(fd, &slot, data) : -EBADMSG;
	if (status == 0)
		*place = (struct object_place){segment_at(s, item.segment).name, slot.offset};
	else if (!cache_may_pass(status))
		drop(s, key, item);
	return status;
}

int segments_get(struct segments *s, struct index_key key, void *data, uint64_t size,
                 struct object_place *place)
{
	if (size > CACHE_SAMPLE_MAX)
		return -ENOENT;
	int status = get_known(s, key, data, size, place);
	if (status != -ENOENT)
		return status;
	pthread_mutex_lock(&s->reading);
	int failure = catch_up(s);
	pthread_mutex_unlock(&s->reading);
	status = get_known(s, key, data, size, place);
	return status == -ENOENT && failure < 0 ? failure : status;
}

uint64_t segments_find(struct segments *s, struct index_key key, bool look)
{
	if (look && pthread_mutex_trylock(&s->reading) == 0) {
		catch_up(s);
		pthread_mutex_unlock(&s->reading);
	}
	return segment_at(s, find(s, key).segment).name;
}

void segments_remove(struct segments *s, struct index_key key)
{
	/* The catalog doesn't have an object while it is being moved. */
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->reading);
	struct cache_catalog_item item = find(s, key);

	if (item.segment)
		drop(s, key, item);
}

/* Writing. */

static struct writer *take_writer(struct segments *s)
{
	static atomic_uint turn;

	for (struct writer *w = s->writers; w < s->writers + WRITERS; w++)
		if (pthread_mutex_trylock(&w->lock) == 0)
			return w;
	struct writer *w = &s->writers[turn++ % WRITERS];
	pthread_mutex_lock(&w->lock);
	return w;
}

static void retire(struct writer *w)
{
	file_close_variable(&w->fd);
	w->fd = -1;
}

/* A cleaner may have deleted it or cut it short, or another mount compacted it. */
static bool has_room(const struct writer *w, uint64_t size)
{
	return w->fd >= 0 && w->used < w->slots && w->end + size <= w->most &&
	       segment_file_ends_at(w->fd, w->end);
}

/* 0 if there is none. */
static uint32_t take_left(struct segments *s)
{
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);
	uint32_t number = 0;

	if (s->left.size) {
		memcpy(&number, s->left.data + s->left.size - sizeof(number), sizeof(number));
		buffer_cut(&s->left, s->left.size - sizeof(number));
	}
	return number;
}

/* Goes on with one that was left, or each short run would add a file and its table to the cache. */
static bool resume_segment(struct segments *s, struct writer *w, uint64_t size)
{
	while ((w->number = take_left(s))) {
		struct known_segment left = segment_at(s, w->number);

		if (left.wasteful || left.ours)
			continue;
		w->name = left.name;
		w->used = left.slots;
		w->end = left.end;
		w->fd = segment_file_resume(cache_folder(s->cache), w->name, w->used, w->end, &w->slots);
		if (has_room(w, size))
			return number_of(s, w->name, THIS_MOUNT);
		retire(w);
	}
	return false;
}

/* A new one's table has room for objects half the size of the first. */
static void plan_segment(struct segments *s, struct writer *w, uint64_t size)
{
	retire(w);
	w->most = segment_size(cache_usage(s->cache).limit);
	if (resume_segment(s, w, size))
		return;
	w->slots = (uint32_t)min_u64(2 * w->most / max_u64(size, KIB) + 1, SEGMENT_FILE_MAX_SLOTS);
	w->end = segment_file_start(w->slots);
	w->used = 0;
}

static int begin_segment(struct segments *s, struct writer *w)
{
	int fd = segment_file_create(cache_folder(s->cache), w->slots, &w->name);

	if (fd < 0)
		return fd;
	w->fd = fd;
	w->number = number_of(s, w->name, THIS_MOUNT);
	return 0;
}

/* Objects with their checksums. The offsets are set as they are written. */
struct run {
	struct segment_slot *slots;
	const struct iovec *objects;
	size_t count;
};

static int write_run(struct segments *s, struct writer *w, struct run run)
{
	char path[CACHE_PATH_SIZE];
	int status = w->fd < 0 ? begin_segment(s, w) : 0;

	if (status < 0)
		return status;
	status = segment_file_add(w->fd, w->used, run.slots, run.objects, run.count);
	if (status < 0) {
		cache_data_path((struct index_key){0}, w->name, path);
		if (!w->used)
			entry_unlink(cache_folder(s->cache), path);
		retire(w);
		return status;
	}
	AUTO_UNLOCK pthread_mutex_t *held = locked(&s->lock);
	for (size_t i = 0; i < run.count; i++) {
		cache_catalog_add(&s->catalog, run.slots[i].key, w->number, w->used++);
		w->end += run.slots[i].size;
	}
	return 0;
}

/* Cuts the run to what fits the writer's segment, or a new one, and returns what that will cost. */
static uint64_t lay_out(struct segments *s, struct writer *w, struct run *run)
{
	if (!has_room(w, run->slots->size))
		plan_segment(s, w, run->slots->size);
	uint64_t end = w->end;
	size_t count = 0;

	do {
		run->slots[count].offset = (uint32_t)end;
		end += run->slots[count++].size;
	} while (count < run->count && w->used + count < w->slots && end + run->slots[count].size <= w->most);
	run->count = count;
	return cache_file_cost(s->cache, end) - (w->fd < 0 ? 0 : cache_file_cost(s->cache, w->end));
}

/* Stores a start of the run, and returns how many objects that has. All of those get the same status. */
static size_t put_some(struct segments *s, struct run run, struct cache_item *items)
{
	struct writer *w = take_writer(s);
	AUTO_UNLOCK pthread_mutex_t *held = &w->lock;
	uint64_t cost = lay_out(s, w, &run);
	int status = cache_begin_append(s->cache, cost, w->fd < 0);

	if (status == -ENOSPC && run.count > 1) {
		run.count = 1;
		cost = lay_out(s, w, &run);
		status = cache_begin_append(s->cache, cost, w->fd < 0);
	}
	if (status == 0) {
		for (size_t i = 0; i < run.count; i++)
			if (items[i].reservation)
				cache_reserve(s->cache, items[i].reservation, 0);
		status = write_run(s, w, run);
		/* To cache_end_write, that would mean that the objects are there. */
		status = cache_end_write(s->cache, cost, status == -EEXIST ? -EIO : status);
	}
	for (size_t i = 0; i < run.count; i++) {
		items[i].status = status;
		items[i].place = (struct object_place){status == 0 ? w->name : 0, run.slots[i].offset};
	}
	return run.count;
}

void segments_put(struct segments *s, struct cache_item *items, size_t count)
{
	struct segment_slot slots[CACHE_MAX_ITEMS];
	struct iovec objects[CACHE_MAX_ITEMS];

	for (size_t i = 0; i < count; i++) {
		objects[i] = (struct iovec){(void *)items[i].data, items[i].size};
		slots[i] = (struct segment_slot){
		    items[i].key, entry_checksum(items[i].key, 0, items[i].data, items[i].size),
		    .size = (uint32_t)items[i].size};
	}
	for (size_t done = 0; done < count;)
		done += put_some(s, (struct run){slots + done, objects + done, count - done}, items + done);
}

/* Pays from `*freed` while that lasts, and otherwise from the quota. */
static void move(struct segments *s, struct segment_slot slot, void *data, uint64_t *freed)
{
	struct run run = {&slot, &(struct iovec){data, slot.size}, 1};
	struct writer *w = take_writer(s);
	AUTO_UNLOCK pthread_mutex_t *held = &w->lock;
	uint64_t cost = lay_out(s, w, &run), paid = min_u64(cost, *freed);

	if (cost > paid && cache_begin_append(s->cache, cost - paid, w->fd < 0) < 0)
		return;
	int status = write_run(s, w, run);
	if (status == 0)
		*freed -= paid;
	if (cost > paid)
		cache_end_write(s->cache, cost - paid, status == -EEXIST ? -EIO : status);
}

/* The file goes first. So the limit holds, and of two mounts that try this only one moves the objects. */
static void compact(struct segments *s, uint32_t number)
{
	AUTO_BUFFER struct buffer table = {0};
	uint64_t name = segment_at(s, number).name;
	char path[CACHE_PATH_SIZE];

	for (struct writer *w = s->writers; w < s->writers + WRITERS; w++) {
		AUTO_UNLOCK pthread_mutex_t *held = locked(&w->lock);

		if (w->name == name)
			retire(w);
	}
	AUTO_CLOSE int fd = open_segment(s, number, O_RDONLY);
	if (fd < 0 || read_new_slots(s, number) < 0 || cache_may_pass(segment_file_list(fd, name, 0, &table)))
		return;
	cache_data_path((struct index_key){0}, name, path);
	uint64_t freed = entry_unlink(cache_folder(s->cache), path);
	if (!freed)
		return;
	const struct segment_slot *slots = (const struct segment_slot *)table.data;
	AUTO_FREE void *data = mem_alloc(CACHE_SAMPLE_MAX);
	note_gone(s, number);
	/* What the catalog still has is in another segment too. */
	for (uint32_t i = 0; i < table.size / sizeof(*slots); i++)
		if (slots[i].offset && !find(s, slots[i].key).segment &&
		    segment_file_read(fd, &slots[i], data) == 0)
			move(s, slots[i], data, &freed);
	cache_note_freed(s->cache, freed);
}

void segments_compact(struct segments *s)
{
	struct known_segment segment;

	for (uint32_t number = 1; (segment = segment_at(s, number)).name; number++) {
		if (segment.wasteful) {
			AUTO_UNLOCK pthread_mutex_t *held = locked(&s->reading);

			compact(s, number);
		}
	}
}
