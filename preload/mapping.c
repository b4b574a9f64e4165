#include "preload/mapping.h"

#include "overlay/sharing.h"
#include "preload/cached.h"
#include "preload/lock.h"
#include "preload/region.h"
#include "preload/request.h"

/* Each piece takes up to two of the 65,530 mappings that a process usually may have. */
#define MAX_PIECES 8192
#define MAX_MEMFD_BYTES (32 * MIB)
#define PAGE ((size_t)getpagesize())

/* Under the lock: what has been filled since everything was last emptied, and how often that was. */
static uint64_t pieces, memfd_bytes, emptyings;

static THREAD_LOCAL struct {
	/* The thread's last piece. */
	char *start, *end;
	uint64_t length;
	/* Its last fault, and a sum that grows whenever a piece may have gone. */
	char *page;
	int signal;
	uint64_t changes;
} last;

static size_t whole_pages(size_t length)
{
	return divide_up(length, PAGE) * PAGE;
}

static uint64_t offset_at(const struct region *region, const char *address)
{
	return region->offset + (uint64_t)(address - region->start);
}

atomic_bool mapping_has_pinned;

void mapping_pin(const struct view *view, uint32_t node, int fd, int protection, int flags)
{
	if (!view_changes(view)->writable || !mapping_follows(protection, flags))
		return;
	mapping_has_pinned = true;
	overlay_pin(view_changes(view), overlay_subject(view_overlay(view), node), fd, OVERLAY_PIN_PAGES,
	            overlay_mark);
}

static void *map_empty(const struct region *region, void *address, size_t length, int flags)
{
	char name[OBJECT_MEMFD_NAME_SIZE];

	digits_decimal(stpcpy(name, "mdsfs-unread:"), region->node);
	int fd = memfd_create(name, MFD_CLOEXEC);
	if (fd < 0)
		return MAP_FAILED;
	mapping_pin(region->view, region->node, fd, region->protection, region->flags);
	void *start = kernel_map(address, length, region->protection, MAP_PRIVATE | MAP_NORESERVE | flags, fd,
	                         region->offset);
	KEEP_ERRNO;
	kernel_close(fd);
	return start;
}

static bool empty(struct region *region)
{
	emptyings++;
	if (region->filled &&
	    map_empty(region, region->start, (size_t)(region->end - region->start), MAP_FIXED) == MAP_FAILED)
		return false;
	region->filled = false;
	region_set_pin(region, NULL, 0);
	return true;
}

/* Maps `fd`, from `at`, where the region has this range of its file. */
static bool map_piece(struct region *region, struct extent range, int fd, uint64_t at)
{
	char *start = region->start + (range.offset - region->offset);
	size_t length = min_u64(whole_pages(range.length), (uint64_t)(region->end - start));

	if (kernel_map(start, length, region->protection & ~PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fd, at) ==
	    MAP_FAILED)
		return false;
	region->filled = true;
	pieces++;
	last.start = start;
	last.end = start + length;
	last.length = length;
	return true;
}

/* One pin serves all of a region's pieces, since the kernel goes through a file's locks one by one. Pieces of
 * an earlier copy need none: that was removed whole. */
