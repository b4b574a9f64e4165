#include <criterion/criterion.h>
#include <ftw.h>
#include <pthread.h>
#include <xxhash.h>

#include "abi/places.h"
#include "base/file.h"
#include "base/mem.h"
#include "cache/entry.h"
#include "cache/segment-file.h"

#define LIMIT (4 * MIB)
#define LARGEST 9000

static char folder[] = "/tmp/mdsfs-segments-test-XXXXXX";
static uint8_t bytes[2 * LARGEST];
static struct cache *cache;
static uint64_t disk_use, files;

static struct cache *open_dataset(const char *name)
{
	struct cache *opened;

	cr_assert_eq(cache_open(&(struct cache_config){folder, LIMIT, name, name, false}, &opened, NULL), 0);
	return opened;
}

static struct cache *another_mount(void)
{
	return open_dataset("one");
}

static void prepare(void)
{
	cr_assert(mkdtemp(folder));
	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)(i * 2654435761U >> 13);
	cache = another_mount();
}

static void clean(void)
{
	cache_close(cache);
	file_remove_tree(AT_FDCWD, folder);
}

TestSuite(segments, .init = prepare, .fini = clean);
TestSuite(threads_segments, .init = prepare, .fini = clean);

static struct index_key key(uint64_t number)
{
	return index_key_of_file("file", 4, 0, number);
}

static uint64_t size_of(uint64_t number)
{
	return 100 + key(number).high % (LARGEST - 100);
}

static int put(struct cache *mount, uint64_t number)
{
	struct cache_item item = {key(number), bytes + number % LARGEST, .size = size_of(number)};

	cache_append(mount, &item, 1);
	return item.status;
}

/* Whatever it gets must be right. */
static int get_at(struct cache *mount, uint64_t number, struct object_place *place)
{
	uint8_t got[LARGEST];
	int status = cache_load(mount, key(number), got, size_of(number), place);

	if (status == 0 && memcmp(got, bytes + number % LARGEST, size_of(number)) != 0)
		cr_assert_fail("a wrong byte");
	return status;
}

static int get(struct cache *mount, uint64_t number)
{
	return get_at(mount, number, &(struct object_place){0});
}

static uint64_t fill(struct cache *mount, uint64_t first)
{
	uint64_t count = 0;

	while (put(mount, first + count) == 0)
		count++;
	return count;
}

static uint64_t held(struct cache *mount, uint64_t end)
{
	uint64_t count = 0;

	for (uint64_t number = 0; number < end; number++)
		count += get(mount, number) == 0;
	return count;
}

static int add_file(const char *path UNUSED, const struct stat *info, int type, struct FTW *where UNUSED)
{
	disk_use += (uint64_t)info->st_blocks * 512;
	files += type == FTW_F;
	return 0;
}

static uint64_t measured(void)
{
	disk_use = files = 0;
	nftw(folder, add_file, 8, FTW_PHYS);
	return disk_use;
}

static int open_segment_of(uint64_t number, struct object_place *place)
{
	cr_assert_eq(get_at(cache, number, place), 0);
	return segment_file_open(cache_folder(cache), place->copy, O_RDWR);
}

/* For objects that were put in order, into one segment, whose name is returned. */
static uint64_t zero_slot_and_remount(uint32_t number)
{
	struct object_place place;
	struct segment_slot zeroed = {0};
	AUTO_CLOSE int fd = open_segment_of(number, &place);

	cr_assert_eq(file_write_at(fd, &zeroed, sizeof(zeroed), segment_file_start(number)), 0);
	cache_close(cache);
	cache = another_mount();
	return place.copy;
}

Test(segments, a_full_cache_has_few_files_keeps_its_limit_and_opens_again)
{
	uint64_t count = fill(cache, 0);

	cr_assert_leq(measured(), LIMIT);
	cr_assert_gt(measured(), LIMIT * 0.9);
	cr_assert_lt(files, 80);
	cr_assert_gt(count, 700);
	cache_close(cache);
	cache = another_mount();
	cr_assert_eq(held(cache, count + 1), count);
}

