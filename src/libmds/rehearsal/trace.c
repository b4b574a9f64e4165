#include "libmds/rehearsal/trace.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libmds/rehearsal/mapping.h"
#include "libmds/rehearsal/trap.h"

#define MAX_ACCESSES 4096
/* After this many accesses, calls are joined as pages are. */
#define MAX_STEPS 64
#define MAX_MISSES 32
/* Another thread's miss takes this long to fail. At once, a pool would cancel the reads that it has yet to
 * start. */
#define LINGER_MICROSECONDS 1000
#define PAGE 4096 /* the server's, whatever the machine's is */
#define ALLOWED_SLOTS (UINT64_C(1) << 20)
/* memcpy starts with both ends of a block, and may go through several pages side by side. */
#define MAX_INTERLEAVED 8
#define IS_OF_OTHER_THREAD(depth) ((depth) <= REHEARSAL_OTHER_THREAD)

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

/* With the process's parent, which so has the trace even after a crash. */
static struct {
	/* A page's tag lies in the slot that the tag names, until another's replaces it. */
	uint64_t allowed[ALLOWED_SLOTS];
	bool is_cut_short;
	size_t count;
	struct rehearsal_access accesses[MAX_ACCESSES];
	char files[FILE_ARENA_SIZE];
} * shared;

_Atomic enum rehearsal_mode mds_trace_mode;
static struct {
	pthread_t thread;
	uintptr_t stack;
	bool must_stop, must_linger, has_stragglers;
	int64_t last_depth;
	size_t last_count, miss_count; /* only that thread's first miss, and others' first in each file */
} rehearsal;

bool mds_trace_lock(void)
{
	return pthread_mutex_lock(&lock) == 0;
}

void mds_trace_unlock(void)
{
	bool must_stop = rehearsal.must_stop, must_linger = rehearsal.must_linger;

	rehearsal.must_stop = rehearsal.must_linger = false;
	pthread_mutex_unlock(&lock);
	if (must_stop)
		KERNEL(tgkill, getpid(), KERNEL(gettid, 0), STOP_SIGNAL);
	else if (must_linger)
		usleep(LINGER_MICROSECONDS);
}

bool mds_trace_prepare(void)
{
	/* Another thread may have had it at the fork. */
	lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
	if (!shared)
		shared =
		    mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	mds_file_arena = shared == MAP_FAILED ? NULL : shared->files;
	return shared != MAP_FAILED;
}

/* Neighbouring pages get neighbouring slots, so no range pushes out part of itself. */
static uint64_t tag_of(uint64_t key, uint64_t offset)
{
	return (key * UINT64_C(0x9e3779b97f4a7c15) >> 8) + offset / PAGE;
}

void mds_rehearsal_allow(uint64_t key, uint64_t offset, uint64_t length)
{
	for (uint64_t tag = tag_of(key, offset); length && tag <= tag_of(key, offset + length - 1); tag++)
		shared->allowed[tag % ALLOWED_SLOTS] = tag;
}

static bool is_allowed(const struct file *file, uint64_t offset, uint64_t length)
{
	for (uint64_t tag = tag_of(file->key, offset);
	     length && tag <= tag_of(file->key, offset + length - 1); tag++)
		if (shared->allowed[tag % ALLOWED_SLOTS] != tag)
			return mds_trace_mode == REHEARSAL_WAIT;
	return true;
}

void mds_rehearsal_begin(enum rehearsal_mode mode, int64_t last_depth, size_t last_count)
{
	mds_trace_lock();
	mds_mapping_reset();
	mds_trace_mode = mode;
	rehearsal.thread = pthread_self();
	rehearsal.stack = (uintptr_t)__builtin_frame_address(0);
	rehearsal.last_depth = last_depth;
	rehearsal.last_count = last_count;
	rehearsal.miss_count = shared->count = 0;
	shared->is_cut_short = rehearsal.has_stragglers = false;
	mds_trace_unlock();
}

