#include "preload/deferred.h"

#include <poll.h>
#include <pthread.h>
#include <sys/file.h>
#include <ucontext.h>

#include "preload/change.h"
#include "preload/descriptor.h"
#include "preload/fetch.h"
#include "preload/kernel.h"
#include "preload/lock.h"
#include "preload/swap.h"

#define MAX_COPIES 64
#define LOCK_POLL_MS 10
#define FAULT_STACK_SIZE (256 * KIB)

/* The latest copies that this process has open for writing. Under the lock; `count` only grows. */
static struct copy {
	dev_t device;
	ino_t inode;
	struct mount *mount;
	uint32_t node;
	bool swapped;
} copies[MAX_COPIES];
static _Atomic uint64_t count;
static atomic_bool opened_any, swapped_any;

static void remember(const struct view *view, uint32_t node, const struct stat *real, bool swapped)
{
	LOCKED;

	for (struct copy *copy = copies; copy < copies + min_u64(count, MAX_COPIES); copy++) {
		if (copy->inode == real->st_ino && copy->device == real->st_dev && copy->node == node) {
			copy->swapped |= swapped;
			return;
		}
	}
	copies[count++ % MAX_COPIES] = (struct copy){real->st_dev, real->st_ino, view->mount, node, swapped};
}

static struct copy recall(dev_t device, ino_t inode)
{
	LOCKED;

	for (const struct copy *copy = copies; copy < copies + min_u64(count, MAX_COPIES); copy++)
		if (copy->inode == inode && copy->device == device)
			return *copy;
	return (struct copy){0};
}

void deferred_note_copy(const struct view *view, const struct overlay_entry *copy, int fd)
{
	struct stat real;

	if (kernel_fstat(fd, &real) == 0)
		remember(view, copy->covered, &real, false);
}

void deferred_keep_identity(dev_t *device, ino_t *inode)
{
	struct copy copy = swapped_any ? recall(*device, *inode) : (struct copy){0};
	const struct view *view = copy.swapped ? mount_view(copy.mount) : NULL;

	if (view) {
		*device = view->device;
		*inode = (ino_t)copy.node + 1;
	}
}

static struct swapped swap(const struct view *view, uint32_t node, const struct overlay_entry *copy)
{
	struct swapped result = swap_to_copy(view, node, copy->path);

	if (result.any) {
		remember(view, node, &copy->real, true);
		swapped_any = true;
	}
	return result;
}

void deferred_follow_all(const struct view *view, uint32_t node, const struct overlay_entry *copy)
{
	KEEP_ERRNO;

	if (opened_any && overlay_is_copy(copy))
		swap(view, node, copy);
}

/* Moves to the file's copy: 1 if there is one, 0 if not, or -errno. With `writes`, has one made. */
OWN_FRAME static int move_to_copy(const struct view *view, uint32_t node, bool writes)
{
	KEEP_ERRNO;
	struct overlay_entry entry;
	char path[PATH_MAX];
	int status = writes ? change_begin(view, NULL) : 0;

	if (status < 0 || !view_changes(view)->present)
		return status;
	index_path(&view->client.index, node, path);
	status = overlay_find(&entry, view_overlay(view), path, path);
	bool ours = status == 0 && writes && entry.node == node;
	if (ours && (status = change_copy(view, &entry, UINT64_MAX)) == 0)
		status = overlay_reload(&entry);
	if (status < 0 || !overlay_is_copy(&entry))
		return !writes ? 0 : status < 0 && status != -ENOENT && status != -ENOTDIR ? status : -ESTALE;
	struct swapped result = swap(view, node, &entry);
	/* As with LMDB, what is about to be written follows from mapped bytes that another process has
	 * changed. */
	if (writes && !ours && result.read_mapping)
		return -ESTALE;
	return result.status < 0 ? result.status : 1;
}

int deferred_access(int fd)
{
	uint32_t node;

	return mounts.any_without_fuse && descriptor_find(fd, NULL, &node) ? swap_tag_of(fd) & O_ACCMODE : 0;
}

static const struct view *find(int fd, uint32_t *node)
{
	const struct view *view = descriptor_find_stand_in(fd, node);

	return view && swap_tag_of(fd) ? view : NULL;
}

bool deferred_write(int fd)
{
	uint32_t node;
	const struct view *view = find(fd, &node);

	if (!view)
		return swapped_any; /* by another thread, perhaps since the call */
	int status = move_to_copy(view, node, true);
	if (status < 0)
		errno = -status;
	return status > 0;
}

bool deferred_follow(int fd)
{
	uint32_t node;
	const struct view *view = mounts.any_without_fuse ? descriptor_find(fd, NULL, &node) : NULL;

	return view && view_changes(view)->present && !view_is_folder(view, node) && swap_tag_of(fd) &&
	       move_to_copy(view, node, false) > 0;
}

/* Parent and child share a position, which they wouldn't if each opened the copy for itself. Shells rely on
 * that, while a database that forks readers must not be copied for it. */