static bool pin(struct region *region, const struct cached *part)
{
	if (region->pin && region->pinned_copy == part->copy)
		return true;
	int fd = cached_open(part, true);
	if (fd < 0)
		return false;
	mapping_pin(region->view, region->node, fd, region->protection, region->flags);
	void *page = kernel_map(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
	kernel_close(fd);
	if (page != MAP_FAILED)
		region_set_pin(region, page, part->copy);
	return page != MAP_FAILED;
}

/* The region that still has `page` as `seen` had it. Comes before the next piece is pinned or mapped, and
 * makes room for that. */
static struct region *find_again(const struct region *seen, const char *page)
{
	struct region *region = region_at(page);

	if (pieces >= MAX_PIECES || memfd_bytes >= MAX_MEMFD_BYTES) {
		for (struct region *each = region_next(NULL); each; each = region_next(each))
			empty(each);
		pieces = memfd_bytes = 0;
	}
	return region && region->view == seen->view && region->node == seen->node &&
	               offset_at(region, page) == offset_at(seen, page)
	           ? region
	           : NULL;
}

/* A reader that goes in order gets `wanted` and no more, so that the server can follow it. Any other gets all
 * that is cached around the page, in one piece. */
static bool fill_from_cache_file(const struct region *seen, const char *page, struct extent wanted,
                                 bool follows)
{
	const struct index_node *file = view_node(seen->view, seen->node);
	struct cached part;
	struct stat real;

	if (object_is_member(file))
		return false;
	LOCKED;
	struct region *region = find_again(seen, page);
	if (!region)
		return true;
	struct extent within = follows ? wanted : (struct extent){seen->node, region->offset, UINT64_MAX};
	within.length =
	    min_u64(within.length, min_u64(file->size, offset_at(region, region->end)) - within.offset);
	/* In a segment, a file lies among others. */
	bool found = cached_find(&part, seen->view, within, wanted.offset) && !cache_is_segment(part.copy);
	/* A page that is written leaves the region, and MADV_DONTNEED has it read from the file again. So a
	 * private piece that can be written has a pin of its own. */
	int fd = found && pin(region, &part)
	             ? cached_open(&part, region->protection & PROT_WRITE && !(region->flags & MAP_SHARED))
	             : -1;
	if (fd < 0)
		return false;
	bool mapped = kernel_fstat(fd, &real) == 0 &&
	              (uint64_t)real.st_size >= part.range.offset + part.range.length &&
	              map_piece(region, part.range, fd, part.range.offset);
	kernel_close(fd);
	if (mapped)
		cached_note_read(seen->view,
		                 follows ? part.range : (struct extent){seen->node, wanted.offset, PAGE});
	return mapped;
}

/* How much of a memfd that starts at `offset` can be mapped: the rest of its last page would read as zeros.
 */
static uint64_t mappable(const struct region *region, uint64_t offset, uint64_t length)
{
	return offset + length == view_node(region->view, region->node)->size ? length
	                                                                      : length - length % PAGE;
}

/* Returns a memfd of a start of the range, or of more, and sets the range's length; or returns -errno. */
static int get_memfd(const struct region *region, struct extent *range)
{
	struct cached part;
	struct stat real;

	if (cached_find(&part, region->view, *range, range->offset)) {
		part.range.length = mappable(region, range->offset, part.range.length);
		int fd = part.range.length ? cached_copy(&part) : -1;
		if (fd >= 0) {
			cached_note_read(region->view, *range = part.range);
			return fd;
		}
	}
	for (enum control_op op = CONTROL_READ_GUESS;; op = CONTROL_READ) {
		int fd;

		while ((fd = request_descriptor(region->view, op, *range)) == -EINTR)
			continue;
		if (fd < 0)
			return fd;
		uint64_t length = kernel_fstat(fd, &real) == 0
		                      ? mappable(region, range->offset, (uint64_t)real.st_size)
		                      : 0;
		if (length) {
			range->length = length;
			return fd;
		}
		kernel_close(fd);
		if (op == CONTROL_READ)
			return -EIO;
	}
}

static bool fill_from_memfd(const struct region *seen, const char *page, struct extent wanted)
{
	int fd = get_memfd(seen, &wanted);

	if (fd < 0)
		return false;
	mapping_pin(seen->view, seen->node, fd, seen->protection, seen->flags);
	LOCKED;
	struct region *region = find_again(seen, page);
	bool done = !region || map_piece(region, wanted, fd, 0);
	memfd_bytes += wanted.length;
	kernel_close(fd);
	return done;
}

/* memcpy often starts at the end. Fills twice as much as last time, up to the page. */
static bool fill_backwards(const struct region *seen, const char *page, uint64_t end)
{
	uint64_t length =
	    min_u64(min_u64(2 * last.length, CONTROL_MAX_GUESS), (uint64_t)(page - seen->start));

	for (const char *at = page - length; at <= page; at = last.end > at ? last.end : page + 1) {
		uint64_t offset = offset_at(seen, at);

		if (!fill_from_memfd(seen, at, (struct extent){seen->node, offset, end - offset}))
			return false;
	}
	last.start = (char *)page - length;
	last.length = length;
	return true;
}

OWN_FRAME static bool fill(const struct region *seen, const char *page)
{
	uint64_t offset = offset_at(seen, page), size = view_node(seen->view, seen->node)->size;
	/* memcpy works on a few pages at once. */
	bool follows = (uintptr_t)page - (uintptr_t)last.end < 4 * PAGE;
	uint64_t guess = follows ? min_u64(2 * min_u64(last.length, CONTROL_MAX_GUESS), CONTROL_MAX_GUESS)
	                         : whole_pages(CACHE_BLOCK - offset % CACHE_BLOCK);

	if (offset >= size)
		return false;
	struct extent wanted = {seen->node, offset,
	                        min_u64(guess, min_u64(size, offset_at(seen, seen->end)) - offset)};
	if (fill_from_cache_file(seen, page, wanted, follows))
		return true;
	return page + PAGE == last.start ? fill_backwards(seen, page, min_u64(size, offset + PAGE))
	                                 : fill_from_memfd(seen, page, wanted);
}

/* Gives the process its own copy of these writable pages. gVisor would copy the filled ones around them too,
 * and then let those be written unseen, unless a page of another protection lies between. */
static void copy_pages(char *start, char *end, const struct region *was)
{
	char *fences[] = {start > was->start ? start - PAGE : NULL, end < was->end ? end : NULL};

	for (size_t i = 0; i < ARRAY_SIZE(fences); i++)
		if (fences[i] && (!kernel_can_read(fences[i]) || kernel_protect(fences[i], 1, PROT_NONE) < 0))
			fences[i] = NULL;
	for (char *page = start; page < end; page += PAGE)
		kernel_can_write(page);
	for (size_t i = 0; i < ARRAY_SIZE(fences); i++)
		if (fences[i])
			kernel_protect(fences[i], 1, was->protection & ~PROT_WRITE);
}

/* Makes a filled page writable, and takes it out of the table, so that it is never dropped. What is filled of
 * its block goes with it, or a file that is written all over would need a mapping for each page. */
static bool give_away(char *page)
{
	LOCKED;
	const struct region *region = region_at(page);
	char *start = page, *end = page + PAGE;

	if (!region || !kernel_can_read(page))
		return true;
	int protection = region->protection;
	if (!(protection & PROT_WRITE))
		return false;
	while (start > region->start && offset_at(region, start) % CACHE_BLOCK &&
	       kernel_can_read(start - PAGE))
		start -= PAGE;
	while (end < region->end && offset_at(region, end) % CACHE_BLOCK && kernel_can_read(end))
		end += PAGE;
	size_t length = (size_t)(end - start);
	const struct region was = *region;
	if (!region_split(start, length) || kernel_protect(start, length, protection) < 0)
		return false;
	copy_pages(start, end, &was); /* while the file is still pinned */
	region_remove(start, length);
	return true;
}

/* Another thread may have dealt with the page already, or may drop it again. So a fault is the program's own,
 * or the disk's, only when it comes twice with no change in between. */
static bool is_repeated(int signal, char *page, struct region *seen)
{
	LOCKED;
	uint64_t changes = region_serial() + emptyings;
	bool repeated = last.page == page && last.signal == signal && last.changes == changes;
	const struct region *region = region_at(page);

	*seen = region ? *region : (struct region){0};
	last.page = repeated ? NULL : page;
	last.signal = signal;
	last.changes = changes;
	return repeated;
}

/* Other processes' mappings couldn't follow to a copy. So the signal is the program's, and the launcher says
 * why. */
static bool refuse_write(const struct region *seen)
{
	static char path[INDEX_PATH_SIZE]; /* under the lock; the stack may be small */
	LOCKED;

	index_path(&seen->view->client.index, seen->node, path);
	if (seen->protection & PROT_WRITE)
		overlay_refuse(view_changes(seen->view), CHANGES_NEEDS_COPY, path);
	return false;
}

bool mapping_resolve(int signal, char *address)
{
	char *page = address - (uintptr_t)address % PAGE;
	struct region seen;

	if (is_repeated(signal, page, &seen))
		return false;
	if (!seen.view || (signal == SIGBUS          ? fill(&seen, page)
	                   : seen.flags & MAP_SHARED ? refuse_write(&seen)
	                                             : give_away(page)))
		return true;
	last.page = NULL;
	return false;
}

/* 0, or what the system call would fail with. */
static int prepare(void *address, size_t length)
{
	if ((uintptr_t)address % PAGE || whole_pages(length) > UINTPTR_MAX - (uintptr_t)address)
		return hook_fail(EINVAL);
	return region_split(address, whole_pages(length)) ? 0 : hook_fail(ENOMEM);
}

void *mapping_map(const struct view *view, uint32_t node, void *address, size_t length, int protection,
                  int flags, int fd, off_t offset)
{
	LOCKED;
	if (prepare(flags & MAP_FIXED ? address : NULL, flags & MAP_FIXED ? length : 0) < 0)
		return MAP_FAILED;
	struct region region = {
	    .view = view, .node = node, .offset = (uint64_t)offset, .protection = protection, .flags = flags};
	region.start = view ? map_empty(&region, address, length, flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))
	                    : kernel_map(address, length, protection, flags, fd, (uint64_t)offset);
	if (region.start == MAP_FAILED)
		return MAP_FAILED;
	region.end = region.start + whole_pages(length);
	region_remove(region.start, whole_pages(length));
	/* For good: regions are split and copied, and a fault may be served from a copy at any time. */
	if (view && view_retain(view))
		region_add(&region);
	return region.start;
}