Test(segments, a_batch_spans_segments_and_fills_the_cache_to_its_last_object)
{
	struct cache_item items[CACHE_MAX_ITEMS];
	uint64_t stored = 0, number = 0, reservations[CACHE_MAX_ITEMS] = {0};
	uint64_t reserved = cache_usage(cache).reserved;

	while (stored == number) {
		for (size_t i = 0; i < ARRAY_SIZE(items); i++) {
			items[i] = (struct cache_item){key(number + i), bytes + (number + i) % LARGEST,
			                               size_of(number + i), .reservation = &reservations[i]};
			cache_reserve(cache, &reservations[i], 1);
		}
		cache_append(cache, items, ARRAY_SIZE(items));
		for (size_t i = 0; i < ARRAY_SIZE(items); i++, number++) {
			struct object_place place;

			cr_assert_eq(get_at(cache, number, &place), items[i].status ? -ENOENT : 0);
			cr_assert(items[i].status == -ENOSPC || (place.copy == items[i].place.copy &&
			                                         place.offset == items[i].place.offset));
			stored += items[i].status == 0;
		}
	}
	cr_assert_eq(cache_usage(cache).reserved, reserved + number - stored);
	cr_assert_leq(measured(), LIMIT);
	cr_assert_lt(cache_usage(cache).space, 2 * LARGEST);
}

Test(segments, a_checksum_is_the_same_on_every_processor)
{
	for (size_t size = 1; size <= sizeof(bytes); size += size / 3 + 1)
		cr_assert_eq(entry_checksum(key(size), 0, bytes, size),
		             XXH3_64bits_withSeed(bytes, size, key(size).low));
}

Test(segments, another_mount_sees_each_object_at_once)
{
	struct cache *other = another_mount();

	for (uint64_t number = 0; number < 100; number++) {
		cr_assert_eq(get(other, number), -ENOENT);
		cr_assert_eq(put(cache, number), 0);
		cr_assert_eq(get(other, number), 0);
	}
	cache_close(other);
}

Test(segments, damage_costs_only_the_object_that_it_hits)
{
	struct object_place place;
	uint64_t checked = 0, damaged = 0;

	for (uint64_t number = 0; number < 4; number++)
		cr_assert_eq(put(cache, number), 0);
	for (uint64_t number = 1; number < 3; number++) {
		AUTO_CLOSE int fd = open_segment_of(number, &place);

		cr_assert_eq(file_write_at(fd, "\0\0\0", 3, place.offset + 50), 0);
	}
	cr_assert_eq(get(cache, 1), -EBADMSG);
	cr_assert_eq(get(cache, 1), -ENOENT);
	segment_file_verify(cache_folder(cache), place.copy, &checked, &damaged);
	cr_assert(checked == 3 && damaged == 1);
	cr_assert_eq(held(cache, 4), 2);
	cr_assert_eq(put(cache, 1), 0);
	cr_assert_eq(held(cache, 4), 3);
}

Test(segments, a_writer_that_died_between_the_bytes_and_the_slot_loses_that_object)
{
	cr_assert(put(cache, 0) == 0 && put(cache, 1) == 0);
	zero_slot_and_remount(1);
	cr_assert(get(cache, 0) == 0 && get(cache, 1) == -ENOENT);
}

Test(segments, compacting_a_full_cache_keeps_the_rest_and_leaves_open_descriptors_good)
{
	uint64_t count = fill(cache, 0);
	struct cache *other = another_mount();
	struct object_place place;
	uint8_t got[LARGEST];
	AUTO_CLOSE int fd = open_segment_of(0, &place);

	cr_assert_eq(held(other, count), count);
	for (uint64_t number = 0; number < count; number += 2)
		cache_remove(cache, key(number));
	cache_compact(cache);
	cr_assert_lt(measured(), LIMIT * 0.6);
	cr_assert_eq(held(cache, count), count / 2);
	cr_assert_eq(held(other, count), count / 2);
	cr_assert_gt(fill(cache, count), count * 0.4);
	cr_assert_leq(measured(), LIMIT);
	cr_assert_eq(file_read_at(fd, got, size_of(0), place.offset), 0);
	cr_assert_arr_eq(got, bytes, size_of(0));
	cache_close(other);
}

