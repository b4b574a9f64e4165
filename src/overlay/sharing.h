/* How processes, jobs and front ends that have one file open agree. Results are as in overlay.h, and these
 * are safe in a signal handler.
 *
 * Once a file is in files/, the kernel does that. Until then each user has the source's bytes in a form of
 * its own, and must *follow* when a copy appears. A descriptor can, at its next use. Whatever can't, such as
 * a mapping or a lock, *pins* the file, and there is one rule: no copy appears while somebody else has a pin.
 *
 * A pin is a shared lock on the user's own open file, whatever that is, at an offset far beyond its end that
 * says what is pinned, how, and by whom. So it costs one system call, the kernel drops it with the last
 * descriptor or mapping, and a writer finds it in /proc/locks. gVisor has no such list. There a file that has
 * ever been pinned counts as pinned while another process has it mapped or open.
 */
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>

#include "overlay/overlay.h"

/* Keeps apart those who add or take away a copy, or take a lock on a file that has none (F_WRLCK), from each
 * other and from those who rely on what a name of the source leads to (F_RDLCK). F_UNLCK guards nothing. It
 * lasts to the end of the scope, with signals blocked. Its holder waits for nobody, and takes no second. */
#define OVERLAY_GUARD(state, type)                                                                           \
	__attribute__((cleanup(overlay_unguard), unused)) struct overlay_guard guard =                       \
	    overlay_guard(state, type)

struct overlay_guard {
	int fd; /* of the lock file; negative where the folder can't be written */
	sigset_t mask;
};

struct overlay_guard overlay_guard(const struct changes_state *state, short type);
void overlay_unguard(struct overlay_guard *guard);

#define overlay_has_lock_file(state) ((state)->present || !(state)->writable)
/* Returns a descriptor of it. */
int overlay_open_lock_file(const struct changes_state *state);
/* F_OFD_SETLK on one byte: -EAGAIN if it is refused. */
int overlay_lock_byte(int fd, short type, off_t byte);
/* The same, but where there are no such locks, as in older gVisor, it takes the whole file with flock. So a
 * file can serve only one byte's purpose there. */
int overlay_lock_byte_or_all(int fd, short type, off_t byte, bool waits);
/* Whether any other open file has a lock on it. */
bool overlay_is_byte_locked(int fd, off_t byte);

enum overlay_pin {
	OVERLAY_PIN_PAGES,
	OVERLAY_PIN_SHARED, /* by flock */
	OVERLAY_PIN_EXCLUSIVE,
	OVERLAY_PIN_RANGE, /* by fcntl */
};

/* Tells this process's pins from others'. A fork must change it on both sides; 0 is nobody's. */
extern _Atomic uint32_t overlay_mark;

/* What all jobs that share the changes call a node of the source. */
uint64_t overlay_subject(struct overlay overlay, uint32_t node);
/* Look for a copy afterwards, or hold the guard since you last did. */
void overlay_pin(struct changes_state *state, uint64_t subject, int fd, enum overlay_pin kind, uint32_t mark);
void overlay_unpin(uint64_t subject, int fd, enum overlay_pin kind);
/* Passes changes_state.hints on, once the mount has changes. */
void overlay_share_hints(struct changes_state *state);

/* From overlay_install: somebody else has a pin; or has locked a range, which is safe to wait for. */
#define OVERLAY_PINNED (-EUSERS)
#define OVERLAY_LOCKED (-ETOOMANYREFS)
#define overlay_is_pinned(status) ((status) == OVERLAY_PINNED || (status) == OVERLAY_LOCKED)

/* Puts the first `limit` bytes of the entry's source file in its place, with the guard held. The caller's own
 * process must follow before it lets go of that. -EEXIST if somebody was quicker; OVERLAY_NEEDS_COPY until
 * the server has made them ready. Finds the entry again. */
int overlay_install(struct overlay_entry *entry, uint64_t limit, const struct overlay_guard *guard);
/* Where the server leaves those bytes. A whole file has a link beside it, whose name goes on with
 * OVERLAY_FINGERPRINT, and whose text is the suffix for its marker. */