int mapping_unmap(void *address, size_t length)
{
	LOCKED;

	if (prepare(address, length) < 0 || kernel_unmap(address, length) < 0)
		return -1;
	region_remove(address, whole_pages(length));
	return 0;
}

int mapping_protect(void *address, size_t length, int protection)
{
	const char *start = address, *end = start + whole_pages(length);

	LOCKED;
	if (prepare(address, length) < 0)
		return -1;
	for (struct region *region = region_next(NULL); region; region = region_next(region)) {
		if (region->start < start || region->end > end)
			continue;
		if (protection & PROT_WRITE && region->flags & MAP_SHARED)
			return hook_fail(EACCES);
		if (!empty(region) ||
		    kernel_protect(region->start, (size_t)(region->end - region->start), protection) < 0)
			return -1;
		region->protection = protection;
	}
	return kernel_protect(address, length, protection);
}

void *mapping_remap(void *address, size_t length, size_t new_length, int flags, void *new_address)
{
	LOCKED;

	if (prepare(address, length) < 0 || (flags & MREMAP_FIXED && prepare(new_address, new_length) < 0))
		return MAP_FAILED;
	struct region *region = region_at(address), moved = {0};
	/* The kernel moves only what is one mapping to it. */
	if (region_overlaps(address, max_u64(length, 1))) {
		if (!region || region->end != (char *)address + whole_pages(length) ||
		    flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED))
			return hook_fail_mapping(EFAULT);
		if (!empty(region))
			return MAP_FAILED;
		moved = *region;
	}
	moved.start = KERNEL(char *, mremap, address, length, new_length, flags, new_address);
	if (moved.start == MAP_FAILED)
		return MAP_FAILED;
	moved.end = moved.start + whole_pages(new_length);
	region_remove(address, whole_pages(length));
	region_remove(moved.start, whole_pages(new_length));
	if (moved.view)
		region_add(&moved);
	return moved.start;
}