Test(segments, a_writer_goes_on_when_its_segment_is_deleted)
{
	cr_assert_eq(put(cache, 0), 0);
	cr_assert_eq(file_remove_tree(cache_folder(cache), CACHE_SEGMENTS), 0);
	cr_assert(cache_is_missing(cache, key(0), 0));
	cr_assert_eq(put(cache, 1), 0);
	cr_assert(get(cache, 0) == -ENOENT && get(cache, 1) == 0);
}

Test(segments, what_is_cut_off_a_growing_segment_stays_missing_for_those_who_know_its_place)
{
	struct object_place place;
	uint8_t got[LARGEST];

	cr_assert_eq(put(cache, 0), 0);
	AUTO_CLOSE int fd = open_segment_of(0, &place);
	cr_assert_eq(ftruncate(fd, (off_t)place.offset + 1), 0);
	cr_assert(put(cache, 1) == 0 && get(cache, 1) == 0);
	cr_assert_eq(file_read_at(fd, got, size_of(0), place.offset), -ENODATA);
}

Test(segments, a_zeroed_slot_costs_only_its_own_object)
{
	uint64_t checked = 0, damaged = 0;

	for (uint64_t number = 0; number < 4; number++)
		cr_assert_eq(put(cache, number), 0);
	uint64_t segment = zero_slot_and_remount(1);
	cr_assert(held(cache, 4) == 3 && get(cache, 1) == -ENOENT);
	segment_file_verify(cache_folder(cache), segment, &checked, &damaged);
	cr_assert(checked == 4 && damaged == 1);
	cr_assert_eq(held(cache, 4), 3);
}

Test(segments, short_mounts_share_segments_and_one_that_stays_sees_what_they_add)
{
	uint64_t bytes_put = 0;

	measured();
	uint64_t files_before = files, use_before = disk_use;
	for (uint64_t number = 0; number < 100; number++) {
		struct cache *brief = another_mount();

		cr_assert(get(brief, number) == -ENOENT && put(brief, number) == 0);
		cr_assert_eq(get(cache, number), 0);
		cache_close(brief);
		cr_assert_eq(get(cache, number + 1), -ENOENT);
		bytes_put += size_of(number);
	}
	cr_assert_lt(measured() - use_before, bytes_put * 1.3);
	cr_assert_lt(files - files_before, 25);
	cr_assert_eq(held(cache, 100), 100);
}

static bool take_any(void *context UNUSED, struct cache_object object UNUSED)
{
	return true;
}

Test(segments, a_mount_sees_what_is_added_to_an_old_segment_after_its_inventory_or_a_cleaner)
{
	cr_assert_eq(put(cache, 0), 0);
	cache_close(cache);
	cache = another_mount();
	cr_assert(cache_inventory(cache, take_any, NULL));
	for (uint64_t number = 1; number < 3; number++) {
		struct cache *brief = another_mount();

		cr_assert(get(brief, number) == -ENOENT && put(brief, number) == 0);
		cache_close(brief);
		cr_assert_eq(get(cache, number), 0);
		cr_assert_eq(unlinkat(cache_folder(cache), SEGMENT_FILE_NAMES, 0), 0);
		cr_assert_eq(get(cache, 9), -ENOENT);
	}
}

