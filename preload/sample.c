#include "preload/sample.h"

#include <sched.h>

#define SLOTS 32
#define DESCRIPTORS 65536
#define READS_TO_EARN 16
#define OPENERS 256

/* A slot's state is one word: its position, these flags, and a count of its uses. A reader copies first, and
 * the copy counts only if the word is then still the same. */
#define POSITION UINT64_C(0xffffffff)
#define READ (UINT64_C(1) << 32)
#define HELD (UINT64_C(1) << 33)
#define BECOMING_REAL (UINT64_C(1) << 34)
#define ONE_USE (UINT64_C(1) << 35)

/* In the table, these are above the opener's number, and that above how many bytes are yet to be read.
 * Anything less is a slot, from 1. */
#define WATCHED (UINT32_C(1) << 31)
#define UNREAD (UINT32_C(1) << 30)
#define ONE_OPENER (UNREAD / OPENERS)
_Static_assert(CACHE_SAMPLE_MAX < ONE_OPENER, "a size fits below the opener");

struct slot {
	_Atomic uint64_t state;
	_Atomic int fd;
	int32_t supervisor;
	uint32_t node;
	uint64_t size;
	char *bytes;
};

static struct slot slots[SLOTS];
static _Atomic uint32_t taken; /* a bit for each slot */
static _Atomic uint32_t table[DESCRIPTORS];
static const void *_Atomic openers[OPENERS]; /* filled from the start, and for good */
static _Atomic uint8_t earned[OPENERS];
static atomic_bool forgone;
static THREAD_LOCAL const void *opener;
static THREAD_LOCAL bool may_be_child;

/* The child of a vfork has descriptors of its own, and its parent's table. */
static bool is_owner(void)
{
	if (may_be_child && hook_owns_memory())
		may_be_child = false;
	return !may_be_child;
}

static uint32_t entry_of(int fd)
{
	return (unsigned)fd < DESCRIPTORS ? table[fd] : 0;
}

static struct slot *find(int fd, uint64_t *state)
{
	for (uint32_t entry; (entry = entry_of(fd)) && entry <= SLOTS; sched_yield()) {
		struct slot *slot = &slots[entry - 1];

		*state = slot->state;
		if (!(*state & BECOMING_REAL))
			return *state & HELD && slot->fd == fd ? slot : NULL;
	}
	return NULL;
}

static void release(struct slot *slot, uint64_t state)
{
	slot->state = state / ONE_USE * ONE_USE + ONE_USE;
	taken &= ~(UINT32_C(1) << (slot - slots));
}

void sample_note_opener(const void *code)
{
	opener = code;
}

/* OPENERS if it has none. */
static uint32_t opener_number(void)
{
	for (uint32_t number = 0; opener && number < OPENERS; number++) {
		const void *known = openers[number];

		if ((!known && atomic_compare_exchange_strong(&openers[number], &known, opener)) ||
		    known == opener)
			return number;
	}
	return OPENERS;
}

static void start_anew(void)
{
	for (uint32_t number = 0; number < OPENERS && openers[number]; number++)
		earned[number] = 0;
}

void sample_forgo(void)
{
	forgone = true;
	sample_make_all_real();
}

/* liburing's and libaio's, which may make their system calls themselves. NULL unless the program links them.
 */
extern char io_uring_queue_init[] __attribute__((weak, visibility("default")));
extern char io_submit[] __attribute__((weak, visibility("default")));

bool sample_may_hold(uint64_t size)
{
	uint32_t number = opener_number();

	return SAMPLE_STAND_INS && !forgone && !io_uring_queue_init && !io_submit && number < OPENERS &&
	       earned[number] >= READS_TO_EARN && size <= CACHE_SAMPLE_MAX && taken != UINT32_MAX &&
	       is_owner();
}

