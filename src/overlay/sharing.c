#include "overlay/sharing.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "overlay/internal.h"

#define GUARD_PAUSE_NS 250000
#define MAX_LOCKS 16384
/* A pin's offset is this, plus 36 bits of its subject, 2 of its kind, and 23 of its mark. The last bit is 0,
 * so that the kernel never joins two. */
#define FIRST_PIN (INT64_C(1) << 62)
#define PINS_OF_A_KIND (INT64_C(1) << 24)
#define OWN(kinds) ((kinds) << 4)

enum {
	HINT_NOTED = 1,
	HINT_SHARED
};

_Atomic uint32_t overlay_mark;

int overlay_open_lock_file(const struct changes_state *state)
{
	char path[OVERLAY_WORK_PATH];

	if (!state->writable)
		return OVERLAY_CALL(openat, AT_FDCWD, state->own_lock, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	stpcpy(stpcpy(path, state->folder), "/" CHANGES_LOCK);
	return OVERLAY_CALL(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
}

static int flock_how(short type)
{
	return type == F_WRLCK ? LOCK_EX : type == F_RDLCK ? LOCK_SH : LOCK_UN;
}

int overlay_lock(struct overlay_lock *lock)
{
	int status = lock->command == OVERLAY_FLOCK
	                 ? OVERLAY_CALL(flock, lock->fd, flock_how(lock->range.l_type) | LOCK_NB)
	                 : OVERLAY_CALL(fcntl, lock->fd, lock->command, &lock->range);

	return status == -EACCES ? -EAGAIN : status;
}

int overlay_lock_byte(int fd, short type, off_t byte)
{
	return overlay_lock(&(struct overlay_lock){fd, F_OFD_SETLK, {type, SEEK_SET, byte, 1, 0}});
}

bool overlay_is_byte_locked(int fd, off_t byte)
{
	struct overlay_lock probe = {fd, F_OFD_GETLK, {F_WRLCK, SEEK_SET, byte, 1, 0}};

	return overlay_lock(&probe) == 0 && probe.range.l_type != F_UNLCK;
}

int overlay_lock_byte_or_all(int fd, short type, off_t byte, bool waits)
{
	int status = overlay_lock(
	    &(struct overlay_lock){fd, waits ? F_OFD_SETLKW : F_OFD_SETLK, {type, SEEK_SET, byte, 1, 0}});

	return status == -EINVAL ? OVERLAY_CALL(flock, fd, flock_how(type) | (waits ? 0 : LOCK_NB)) : status;
}

/* Signals get through while it waits, as for a holder that has been stopped. */
struct overlay_guard overlay_guard(const struct changes_state *state, short type)
{
	struct overlay_guard guard = {.fd = type == F_UNLCK ? -1 : overlay_open_lock_file(state)};
	sigset_t all;

	sigfillset(&all);
	while (guard.fd >= 0) {
		syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &guard.mask, (size_t)(NSIG / 8));
		if (overlay_lock_byte_or_all(guard.fd, type, CHANGES_BYTE_GUARD, false) != -EAGAIN)
			break;
		syscall(SYS_rt_sigprocmask, SIG_SETMASK, &guard.mask, NULL, (size_t)(NSIG / 8));
		syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = GUARD_PAUSE_NS}, NULL);
	}
	return guard;
}

/* Closing wouldn't be enough, if another thread has forked meanwhile. */
void overlay_unguard(struct overlay_guard *guard)
{
	if (guard->fd < 0)
		return;
	overlay_lock_byte_or_all(guard->fd, F_UNLCK, CHANGES_BYTE_GUARD, false);
	syscall(SYS_close, guard->fd);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &guard->mask, NULL, (size_t)(NSIG / 8));
}

uint64_t overlay_subject(struct overlay overlay, uint32_t node)
{
	uint64_t version =
	    overlay.index->nodes[node].kind == INDEX_FILE ? index_key(overlay.index, node).low : 0;
	char path[INDEX_PATH_SIZE];

	return index_key_of_file(path, index_path(overlay.index, node, path), version, overlay.state->salt)
	    .low;
}

static off_t pin_offset(uint64_t subject, enum overlay_pin kind, uint32_t mark)
{
	return FIRST_PIN + (off_t)((subject >> 28) * 4 + kind) * PINS_OF_A_KIND +
	       (off_t)mark * 2 % PINS_OF_A_KIND;
}

static bool is_pin(const struct proc_lock *lock, uint64_t subject, enum overlay_pin kind)
{
	return lock->range.l_start - lock->range.l_start % PINS_OF_A_KIND == pin_offset(subject, kind, 0);
}

/* A lock "to the end" is cut short of the pins. This undoes that. */
static struct flock as_asked(struct flock range)
{
	range.l_len = range.l_len == FIRST_PIN - range.l_start ? 0 : range.l_len;
	return range;
}

static size_t hint_of(uint64_t subject, bool exclusive)
{
	return subject % (CHANGES_HINTS / 2) * 2 + exclusive;
}

