/* Requests that need the changes folder, which may be slow, on a writable mount.
 *
 * Such a call becomes a *task*, whose handler runs on a pool thread unless it is quick, and once more after
 * each wait. Tasks run one at a time, in order of arrival, so the inodes need no lock, and what a new server
 * replays comes before anything that it reads later.
 */
#pragma once

#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "changes/layer.h"
#include "fuse/operations.h"
#include "fuse/write/holds.h"
#include "fuse/write/inodes.h"
#include "overlay/sharing.h"

/* In a file's handle, above which it has a number of its own. */
#define HANDLE_OF_CHANGE 1 /* it was in the changes folder when it was opened */
#define HANDLE_WRITES 2

/* A handler gives what call.h says; or OVERLAY_NEEDS_COPY for its entry; or one of these. */
#define TASK_REPEAT (-ERESTART)
#define TASK_WAIT (-EALREADY)     /* and repeat in a moment, unless a signal comes */
#define TASK_OF_SOURCE (-EREMOTE) /* the engine has the bytes, and is to answer */

struct task;
typedef int task_handler(struct task *task);

struct task {
	struct writable *writable;
	struct call *call; /* NULL once it has replied */
	task_handler *run;
	struct overlay overlay;
	uint64_t inode; /* that the request is about */
	int status;
	struct overlay_entry entry, other;
	struct layer_copy copy; /* its limit and opener are for the handler to set */

	/* What is left to do after a success, on a pool thread, without holding up other tasks. */
	task_handler *slow_part;
	int fd; /* for that */

	struct list link;
	struct loop_job job;
	struct layer_wait wait;
	struct loop_timer pause;
	char paths[2][PATH_MAX];
};

struct writable {
	struct front *front;
	struct layer *layer;
	struct changes_state *state;
	_Atomic uint64_t last_handle;
	pthread_mutex_t lock; /* guards changes to changes_state.held */

	/* The running task's. */
	struct inodes *inodes;
	struct list listings;
	struct holds holds;

	/* The loop's. */
	struct list queue;
	bool running;
	uint64_t refusals_told;
};

/* Any thread may call these two. Whether an inode's bytes may be other than the source's. */
bool writable_is_copied(const struct writable *writable, uint64_t inode);
/* Changes a count in changes_state.held, and returns it. A source's inode loses its pin with its last handle.
 */
unsigned writable_count(struct writable *writable, struct overlay overlay, uint64_t number, int change);
void writable_free_listings(struct writable *writable);

/* A network file system sends what was written at a close, and says only then if that failed. */
static inline bool writable_must_close(const struct writable *writable, uint64_t handle)
{
	return handle & HANDLE_WRITES && writable->state->present && !writable->state->local;
}

/* For the loop's thread. Both return CALL_TAKEN. The second is for a task that changes something, and waits
 * until that may be done. */
int task_start(struct call *call, task_handler *run);
int task_start_change(struct call *call, task_handler *run);
/* For the loop's thread: answers an OPEN for reading while there are no changes, which takes no task. */
int open_unchanged(struct call *call);

/* The handlers, in names.c, files.c and locks.c. requests.c says which gets what. */
task_handler run_lookup, run_forget, run_getattr, run_setattr, run_readlink, run_make, run_link, run_remove,
    run_rename, run_statfs;
task_handler run_open, run_create, run_read, run_write, run_fallocate, run_map, run_flush, run_fsync,
    run_release, run_readdir, run_releasedir, run_fsyncdir;
task_handler run_lock;

/* The rest is for a running task. */

/* In place of call_reply. */
int task_reply(struct task *task, const void *data, size_t size);

/* Where an inode is. It is stale, and gives -ESTALE, when its name leads to something else: the kernel then
 * looks the path up again. */
int task_find(struct task *task, uint64_t inode, struct overlay_entry *entry);
int task_find_child(struct task *task, uint64_t parent, const char *name, struct overlay_entry *entry);
/* Finds the task's inode, as its entry, even if it is open and has lost its name. Then the entry has no
 * length, and its path, if it is its own, is one in /proc. */
int task_find_open(struct task *task);
/* The inode number for what a name leads to, which exists. */
uint64_t task_identify(struct task *task, uint64_t parent, const char *name,
                       const struct overlay_entry *entry);
/* Looks the call's name up, with the task's entry, for a reply. */
int task_look_up(struct task *task, struct fuse_entry_out *found);
/* Of the task's entry. */
struct fuse_attr task_describe(const struct task *task, uint64_t inode);
/* Keeps a file that is open within the next server's reach, whatever becomes of the entry's name. */
void task_keep_file(struct task *task, const struct inode *inode, const struct overlay_entry *entry);
/* Whether the kernel has a handle of an inode. */
bool task_is_open(struct task *task, uint64_t inode);

/* overlay_install for the task's entry, with TASK_REPEAT once there is a copy. */
int task_install(struct task *task);
/* A descriptor of the task's inode, which stays the inode's; or, to read a source file, TASK_OF_SOURCE. */
int task_descriptor(struct task *task, bool writes);
/* Tells others what the kernel may cache of a changed file, or that it no longer does. */
void task_announce(struct task *task, const struct inode *inode, bool open);
/* Moves the locks on an inode to its copy, of which this is a descriptor. Unless we have just made that,
 * -EBUSY if there are any: another machine's copy can't have heeded them. */
int task_move_locks(struct task *task, uint64_t inode, int fd, bool ours);
