#include "libmds/rehearsal/take.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "base/macros.h"

#define MAX_ACCESSES 4096
/* After this many accesses, a call that goes on where the last one ended is joined to it. */
#define MAX_STEPS 64
#define PAGE 4096 /* the server's, whatever the machine's is */
#define ALLOWED_SLOTS (UINT64_C(1) << 20)
/* memcpy starts with both ends of a block, and may go through several pages side by side. */
#define MAX_INTERLEAVED 8

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread bool has_lock;

/* With the process's forks. */
static struct {
	/* A page's tag lies in the slot that the tag names, until another's replaces it. */
	uint64_t allowed[ALLOWED_SLOTS];
	struct rehearsal_access miss; /* the latest take's first */
	char miss_path[PATH_MAX];
} * shared;

static struct {
	enum rehearsal_mode mode;
	pthread_t thread;
	uintptr_t stack;
	bool missed, must_stop;
	int64_t missed_depth, last_depth;
	size_t count, last_count;
	struct rehearsal_access accesses[MAX_ACCESSES];
} take;

bool mds_take_lock(void)
{
	if (has_lock)
		return false;
	pthread_mutex_lock(&lock);
	return has_lock = true;
}

void mds_take_unlock(void)
{
	bool must_stop = take.must_stop;

	take.must_stop = has_lock = false;
	pthread_mutex_unlock(&lock);
	if (must_stop)
		raise(STOP_SIGNAL);
}

int mds_take_prepare(void)
{
	if (shared)
		return 0;
	void *memory = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return -errno;
	shared = memory;
	return 0;
}

/* Neighbouring pages get neighbouring slots, so no range pushes out part of itself. */
static uint64_t tag_of(uint64_t key, uint64_t offset)
{
	return (key * UINT64_C(0x9e3779b97f4a7c15) >> 8) + offset / PAGE;
}

void mds_rehearsal_allow(uint64_t key, uint64_t offset, uint64_t length, int is_allowed)
{
	for (uint64_t tag = tag_of(key, offset); length && tag <= tag_of(key, offset + length - 1); tag++)
		shared->allowed[tag % ALLOWED_SLOTS] = is_allowed ? tag : 0;
}

bool mds_take_is_allowed(const struct file *file, uint64_t offset, uint64_t length)
{
	for (uint64_t tag = tag_of(file->key, offset);
	     length && tag <= tag_of(file->key, offset + length - 1); tag++)
		if (shared->allowed[tag % ALLOWED_SLOTS] != tag)
			return false;
	return true;
}

void mds_take_begin(enum rehearsal_mode mode, uintptr_t stack, int64_t last_depth, size_t last_count)
{
	take.mode = mode;
	take.thread = pthread_self();
	take.stack = stack;
	take.last_depth = last_depth;
	take.last_count = last_count;
	take.missed = false;
	shared->miss.missed = 0;
	take.count = 0;
}

enum rehearsal_mode mds_take_mode(void)
{
	return take.mode;
}

size_t mds_take_end(const struct rehearsal_access **accesses)
{
	take.mode = REHEARSAL_OFF;
	*accesses = take.accesses;
	return take.count;
}

size_t mds_rehearsal_last_miss(const struct rehearsal_access **accesses)
{
	*accesses = &shared->miss;
	return shared->miss.missed;
}

static int64_t depth_of(uintptr_t stack)
{
	return stack && pthread_equal(pthread_self(), take.thread) ? (int64_t)(take.stack - stack) : 0;
}

static void add(const struct file *file, uint64_t offset, uint64_t length, int64_t depth, bool missed)
{
	struct rehearsal_access access = {file->key, file->size, file->path, offset, length, depth, missed};

	if (missed && !take.missed) {
		take.missed = take.must_stop = true;
		take.missed_depth = depth;
		take.count = min_u64(take.count, MAX_ACCESSES - 1);
		shared->miss = access;
		shared->miss.path = memcpy(shared->miss_path, file->path, strlen(file->path) + 1);
	}
	if (take.count < MAX_ACCESSES)
		take.accesses[take.count++] = access;
}

static void stop_if_last(int64_t depth)
{
	size_t count = 0;

	if (!take.last_count || depth != take.last_depth)
		return;
	for (size_t i = 0; i < take.count; i++)
		count += take.accesses[i].depth == depth;
	take.must_stop |= count >= take.last_count;
}

void mds_take_note_call(const struct file *file, uint64_t offset, uint64_t length, uintptr_t stack,
                        bool missed)
{
	struct rehearsal_access *last = take.count > MAX_STEPS ? &take.accesses[take.count - 1] : NULL;

	if (last && !missed && !take.missed && last->key == file->key &&
	    last->offset + last->length == offset)
		last->length += length;
	else if (!take.missed)
		add(file, offset, length, depth_of(stack), missed);
	take.must_stop |= missed; /* again, if the sample caught the exception */
	stop_if_last(depth_of(stack));
}

/* Joins the access at `from` to a neighbour before or after it, and returns where the two are then. */
static size_t join_neighbour(size_t from)
{
	for (size_t other = take.count; other-- > 0 && take.count - other <= MAX_INTERLEAVED;) {
		size_t first = min_u64(from, other), second = max_u64(from, other);
		struct rehearsal_access *a = &take.accesses[first], *b = &take.accesses[second];

		if (a->depth != b->depth)
			break;
		if (a == b || a->key != b->key ||
		    (a->offset + a->length != b->offset && b->offset + b->length != a->offset))
			continue;
		a->offset = min_u64(a->offset, b->offset);
		a->length += b->length;
		a->missed |= b->missed;
		for (take.count--; second < take.count; second++)
			take.accesses[second] = take.accesses[second + 1];
		return first;
	}
	return from;
}

void mds_take_note_page(const struct file *file, uint64_t offset, uint64_t length, uintptr_t stack,
                        bool missed)
{
	int64_t depth = depth_of(stack);

	if (take.missed && depth != take.missed_depth) {
		take.must_stop |= missed;
		return;
	}
	add(file, offset, length, depth, missed);
	join_neighbour(join_neighbour(take.count - 1));
	stop_if_last(depth);
}
