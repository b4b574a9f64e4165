#include "preload/write/swap.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "preload/lock.h"
#include "preload/mapping.h"
#include "preload/region.h"
#include "preload/rehearsal.h"
#include "preload/request.h"

#define MAX_IDENTITIES 1024
#define CLAIMED 62 /* as an open file's F_SETSIG */

struct swap {
	const struct view *view;
	uint32_t node;
	const char *copy; /* NULL: each descriptor gets a new open file of what it has */
	int how;
};

/* By the descriptor that was open, so that one lasts at least as long as that. Written under the guard. */
static struct {
	dev_t device, shown_device;
	_Atomic ino_t inode;
	uint64_t identity;
	uint32_t node;
	int flags; /* that the copy is opened with */
} identities[MAX_IDENTITIES];
static _Atomic uint64_t identity_count;

/* What was pinned before a fork is shared with the other side, and so neither's own. */
static void change_mark(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	overlay_mark = (uint32_t)index_key_of_file("", 0, (uint64_t)now.tv_nsec, (uint64_t)getpid()).low | 1;
}

__attribute__((constructor)) static void start_marking(void)
{
	change_mark();
	pthread_atfork(change_mark, NULL, change_mark);
	pthread_atfork(NULL, NULL, descriptor_note_fork);
}

void swap_keep_identity(const struct view *view, int folder, const char *path, struct stat *real)
{
	KEEP_ERRNO;

	if (view)
		swap_catch_up(view, 0);
	for (uint64_t i = 0; i < identity_count; i++) {
		if (identities[i].inode == real->st_ino && identities[i].device == real->st_dev &&
		    identities[i].identity == overlay_identity(folder, path ? path : "", AT_EMPTY_PATH)) {
			real->st_dev = identities[i].shown_device;
			real->st_ino = (ino_t)identities[i].node + 1;
			return;
		}
	}
}

static int flags_for(const struct swap *swap, int fd)
{
	int flags = (fcntl(fd, F_GETFL) & (DESCRIPTOR_CARRIED_FLAGS | DESCRIPTOR_WRITE_ONLY)) | O_CLOEXEC;

	return swap->copy ? descriptor_amend_flags(fd, flags) : flags;
}

static void note_identity(const struct swap *swap, int fd)
{
	struct stat real = {0};

	stat(swap->copy, &real);
	identities[fd % MAX_IDENTITIES] = (__typeof__(*identities)){
	    real.st_dev, swap->view->device, real.st_ino, overlay_identity(AT_FDCWD, swap->copy, 0),
	    swap->node,  flags_for(swap, fd)};
	identity_count = max_u64(identity_count, fd % MAX_IDENTITIES + 1);
}

static int recognise(void *context UNUSED, int folder, const struct proc_name *record)
{
	int fd = (int)strtol(record->name, NULL, 10);
	uint32_t node;

	if (fd == folder || (!descriptor_find(fd, NULL, &node) && descriptor_peek(fd, &node)))
		descriptor_forget(fd);
	return 0;
}

/* Makes the table true and complete. Not with the guard held: FUSE may be asked, and be waiting for that. */
static void recognise_all(void)
{
	proc_each_name(AT_FDCWD, "/proc/self/fd", recognise, NULL);
}

int swap_next_descriptor(int fd, const struct view *view, uint32_t node)
{
	for (uint32_t found; (fd = descriptor_next(fd, view, &found)) >= 0;)
		if (found == node && fcntl(fd, F_GETFD) >= 0)
			break;
	return fd;
}

/* F_SETSIG keeps a number with an open file, which means nothing for these. */
static bool share_open_file(int a, int b)
{
	int own = fcntl(a, F_GETSIG), before = fcntl(b, F_GETSIG);

	fcntl(a, F_SETSIG, own ^ 1);
	bool shared = fcntl(b, F_GETSIG) != before;
	fcntl(a, F_SETSIG, own);
	return shared;
}

static void replace(int fd, int fresh, bool foreign)
{
	if (KERNEL(int, dup3, fresh, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0) >= 0 && foreign)
		descriptor_note_foreign(fd);
}