void overlay_share_hints(struct changes_state *state)
{
	int fd = overlay_open_lock_file(state);

	for (size_t i = 0; i < CHANGES_HINTS; i++) {
		if (state->hints[i] == HINT_NOTED) {
			syscall(SYS_pwrite64, fd, "!", 1L, CHANGES_FIRST_HINT + i);
			state->hints[i] = HINT_SHARED;
		}
	}
	syscall(SYS_close, fd);
}

void overlay_pin(struct changes_state *state, uint64_t subject, int fd, enum overlay_pin kind, uint32_t mark)
{
	_Atomic uint8_t *hint = &state->hints[hint_of(subject, kind == OVERLAY_PIN_EXCLUSIVE)];

	overlay_lock_byte(fd, F_RDLCK, pin_offset(subject, kind, mark));
	if (*hint == HINT_SHARED)
		return;
	*hint = HINT_NOTED;
	if (overlay_has_lock_file(state))
		overlay_share_hints(state);
}

void overlay_unpin(uint64_t subject, int fd, enum overlay_pin kind)
{
	overlay_lock(&(struct overlay_lock){
	    fd, F_OFD_SETLK, {F_UNLCK, SEEK_SET, pin_offset(subject, kind, 0), PINS_OF_A_KIND, 0}});
}

struct pins {
	uint64_t subject;
	unsigned kinds; /* a bit for each, which is OWN if it has our mark */
};

static int note_pin(void *context, const struct proc_lock *lock)
{
	struct pins *pins = context;
	off_t offset = lock->range.l_start;
	enum overlay_pin kind = offset / PINS_OF_A_KIND % 4;

	if (offset == pin_offset(pins->subject, kind, overlay_mark))
		pins->kinds |= OWN(1U << kind);
	else if (is_pin(lock, pins->subject, kind))
		pins->kinds |= 1U << kind;
	return 0;
}

/* Listing locks is slow, so this comes first. */
static bool is_hinted(uint64_t subject, const struct overlay_guard *guard, bool only_exclusive)
{
	char hints[2] = "";

	syscall(SYS_pread64, guard->fd, hints, sizeof(hints), CHANGES_FIRST_HINT + hint_of(subject, false));
	return hints[1] || (hints[0] && !only_exclusive);
}

static unsigned find_pins(uint64_t subject)
{
	struct pins pins = {subject, 0};

	/* Twice, since a list of several pages may skip a line when another lock goes. */
	for (int pass = 0; pass < 2; pass++)
		proc_each_lock(PROC_ALL_LOCKS, note_pin, &pins);
	return pins.kinds;
}

int overlay_check_pins(struct overlay overlay, uint32_t node, const struct overlay_guard *guard)
{
	uint64_t subject = overlay_subject(overlay, node);

	if (!is_hinted(subject, guard, false))
		return 0;
	unsigned kinds = find_pins(subject), others = kinds % OWN(1U);
	if (others == 1U << OVERLAY_PIN_RANGE && !(kinds & OWN(others)))
		return OVERLAY_LOCKED;
	return others || (!proc_lists_locks() && overlay_is_used_by_another(overlay.index, node))
	           ? OVERLAY_PINNED
	           : 0;
}

/* An F_GETLK, which the kernel has answered for the asker's own form of the file. */
struct question {
	uint64_t subject;
	struct overlay_lock *asked;
	const struct proc_lock *pin; /* on another form */
};

static int answer_if_in_the_way(void *context, const struct proc_lock *held)
{
	const struct question *question = context;
	struct flock *range = &question->asked->range;
	off_t start = range->l_start + (range->l_len < 0 ? range->l_len : 0);

	if (held->device != question->pin->device || held->inode != question->pin->inode ||
	    held->kind == PROC_FLOCK || held->range.l_start >= start + labs(range->l_len) ||
	    held->range.l_start + held->range.l_len <= start ||
	    (held->range.l_pid == getpid() && question->asked->command == F_GETLK))
		return 0;
	*range = held->range;
	return 1;
}

/* Only shared locks are taken on a file with no copy, and each form of it that has one has a pin. */
static int look_beside_pin(void *context, const struct proc_lock *pin)
{
	struct question *question = context;
	struct stat own;

	question->pin = pin;
	return is_pin(pin, question->subject, OVERLAY_PIN_RANGE) &&
	       OVERLAY_CALL(fstat, question->asked->fd, &own) == 0 && pin->inode != own.st_ino &&
	       proc_each_lock(PROC_ALL_LOCKS, answer_if_in_the_way, question);
}