bool sample_hold(int fd, uint32_t node, const struct cached *whole, int folder, int flags)
{
	KEEP_ERRNO;
	uint32_t seen = taken;

	do {
		if (seen == UINT32_MAX || fd >= DESCRIPTORS)
			return false;
	} while (!atomic_compare_exchange_weak(&taken, &seen, seen | (seen + 1)));
	struct slot *slot = &slots[__builtin_ctz(~seen)];
	if (!slot->bytes || slot->bytes == MAP_FAILED)
		slot->bytes = kernel_map(NULL, CACHE_SAMPLE_MAX, PROT_READ | PROT_WRITE,
		                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (slot->bytes == MAP_FAILED || !cached_read_from(whole, fd, slot->bytes) ||
	    (whole->range.node != node && !cached_unzip(view_node(whole->view, node), slot->bytes)) ||
	    syscall(SYS_dup3, folder, fd, flags) < 0) {
		release(slot, slot->state);
		return false;
	}
	slot->fd = fd;
	slot->supervisor = whole->view->client.shared->supervisor;
	slot->node = node;
	slot->size = view_node(whole->view, node)->size;
	slot->state |= HELD;
	table[fd] = (uint32_t)(slot - slots) + 1;
	return true;
}

void sample_watch(int fd, uint64_t size)
{
	uint32_t number = opener_number();

	if ((unsigned)fd < DESCRIPTORS && number < OPENERS && size && size <= CACHE_SAMPLE_MAX &&
	    is_owner() && cached_may_copy(CACHE_SAMPLE_MAX))
		table[fd] = WATCHED | UNREAD | number * ONE_OPENER | (uint32_t)size;
}

ssize_t sample_note_read(int fd, ssize_t length)
{
	uint32_t entry = entry_of(fd);

	if (entry & WATCHED && length > 0)
		atomic_compare_exchange_strong(&table[fd], &entry,
		                               (entry & ~UNREAD) -
		                                   (uint32_t)min_u64(entry % ONE_OPENER, (uint64_t)length));
	return length;
}

bool sample_is_held(int fd)
{
	return find(fd, &(uint64_t){0});
}

bool sample_read(int fd, const struct iovec *parts, int count, off_t offset, ssize_t *length)
{
	uint64_t state;

	for (struct slot *slot; (slot = find(fd, &state));) {
		uint64_t start = offset < 0 ? state & POSITION : (uint64_t)offset, at = start,
		         size = slot->size;

		/* The seek may have been another stand-in's, since they all share the folder's position. */
		if (offset < 0 && kernel_seek(fd, 0, SEEK_CUR) != CACHED_FOLDER_POSITION) {
			if (slot->state != state)
				continue; /* another thread may have made it real */
			forgone = true;
			*length = hook_fail(ESPIPE);
			return true;
		}
		for (int i = 0; i < count && at < size; i++) {
			uint64_t step = min_u64(parts[i].iov_len, size - at);

			if (step)
				memcpy(parts[i].iov_base, slot->bytes + at, step);
			at += step;
		}
		*length = (ssize_t)(at - start);
		if (atomic_compare_exchange_strong(&slot->state, &state,
		                                   (state | READ) + (offset < 0 ? at - start : 0)))
			return true;
	}
	return false;
}

/* An entry outlives its descriptor when that is closed behind our back. */
static bool is_folder(int fd)
{
	KEEP_ERRNO;
	struct stat info;

	return kernel_fstat(fd, &info) == 0 && S_ISDIR(info.st_mode);
}

bool sample_seek(int fd, off_t offset, int whence, off_t *position)
{
	uint64_t state;

	for (struct slot *slot; (slot = find(fd, &state));) {
		uint64_t to = (uint64_t)offset + (whence == SEEK_CUR   ? state & POSITION
		                                  : whence == SEEK_END ? slot->size
		                                                       : 0);

		/* Whatever is unusual is the kernel's to answer. */
		if ((unsigned)whence > SEEK_END || to > POSITION ||
		    ((offset || whence != SEEK_CUR) && !is_folder(fd)))
			break;
		if (atomic_compare_exchange_strong(&slot->state, &state, (state & ~POSITION) | to)) {
			*position = (off_t)to;
			return true;
		}
	}
	sample_make_real(fd);
	return false;
}

static bool replace(const struct slot *slot, uint64_t position)
{
	int copy = cached_memfd(slot->supervisor, slot->node, slot->size), flags = fcntl(slot->fd, F_GETFD);
	bool whole = copy >= 0 &&
	             syscall(SYS_pwrite64, copy, slot->bytes, slot->size, 0) == (long)slot->size &&
	             cached_seal(copy);
	int reopened = whole ? proc_reopen(copy, O_CLOEXEC) : -1, real = reopened < 0 ? copy : reopened;
	bool replaced = whole && kernel_seek(real, (off_t)position, SEEK_SET) >= 0 &&
	                syscall(SYS_dup3, real, slot->fd, flags & FD_CLOEXEC ? O_CLOEXEC : 0) >= 0;

	kernel_close(reopened);
	kernel_close(copy);
	return replaced;
}

int sample_make_real(int fd)
{
	uint64_t state;
	struct slot *slot = find(fd, &state);

	if (!slot || !is_owner())
		return fd;
	KEEP_ERRNO;
	sigset_t all, before;

	/* A handler that used the descriptor would wait for us. */
	sigfillset(&all);
	kernel_mask_signals(SIG_SETMASK, &all, &before);
	while (slot && !atomic_compare_exchange_strong(&slot->state, &state, state | BECOMING_REAL))
		slot = find(fd, &state);
	if (slot && is_folder(fd) && !replace(slot, state & POSITION)) {
		slot->state = state;
	} else if (slot) {
		table[fd] = 0;
		release(slot, state);
	}
	start_anew();
	kernel_mask_signals(SIG_SETMASK, &before, NULL);
	return fd;
}

void sample_make_all_real(void)
{
	for (uint32_t rest = taken; rest; rest &= rest - 1)
		sample_make_real(slots[__builtin_ctz(rest)].fd);
}

const struct msghdr *sample_before_sending(const struct msghdr *message)
{
	for (struct cmsghdr *part = taken && message ? CMSG_FIRSTHDR(message) : NULL; part;
	     part = CMSG_NXTHDR((struct msghdr *)message, part)) {
		size_t size =
		    part->cmsg_type == SCM_RIGHTS ? min_u64(part->cmsg_len, message->msg_controllen) : 0;

		for (size_t at = CMSG_LEN(0); at + sizeof(int) <= size; at += sizeof(int))
			sample_make_real(*(int *)((char *)part + at));
	}
	return message;
}

void sample_forget(int fd, bool closing)
{
	uint64_t state;

	if (!entry_of(fd) || !is_owner())
		return;
	struct slot *slot = find(fd, &state);
	while (slot && !atomic_compare_exchange_strong(&slot->state, &state, state & ~HELD))
		slot = find(fd, &state);
	uint32_t entry = atomic_exchange(&table[fd], 0), number = entry % UNREAD / ONE_OPENER;
	if (slot)
		release(slot, state);
	if (!closing || (slot ? !(state & READ) : entry & UNREAD))
		start_anew();
	else if (entry & WATCHED && entry % ONE_OPENER == 0 && earned[number] < READS_TO_EARN)
		earned[number]++;
}

void sample_before_child(void)
{
	sample_make_all_real();
	may_be_child = true;
}

/* Another thread was at work on it, and isn't here to finish. */
void sample_after_fork(void)
{
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
		if (slot->state & BECOMING_REAL)
			slot->state &= ~BECOMING_REAL;
}