/* With its duplicates. */
static int swap_descriptor(const struct swap *swap, int fd)
{
	int flags = flags_for(swap, fd);
	int fresh = swap->copy ? kernel_open(AT_FDCWD, swap->copy, flags, 0) : proc_reopen(fd, flags);

	if (fresh < 0)
		return -errno;
	kernel_seek(fresh, kernel_seek(fd, 0, SEEK_CUR), SEEK_SET);
	swap_each_descriptor (other, swap->view, swap->node)
		if (other != fd && share_open_file(fd, other))
			replace(other, fresh, swap->copy);
	if (swap->copy)
		fcntl(fd, F_SETSIG, CLAIMED);
	replace(fd, fresh, swap->copy);
	return kernel_close(fresh);
}

/* A process that shares an open file, and so its position, couldn't follow. So with no copy, each that may be
 * written is pinned, in nobody's name, and then opened anew: the pin stays only if there is such a process.
 */
static int swap_descriptors(const struct swap *swap)
{
	struct changes_state *state = view_changes(swap->view);
	uint64_t subject = swap->copy ? 0 : overlay_subject(view_overlay(swap->view), swap->node);
	struct overlay_locks locks = {0};
	int status = 0;

	swap_each_descriptor (fd, swap->view, swap->node)
		if (status == 0 && (swap->copy || descriptor_may_write(fd)))
			status = overlay_save_locks(&locks, fd);
	swap_each_descriptor (fd, swap->view, swap->node) {
		bool due =
		    swap->copy ? locks.count || !(swap_claims(fd) & ~swap->how) : descriptor_may_write(fd);

		if (status == 0 && due && !swap->copy)
			overlay_pin(state, subject, fd, OVERLAY_PIN_PAGES, 0);
		if (status == 0 && due)
			status = swap_descriptor(swap, fd);
	}
	/* Last, since closing any descriptor of a file drops the process's locks on it. */
	overlay_restore_locks(&locks, state, subject);
	return status;
}

static int map_copy(const struct swap *swap, char *start, char *end, int protection, int flags,
                    uint64_t offset)
{
	int fd =
	    kernel_open(AT_FDCWD, swap->copy, (protection & PROT_WRITE ? O_RDWR : O_RDONLY) | O_CLOEXEC, 0);
	int status = kernel_map(start, end - start, protection, flags | MAP_FIXED, fd, offset) == MAP_FAILED
	                 ? -errno
	                 : 0;

	kernel_close(fd);
	return status;
}

/* A mapping of a cache file has the file's key in its name, and one of a memfd its node. */
static int swap_mapping(void *context, const struct proc_mapping *mapping)
{
	const struct swap *swap = context;
	int protection = PROT_READ | (mapping->access[2] == 'x' ? PROT_EXEC : 0);

	if (strncmp(mapping->access, "r-", 2) != 0 || region_at(mapping->start) ||
	    !descriptor_path_is_of(mapping->path, swap->view, swap->node))
		return 0;
	return map_copy(swap, mapping->start, mapping->end, protection,
	                mapping->access[3] == 's' ? MAP_SHARED : MAP_PRIVATE, mapping->offset);
}

static int swap_mappings(const struct swap *swap)
{
	int status = 0;
	LOCKED;

	for (struct region *region = region_next(NULL); status == 0 && region; region = region_next(region)) {
		if (region->view->mount != swap->view->mount || region->node != swap->node ||
		    !mapping_follows(region->protection, region->flags))
			continue;
		status = map_copy(swap, region->start, region->end, region->protection,
		                  region->flags & MAP_TYPE, region->offset);
		if (status == 0)
			region_remove(region->start, (size_t)(region->end - region->start));
		region = NULL; /* the table has changed */
	}
	return status < 0 || !mapping_has_pinned ? status
	                                         : proc_each_mapping("self", swap_mapping, (void *)swap);
}