Test(segments, two_mounts_never_go_on_with_the_same_segment)
{
	cr_assert_eq(put(cache, 0), 0);
	cache_close(cache);
	struct cache *first = another_mount(), *second = another_mount();
	cache = another_mount();
	cr_assert(get(first, 0) == 0 && get(second, 0) == 0 && get(cache, 0) == 0);
	cr_assert(put(first, 1) == 0 && put(second, 2) == 0);
	cache_close(first);
	cr_assert_eq(put(cache, 3), 0);
	cr_assert(held(cache, 4) == 4 && held(second, 4) == 4);
	cache_close(second);
}

Test(segments, an_idle_dataset_gives_them_up)
{
	struct cache *idle = open_dataset("two");
	uint64_t count = fill(idle, 0);

	cache_close(idle);
	cr_assert_gt(fill(cache, 0), count * 0.9);
	cr_assert_leq(measured(), LIMIT);
	cr_assert_gt(cache_usage(cache).evictions, count * 0.9);
}

Test(segments, a_place_is_given_only_for_its_own_node)
{
	static struct places places;

	places_set(&places, 7, (struct object_place){1234, 56});
	cr_assert(places_find(&places, 7).copy == 1234 && places_find(&places, 7).offset == 56);
	cr_assert_eq(places_find(&places, 7 + PLACES_SLOTS).copy, 0);
	cr_assert_eq(places_holder(&places, 7 + PLACES_SLOTS), 7);
	places_set(&places, 7, (struct object_place){0});
	cr_assert_eq(places_find(&places, 7).copy, 0);
}

static void *churn(void *mount)
{
	unsigned seed = (unsigned)(uintptr_t)&seed;

	for (int step = 0; step < 2000; step++) {
		uint64_t number = (uint64_t)rand_r(&seed) % 1500;

		if (get(mount, number) == -ENOENT) {
			put(mount, number);
		} else if (step % 16 == 0) {
			cache_remove(mount, key(number));
			cache_compact(mount);
		}
	}
	return NULL;
}

Test(threads_segments, mounts_that_add_and_compact_at_once_read_right_and_keep_the_limit)
{
	struct cache *other = another_mount();
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_create(&threads[i], NULL, churn, i % 2 ? other : cache);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	cache_close(other);
	cr_assert_gt(held(cache, 1500), 300);
	fill(cache, 1500);
	cr_assert_leq(measured(), LIMIT);
}

Test(segments, an_index_on_the_caches_disk_is_saved_without_a_copy)
{
	struct index_header header = {.settings = 7};
	AUTO_CLOSE int fd = openat(cache_folder(cache), ".", O_TMPFILE | O_RDWR, 0600);
	struct stat written, found;

	if (fd < 0)
		cr_skip_test("this file system has no O_TMPFILE");
	cr_assert_eq(file_write(fd, &header, sizeof(header)), 0);
	cr_assert_eq(cache_save_index(cache, &(struct index){&header, .mapped = sizeof(header)}, fd, NULL),
	             0);
	AUTO_CLOSE int saved = cache_open_index(cache, header.settings);
	cr_assert(fstat(fd, &written) == 0 && fstat(saved, &found) == 0);
	cr_assert_eq(written.st_ino, found.st_ino);
}

Test(segments, any_other_index_is_copied_in_pieces_that_are_counted)
{
	size_t size = 17 * MIB + 1;
	AUTO_FREE uint8_t *index = mem_zero(size, 1);
	AUTO_FREE uint8_t *found = mem_alloc(size);
	_Atomic uint64_t copied = 0;

	cache_close(cache);
	cr_assert_eq(cache_open(&(struct cache_config){folder, 64 * MIB, "one", "one", false}, &cache, NULL),
	             0);
	memcpy(index + size - sizeof(bytes), bytes, sizeof(bytes));
	cr_assert_eq(cache_save_index(cache, &(struct index){(void *)index, .mapped = size}, -1, &copied), 0);
	cr_assert(copied == size);
	AUTO_CLOSE int saved = cache_open_index(cache, 0);
	cr_assert_eq(file_read_at(saved, found, size, 0), 0);
	cr_assert_eq(memcmp(found, index, size), 0);
}
