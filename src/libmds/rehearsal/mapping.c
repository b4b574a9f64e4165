#include "libmds/rehearsal/mapping.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libmds/rehearsal/trace.h"
#include "libmds/rehearsal/trap.h"

#define MAX_MAPPINGS 65536 /* the kernel's usual limit */
/* Locks and counters are copied at once, before others change them. Larger things may never be written. */
#define MAX_PAGES_COPIED_AT_ONCE 4
#define WINDOW_PAGES 64
#define EMPTY (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static struct mapping {
	char *start, *end;
	const struct file *file; /* NULL for shared memory */
	uint64_t offset;
	bool is_touched;
} mappings[MAX_MAPPINGS];
static size_t count;
/* Signals are most of a rehearsal's cost. So the pages after a miss show zeros with no signal, and the kernel
 * is asked later which of them were touched. Those count as the missed call's, whoever touched them: a length
 * that came from elsewhere still tells how long the sample is. */
static struct mapping window;
static int64_t window_depth;

static struct mapping *mapping_at(const char *address)
{
	for (size_t i = count; i-- > 0;)
		if (address >= mappings[i].start && address < mappings[i].end)
			return &mappings[i];
	return NULL;
}

static bool make_private(char *start, size_t length)
{
	char *copy = mmap(NULL, length, PROT_READ | PROT_WRITE, EMPTY, -1, 0);

	return copy != MAP_FAILED && KERNEL(mremap, (long)memcpy(copy, start, length), (long)length,
	                                    (long)length, MREMAP_MAYMOVE | MREMAP_FIXED, (long)start) >= 0;
}

static bool misses(const struct file *file, uint64_t offset, uint64_t length, int64_t depth)
{
	length = min_u64(length, minus_u64(file->size, offset));
	return length && mds_trace_note(file, offset, length, depth, ACCESS_MISS, true) == ACCESS_MISS;
}

static void note_window(void)
{
	size_t size = (size_t)getpagesize(), length = (size_t)(window.end - window.start);
	unsigned char is_touched[WINDOW_PAGES];

	if (length && mincore(window.start, length, is_touched) == 0)
		for (size_t i = 0; i * size < length; i++)
			if (is_touched[i] & 1)
				misses(window.file, window.offset + i * size, size, window_depth);
	window.start = window.end = NULL;
}

bool mds_mapping_fill(char *address, const char *end, int64_t depth)
{
	size_t size = (size_t)getpagesize(), most = WINDOW_PAGES * size;
	char *page = address - (uintptr_t)address % size;
	struct mapping *mapping = mapping_at(page);
	unsigned char is_lie = 1; /* gVisor calls every page touched */

	if (!mapping || !mapping->file)
		return mapping && make_private(page, size);
	uint64_t offset = mapping->offset + (uint64_t)(page - mapping->start);
	size *= end > page && end <= mapping->end ? divide_up((size_t)(end - page), size) : 1;
	depth = page == window.end ? window_depth : depth;
	/* A read that is in the window may not be over, and must fault again. */
	mprotect(window.start, (size_t)(window.end - window.start), PROT_NONE);
	note_window();
	mapping->is_touched = true;
	if (!misses(mapping->file, offset, size, depth))
		return mprotect(page, size, PROT_READ | PROT_WRITE) == 0 &&
		       mds_file_read(mapping->file, page, size, offset) >= 0;
	mincore(page, 1, &is_lie);
	size_t more = is_lie ? 0 : min_u64(most, minus_u64((size_t)(mapping->end - page), size));
	window = (struct mapping){page + size, page + size + more, mapping->file, offset + size, true};
	window_depth = depth;
	return mprotect(page, size + more, PROT_READ | PROT_WRITE) == 0;
}

long mds_mapping_watch(void *start, size_t length, int flags, const struct file *file, uint64_t offset)
{
	if (count == MAX_MAPPINGS)
		return -ENOMEM;
	long result = KERNEL(mmap, (long)start, (long)length, PROT_NONE, EMPTY | (flags & MAP_FIXED), -1);
	if (result < 0)
		return result;
	char *address = (char *)result; /* NOLINT(performance-no-int-to-ptr) */
	mds_mapping_forget(address, length);
	mappings[count++] =
	    (struct mapping){.start = address, .end = address + length, .file = file, .offset = offset};
	return result;
}

bool mds_mapping_unshare(char *start, size_t length)
{
	if (length <= MAX_PAGES_COPIED_AT_ONCE * (size_t)getpagesize())
		return make_private(start, length);
	if (count < MAX_MAPPINGS)
		mappings[count++] = (struct mapping){.start = start, .end = start + length};
	return mprotect(start, length, PROT_READ) == 0;
}

/* What is left of a mapping that loses a part is forgotten too, and touching it ends the rehearser. */
void mds_mapping_forget(const void *start, size_t length)
{
	note_window();
	for (size_t i = count; i-- > 0;)
		if (mappings[i].start < (const char *)start + length && (const char *)start < mappings[i].end)
			mappings[i] = mappings[--count];
}

void mds_mapping_reset(void)
{
	note_window();
	for (struct mapping *mapping = mappings; mapping < mappings + count; mapping++) {
		if (mapping->is_touched && mmap(mapping->start, (size_t)(mapping->end - mapping->start),
		                                PROT_NONE, EMPTY | MAP_FIXED, -1, 0) == MAP_FAILED)
			_exit(0);
		mapping->is_touched = false;
	}
}