bool mds_rehearsal_end(const struct rehearsal_access **accesses, size_t *count)
{
	mds_trace_lock();
	mds_mapping_reset();
	mds_trace_mode = REHEARSAL_OFF;
	*accesses = shared->accesses;
	*count = shared->count;
	/* Other threads may still be reading, which the next sample mustn't be blamed for. */
	rehearsal.must_linger = rehearsal.has_stragglers;
	rehearsal.must_stop = false;
	mds_trace_unlock();
	return shared->is_cut_short;
}

/* glibc keeps a thread's record, which pthread_self points to, just above its stack. */
int64_t mds_trace_depth(uintptr_t stack)
{
	if (pthread_equal(pthread_self(), rehearsal.thread))
		return (int64_t)(rehearsal.stack - stack);
	return (int64_t)(stack - (uintptr_t)pthread_self()) + REHEARSAL_OTHER_THREAD;
}

/* The miss that this access may be a result of. */
static const struct rehearsal_access *miss_before(const struct file *file, int64_t depth)
{
	for (const struct rehearsal_access *each = shared->accesses;
	     rehearsal.miss_count && each < shared->accesses + shared->count; each++)
		if (each->outcome == ACCESS_MISS &&
		    (!IS_OF_OTHER_THREAD(depth) || !IS_OF_OTHER_THREAD(each->depth) ||
		     each->key == file->key || rehearsal.miss_count == MAX_MISSES))
			return each;
	return NULL;
}

/* Joins the access at `from` to one that it touches, on either side, and returns where the two are then. */
static size_t join_neighbour(size_t from)
{
	for (size_t other = shared->count; other-- > 0 && shared->count - other <= MAX_INTERLEAVED;) {
		size_t first = min_u64(from, other), second = max_u64(from, other);
		struct rehearsal_access *a = &shared->accesses[first], *b = &shared->accesses[second];

		if (a->depth != b->depth)
			break;
		if (a == b || a->key != b->key || a->end < b->offset || b->end < a->offset)
			continue;
		a->offset = min_u64(a->offset, b->offset);
		a->end = max_u64(a->end, b->end);
		a->outcome |= b->outcome;
		memmove(b, b + 1, (--shared->count - second) * sizeof(*b));
		return first;
	}
	return from;
}

/* A miss on another thread lets the rest get to theirs. Its error then ends the sample soon enough. */
static bool is_over(int64_t depth, enum rehearsal_outcome outcome)
{
	size_t count = 0;

	for (size_t i = 0; depth == rehearsal.last_depth && i < shared->count; i++)
		count += shared->accesses[i].depth == depth;
	return (outcome == ACCESS_MISS &&
	        (!IS_OF_OTHER_THREAD(depth) || rehearsal.miss_count == MAX_MISSES)) ||
	       (rehearsal.last_count && count >= rehearsal.last_count);
}

enum rehearsal_outcome mds_trace_note(const struct file *file, uint64_t offset, uint64_t length,
                                      int64_t depth, enum rehearsal_outcome if_absent, bool is_page)
{
	enum rehearsal_outcome outcome = is_allowed(file, offset, length) ? ACCESS_HIT : if_absent;
	const struct rehearsal_access *miss = miss_before(file, depth);
	bool is_same_copy = is_page && miss && miss->depth == depth;

	if (mds_trace_mode == REHEARSAL_OFF)
		return outcome;
	if (outcome == ACCESS_MISS && !miss) {
		rehearsal.miss_count++;
		rehearsal.must_linger = shared->is_cut_short = true;
		rehearsal.has_stragglers |= IS_OF_OTHER_THREAD(depth);
		shared->count = min_u64(shared->count, MAX_ACCESSES - 1);
	}
	if ((!miss || is_same_copy) && shared->count < MAX_ACCESSES) {
		shared->accesses[shared->count++] = (struct rehearsal_access){
		    file->key, file->size, file->path, offset, offset + length, depth, outcome};
		if (is_page || (shared->count > MAX_STEPS && outcome == ACCESS_HIT))
			join_neighbour(join_neighbour(shared->count - 1));
	}
	if (is_over(depth, outcome))
		rehearsal.must_stop = shared->is_cut_short = true;
	return outcome;
}