void overlay_ready_path(struct overlay overlay, uint32_t node, uint64_t size, char path[OVERLAY_WORK_PATH]);
#define OVERLAY_FINGERPRINT ".f"
/* Tells a file from a later one with the same inode number. The arguments are fstatat's. */
uint64_t overlay_identity(int folder, const char *path, int flags);
/* Finds the copy that a source file's users must follow. -ENOENT if there is none, and -ESTALE if it is lost.
 */
int overlay_find_copy(struct overlay_entry *entry, struct overlay overlay, char path[PATH_MAX],
                      uint32_t node);

static inline bool overlay_is_large(const struct index *index, uint32_t node)
{
	return index->nodes[node].size > CHANGES_SMALL_FILE;
}

/* Whether an open with these flags may leave the copy to the first write. LMDB opens its file a second time
 * with O_WRONLY | O_DSYNC, even if it will only read. */
static inline bool overlay_can_wait(int flags)
{
	return (flags & (O_ACCMODE | O_TRUNC | O_DIRECT)) == O_RDWR ||
	       (flags & (O_ACCMODE | O_TRUNC | O_DIRECT | O_APPEND | O_SYNC)) == (O_WRONLY | O_DSYNC);
}

#define OVERLAY_FLOCK (-1)

struct overlay_lock {
	int fd;
	int command;        /* F_SETLK, F_GETLK, their OFD forms, or OVERLAY_FLOCK */
	struct flock range; /* from SEEK_SET; of a flock only l_type counts */
};

static inline struct flock overlay_flock_range(int how)
{
	return (struct flock){.l_type = how & LOCK_EX ? F_WRLCK : how & LOCK_SH ? F_RDLCK : F_UNLCK};
}

#define overlay_is_exclusive(lock)                                                                           \
	((lock)->range.l_type == F_WRLCK && (lock)->command != F_GETLK && (lock)->command != F_OFD_GETLK)
/* An exclusive lock is taken on a copy, where every machine sees it. But a flock doesn't mean that a large
 * file will be written. */
#define overlay_copies_to_lock(overlay, node, lock)                                                          \
	((lock)->command != OVERLAY_FLOCK || (overlay).state->polled ||                                      \
	 !overlay_is_large((overlay).index, node))
/* Given how making that copy went: 0 to go on, with or without one, or what the program is told. */
int overlay_explain_lock(struct overlay overlay, uint32_t node, const struct overlay_lock *lock, int status);
/* Carries out the command without waiting: -EAGAIN if a lock is in the way. */
int overlay_lock(struct overlay_lock *lock);
/* The same for a file with no copy, or a folder. It keeps the descriptor's pins true, and heeds others'. */
int overlay_lock_source(struct changes_state *state, uint64_t subject, struct overlay_lock *lock,
                        const struct overlay_guard *guard);

/* Locks on their way from one file to another. Zeroed is empty. */
struct overlay_locks {
	struct overlay_lock *items;
	size_t count;
};

/* Adds those that the program took through a descriptor. */
int overlay_save_locks(struct overlay_locks *locks, int fd);
/* Takes them again, on whatever their descriptors are now, and frees them. With a `subject`, they pin it. */
void overlay_restore_locks(struct overlay_locks *locks, struct changes_state *state, uint64_t subject);
/* False also where the kernel doesn't say, as in gVisor. */
bool overlay_has_locks(int fd);

/* FUSE keeps its own pages of a changed file, which a mapping there uses unseen. So this refuses an open of
 * one that a program has mapped in another mount. `lock` is the lock file; bytes locked through it don't
 * count. */
int overlay_check_unmapped(const struct overlay_entry *entry, int lock, bool writes);

/* Notes a refusal for the launcher to explain. `path` is from the dataset's root. Returns -EBUSY. */
int overlay_refuse(struct changes_state *state, enum changes_refusal kind, const char *path);
/* The same for a file of the source. */
int overlay_refuse_node(struct overlay overlay, enum changes_refusal kind, uint32_t node);
/* Makes a refusal of a pin that stands in the way of a write. */
#define overlay_explain(overlay, node, status)                                                               \
	(overlay_is_pinned(status) ? overlay_refuse_node(overlay, CHANGES_NEEDS_COPY, node) : (status))