/* With the guard held. -ENOENT if there is no copy, and -EBUSY if its maker can't have seen our locks. */
OWN_FRAME static int follow(const struct view *view, uint32_t node, const char *our_copy, int how)
{
	struct overlay_entry entry;
	char path[PATH_MAX];
	struct swap swap = {view, node, our_copy ? our_copy : path, how};
	int status = our_copy ? 0 : overlay_find_copy(&entry, view_overlay(view), path, node);

	swap_each_descriptor (fd, view, node) {
		if (status == 0)
			note_identity(&swap, fd);
		if (status == -ESTALE || fcntl(fd, F_GETSIG) == CLAIMED) {
			int unreadable = kernel_open(AT_FDCWD, status < 0 ? PROC_LINK(fd) : swap.copy,
			                             O_PATH | O_CLOEXEC, 0);

			replace(fd, unreadable, true);
			kernel_close(unreadable);
			overlay_refuse_node(view_overlay(view), CHANGES_PASSING, node);
		} else if (status == 0 && !our_copy && overlay_has_locks(fd)) {
			return -EBUSY;
		}
	}
	return status < 0 || (status = swap_mappings(&swap)) < 0 ? status : swap_descriptors(&swap);
}

int swap_reopen_unplaced(int fd, bool for_good)
{
	KEEP_ERRNO;
	struct stat real;

	if (errno != EBADF || !identity_count || kernel_fstat(fd, &real) < 0 ||
	    !(fcntl(fd, F_GETFL) & O_PATH))
		return -1;
	const __auto_type known = &identities[fd % MAX_IDENTITIES];
	int fresh =
	    known->inode == real.st_ino && known->device == real.st_dev ? proc_reopen(fd, known->flags) : -1;
	if (fresh < 0 || !for_good)
		return fresh;
	replace(fd, fresh, true);
	kernel_close(fresh);
	return fd;
}

/* The number in the lock file that each copy changes. */
static uint64_t count_copies(struct view *view)
{
	static const _Atomic uint64_t unknown;
	const _Atomic uint64_t *counter = view->copies;
	struct stat real;

	if (counter)
		return *counter;
	KEEP_ERRNO;
	int fd = overlay_open_lock_file(view_changes(view));
	void *page = fd >= 0 && kernel_fstat(fd, &real) == 0 && real.st_size
	                 ? kernel_map(NULL, 1, PROT_READ, MAP_SHARED, fd, 0)
	                 : MAP_FAILED;
	kernel_close(fd);
	/* A thread that came at the same moment leaves a page mapped for good, and so does each refresh. */
	view->copies = counter = page == MAP_FAILED ? &unknown : page;
	return *counter;
}

static bool is_due(const struct view *view, int how)
{
	const struct changes_state *state = view_changes(view);
	uint64_t done = how & SWAP_CLAIMS ? view->copies_claimed : view->copies_followed;

	return state->present &&
	       (count_copies((struct view *)view) != done ||
	        (how & SWAP_SURELY && state->polled && descriptor_next(-1, view, &(uint32_t){0}) >= 0)) &&
	       hook_owns_memory() && !rehearsal_is_on();
}

bool swap_follow_all(const struct view *view, int how)
{
	KEEP_ERRNO;
	bool any = false;
	uint32_t node;

	if (!is_due(view, how))
		return false;
	uint64_t count = count_copies((struct view *)view);
	for (int fd = -1; (fd = descriptor_next(fd, view, &node)) >= 0;) {
		int status = view_is_folder(view, node) ? -ENOENT : follow(view, node, NULL, how);

		any |= status == 0 || !descriptor_peek(fd, &node);
		count = status == 0 || status == -ENOENT || status == -ESTALE ? count : 0;
	}
	((struct view *)view)->copies_followed = count;
	if (how & SWAP_CLAIMS)
		((struct view *)view)->copies_claimed = count;
	return any;
}

bool swap_catch_up(const struct view *view, int how)
{
	KEEP_ERRNO;

	if (!is_due(view, how))
		return false;
	recognise_all();
	OVERLAY_GUARD(view_changes(view), F_WRLCK);
	return swap_follow_all(view, how);
}