static void copy_if_inherited(void *context UNUSED, int fd)
{
	uint32_t node;
	const struct view *view = swap_tag_of(fd) ? find(fd, &node) : NULL;

	if (view && view_node(view, node)->size <= CACHE_WHOLE_MAX && syscall(SYS_fcntl, fd, F_GETFD) == 0)
		move_to_copy(view, node, true);
}

static void before_fork(void)
{
	KEEP_ERRNO;

	swap_each_descriptor(copy_if_inherited, NULL);
}

int deferred_open(const struct target *target, int flags)
{
	static atomic_bool watching_forks;
	/* This counts the open, and moves the schedules. */
	int fd = fetch_open(target, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return fd;
	kernel_close(descriptor_forget(fd));
	fd = fetch_stand_in(target->view, target->node, flags);
	if (fd < 0)
		return fd;
	swap_tag(fd, flags);
	opened_any = true;
	if (!(flags & O_CLOEXEC) && !atomic_exchange(&watching_forks, true))
		pthread_atfork(before_fork, NULL, NULL);
	return fd;
}

static __thread __attribute__((tls_model("initial-exec"))) struct fault {
	const struct view *view;
	uint32_t node;
	bool writes, moved;
} * current_fault;

static void handle_fault(void)
{
	struct fault *fault = current_fault;

	fault->moved = move_to_copy(fault->view, fault->node, fault->writes) > 0;
}

bool deferred_fault(const struct view *view, uint32_t node, bool writes)
{
	KEEP_ERRNO;
	struct fault fault = {view, node, writes, false};
	sigset_t all, before;

	if (!writes && !view_changes(view)->present)
		return false;
	ucontext_t *contexts =
	    kernel_map(NULL, FAULT_STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (contexts == MAP_FAILED)
		return false;
	/* Another handler would start over at the top of an alternate stack that we had left. */
	sigfillset(&all);
	sigdelset(&all, SIGTERM);
	kernel_mask_signals(SIG_BLOCK, &all, &before);
	getcontext(&contexts[0]);
	contexts[0].uc_stack =
	    (stack_t){.ss_sp = contexts + 2, .ss_size = FAULT_STACK_SIZE - 2 * sizeof(*contexts)};
	contexts[0].uc_link = &contexts[1];
	current_fault = &fault;
	makecontext(&contexts[0], handle_fault, 0);
	swapcontext(&contexts[1], &contexts[0]);
	current_fault = NULL;
	kernel_mask_signals(SIG_SETMASK, &before, NULL);
	kernel_unmap(contexts, FAULT_STACK_SIZE);
	return fault.moved;
}

/* Whether a process that hasn't followed yet holds a lock in the way; with no `lock`, one of flock's. */
static bool is_locked_on_stand_in(int fd, const struct flock *lock)
{
	KEEP_ERRNO;
	struct stat real;
	struct copy copy =
	    count && kernel_fstat(fd, &real) == 0 ? recall(real.st_dev, real.st_ino) : (struct copy){0};
	const struct view *view = copy.mount ? mount_view(copy.mount) : NULL;
	int stand_in = view ? fetch_stand_in(view, copy.node, O_CLOEXEC) : -1;
	struct flock probe = lock ? *lock : (struct flock){0};

	if (stand_in < 0)
		return false;
	bool locked = lock ? syscall(SYS_fcntl, stand_in, F_GETLK, &probe) == 0 && probe.l_type != F_UNLCK
	                   : syscall(SYS_flock, stand_in, LOCK_EX | LOCK_NB) < 0;
	kernel_close(stand_in);
	return locked;
}

/* A lock for writing is taken on the copy. 0, or -1 with errno. */
static int prepare_to_lock(int fd, bool exclusive, bool waits, const struct flock *lock)
{
	uint32_t node;

	if (!exclusive) {
		deferred_follow(fd);
		return 0;
	}
	const struct view *view = descriptor_find(fd, NULL, &node) ? find(fd, &node) : NULL;
	int status = view ? move_to_copy(view, node, true) : 0;
	while (status >= 0 && is_locked_on_stand_in(fd, lock))
		status = !waits ? -EAGAIN : poll(NULL, 0, LOCK_POLL_MS) < 0 ? -errno : 0;
	return status < 0 ? hook_fail(-status) : 0;
}

/* In both, a shared lock that was taken on the stand-in just as the copy appeared is taken again. */
int deferred_lock(int (*next)(int, int, ...), int fd, int command, struct flock *lock)
{
	if (!mounts.any_without_fuse || !lock)
		return next(fd, command, lock);
	if (prepare_to_lock(fd, lock->l_type == F_WRLCK, command == F_SETLKW || command == F_OFD_SETLKW,
	                    lock) < 0)
		return -1;
	int result = next(fd, command, lock);
	return result == 0 && lock->l_type == F_RDLCK && deferred_follow(fd) ? next(fd, command, lock)
	                                                                     : result;
}

int deferred_flock(int (*next)(int, int), int fd, int operation)
{
	if (!mounts.any_without_fuse)
		return next(fd, operation);
	if (prepare_to_lock(fd, operation & LOCK_EX, !(operation & LOCK_NB), NULL) < 0)
		return -1;
	int result = next(fd, operation);
	return result == 0 && operation & LOCK_SH && deferred_follow(fd) ? next(fd, operation) : result;
}