int overlay_lock_source(struct changes_state *state, uint64_t subject, struct overlay_lock *lock,
                        const struct overlay_guard *guard)
{
	struct overlay_lock cut = *lock;
	bool whole = lock->command == OVERLAY_FLOCK, takes = lock->range.l_type != F_UNLCK;
	enum overlay_pin kind = !whole                          ? OVERLAY_PIN_RANGE
	                        : lock->range.l_type == F_WRLCK ? OVERLAY_PIN_EXCLUSIVE
	                                                        : OVERLAY_PIN_SHARED;

	if ((uint64_t)cut.range.l_start < FIRST_PIN &&
	    (!cut.range.l_len || cut.range.l_len > FIRST_PIN - cut.range.l_start))
		cut.range.l_len = FIRST_PIN - cut.range.l_start;
	if (whole) {
		overlay_unpin(subject, lock->fd, OVERLAY_PIN_SHARED);
		overlay_unpin(subject, lock->fd, OVERLAY_PIN_EXCLUSIVE);
	}
	unsigned found = whole && takes && guard && is_hinted(subject, guard, kind == OVERLAY_PIN_SHARED)
	                     ? find_pins(subject)
	                     : 0;
	unsigned rivals = 1U << OVERLAY_PIN_EXCLUSIVE | (kind == OVERLAY_PIN_EXCLUSIVE) << OVERLAY_PIN_SHARED;
	/* As in the kernel, a flock that can't be changed is lost. */
	if ((found &= rivals | OWN(rivals)))
		cut.range.l_type = F_UNLCK;
	int status = overlay_lock(&cut);
	if (status < 0 || found)
		return found ? -EAGAIN : status;
	if (lock->command == F_GETLK || lock->command == F_OFD_GETLK) {
		found = cut.range.l_type != F_UNLCK ||
		        (lock->range.l_type == F_WRLCK &&
		         (!guard || guard->fd < 0 || is_hinted(subject, guard, false)) &&
		         proc_each_lock(PROC_ALL_LOCKS, look_beside_pin,
		                        &(struct question){subject, &cut, NULL}));
		lock->range.l_type = F_UNLCK;
		lock->range = found ? as_asked(cut.range) : lock->range;
	} else if (takes)
		overlay_pin(state, subject, lock->fd, kind, overlay_mark);
	else if (!whole && (!(lock->range.l_start || lock->range.l_len) || !overlay_has_locks(lock->fd)))
		overlay_unpin(subject, lock->fd, kind);
	return 0;
}

int overlay_explain_lock(struct overlay overlay, uint32_t node, const struct overlay_lock *lock, int status)
{
	if (lock->command == OVERLAY_FLOCK && status != -EBUSY && status != -EINTR)
		return 0;
	if (overlay_is_pinned(status) || status == -EBUSY || status == -ESTALE)
		overlay_refuse_node(overlay, CHANGES_PASSING, node);
	return status == OVERLAY_LOCKED ? -EAGAIN : status == OVERLAY_PINNED ? -EBUSY : status;
}

struct saving {
	struct overlay_locks *locks; /* or NULL, to stop at the first */
	int fd;
};

static int save_lock(void *context, const struct proc_lock *held)
{
	static const int commands[] = {
	    [PROC_FLOCK] = OVERLAY_FLOCK, [PROC_POSIX_LOCK] = F_SETLK, [PROC_OPEN_FILE_LOCK] = F_OFD_SETLK};
	const struct saving *saving = context;
	struct overlay_locks *locks = saving->locks;
	struct overlay_lock lock = {saving->fd, commands[held->kind], as_asked(held->range)};

	if (lock.range.l_start >= FIRST_PIN)
		return 0;
	if (!locks || locks->count == MAX_LOCKS)
		return -ENOLCK;
	if (!locks->items) {
		long space = syscall(SYS_mmap, NULL, MAX_LOCKS * sizeof(lock), (long)(PROT_READ | PROT_WRITE),
		                     (long)(MAP_PRIVATE | MAP_ANONYMOUS), -1L, 0L);

		if (space == -1)
			return -ENOMEM;
		locks->items = (struct overlay_lock *)space; /* NOLINT(performance-no-int-to-ptr) */
	}
	lock.range.l_pid = 0;
	locks->items[locks->count++] = lock;
	return 0;
}

int overlay_save_locks(struct overlay_locks *locks, int fd)
{
	return proc_each_lock(fd, save_lock, &(struct saving){locks, fd});
}

bool overlay_has_locks(int fd)
{
	return overlay_save_locks(NULL, fd);
}

void overlay_restore_locks(struct overlay_locks *locks, struct changes_state *state, uint64_t subject)
{
	for (size_t i = 0; i < locks->count; i++)
		subject ? overlay_lock_source(state, subject, &locks->items[i], NULL)
		        : overlay_lock(&locks->items[i]);
	if (locks->items)
		syscall(SYS_munmap, locks->items, MAX_LOCKS * sizeof(*locks->items));
}

int overlay_refuse(struct changes_state *state, enum changes_refusal kind, const char *path)
{
	char *noted = state->refusals[kind].path;

	path += *path == '/';
	*(char *)mempcpy(noted, path, strnlen(path, sizeof(state->refusals[kind].path) - 1)) = '\0';
	state->refusals[kind].count++;
	return -EBUSY;
}

int overlay_refuse_node(struct overlay overlay, enum changes_refusal kind, uint32_t node)
{
	char path[INDEX_PATH_SIZE];

	index_path(overlay.index, node, path);
	return overlay_refuse(overlay.state, kind, path);
}