void swap_claim_all(void)
{
	mount_for_each (mount) {
		const struct view *view = mount->view ? mount_view(mount) : NULL;

		if (view)
			swap_catch_up(view, SWAP_CLAIMS);
	}
}

int swap_begin(const struct view *view, const char *path)
{
	struct changes_state *state = view_changes(view);
	size_t length = path ? strlen(path) : 0, space = sizeof(state->refused_paths[0]) - 1;
	const char *tail = length > space ? path + length - space : path;

	if (rehearsal_is_on())
		return -EROFS;
	if (state->writable)
		return state->begun
		           ? 0
		           : request_change(view, &(struct control_message){.code = CONTROL_BEGIN_CHANGES});
	state->refused++;
	for (uint32_t i = 0; length && i < min_u64(state->named, CHANGES_MAX_NAMED); i++)
		if (strncmp(state->refused_paths[i], tail, space) == 0)
			return -EROFS;
	uint32_t place = length && state->named < CHANGES_MAX_NAMED ? state->named++ : CHANGES_MAX_NAMED;
	if (place < CHANGES_MAX_NAMED)
		memcpy(state->refused_paths[place], tail, min_u64(length, space));
	return -EROFS;
}

static int install(const struct view *view, struct overlay_entry *entry, uint64_t limit)
{
	uint32_t node = entry->node;
	bool follows = hook_owns_memory();

	if (follows)
		recognise_all();
	OVERLAY_GUARD(view_changes(view), F_WRLCK);
	int status = follows ? swap_descriptors(&(struct swap){view, node, NULL, 0}) : 0;
	if (status == 0 && (status = overlay_install(entry, limit, &guard)) == 0 && follows)
		status = follow(view, node, entry->path, 0);
	if (status == 0)
		swap_follow_all(view, 0); /* or our own copy would make the next call take the guard again */
	return status == -EEXIST ? 0 : status;
}

int swap_copy(const struct view *view, struct overlay_entry *entry, uint64_t limit, bool opens)
{
	int status;

	while ((status = install(view, entry, limit)) == OVERLAY_NEEDS_COPY) {
		const char *path = overlay_relative(entry);
		int fd = memfd_create("mdsfs-path", MFD_CLOEXEC);
		struct control_message request = {
		    .code = CONTROL_COPY,
		    .values = {entry->node, limit, opens ? (uint64_t)hook_process : 0},
		    .fd_count = 1,
		    .fds = {fd}};

		status =
		    syscall(SYS_write, fd, path, strlen(path)) < 0 ? -errno : request_change(view, &request);
		kernel_close(fd);
		if (status < 0)
			break;
	}
	return status;
}

OWN_FRAME int swap_copy_node(const struct view *view, uint32_t node, uint64_t limit)
{
	struct overlay_entry entry;
	char path[PATH_MAX];
	int status = hook_owns_memory() ? swap_begin(view, NULL) : -EBUSY;

	if (status == 0 && overlay_find_node(&entry, view_overlay(view), path, node) == 0 && !entry.own)
		status = swap_copy(view, &entry, limit, false);
	if (status < 0 || swap_next_descriptor(-1, view, node) < 0)
		return status;
	recognise_all();
	OVERLAY_GUARD(view_changes(view), F_WRLCK);
	status = follow(view, node, NULL, SWAP_CLAIMS);
	return status == -ENOENT ? -ESTALE : status;
}

bool swap_for_write(int fd, uint64_t limit)
{
	const int errno_before = errno;
	uint32_t node;
	const struct view *view = descriptor_find_stand_in(fd, &node);
	bool waits = view && descriptor_may_write(fd);
	int status = waits ? swap_copy_node(view, node, limit) : 0;

	if (status == -ESTALE || status == -EBUSY)
		overlay_refuse_node(view_overlay(view), CHANGES_NEEDS_COPY, node);
	errno = status < 0 ? -overlay_explain(view_overlay(view), node, status) : errno_before;
	/* Another thread may have swapped it since the call. */
	return waits ? status == 0 : identity_count;
}
