/* Requests that need the changes folder, which may be slow, on a writable mount.
 *
 * Such a request's handler is called at least twice. On the loop's thread it only makes a *task*, which has a
 * copy of the request. That is given to libfuse again, on a pool thread unless it is quick, and the handler
 * does the work; and once more after each wait. Tasks run one at a time, in order of arrival, so the inodes
 * need no lock, and what a new server replays comes before anything that it reads later. A replayed task may
 * have taken effect already.
 */
#pragma once

#include <stdio.h>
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

/* A task gives 0 or -errno, which is then the reply; or OVERLAY_NEEDS_COPY for its entry; or one of these. */
#define TASK_REPLIED 1
#define TASK_REPEAT (-ERESTART)
#define TASK_WAIT (-EALREADY)     /* and repeat in a moment, unless a signal comes */
#define TASK_OF_SOURCE (-EREMOTE) /* the engine has the bytes; with no `then`, that is success */

struct task {
	struct writable *writable;
	struct waiting *waiting; /* NULL once it has replied */
	struct overlay overlay;
	uint64_t inode; /* that the request is about */
	bool replayed;
	int status;
	struct overlay_entry entry, other;
	struct layer_copy copy; /* its limit and opener are for the handler to set */

	/* What is left to do after a success: on a pool thread, without holding up other tasks; or, for
	 * TASK_OF_SOURCE, on the loop's, taking `waiting` over. */
	int (*slow_part)(struct task *task);
	void (*then)(struct waiting *waiting, off_t offset);
	int fd; /* for those; closed at the end, unless -1 */
	off_t offset;

	struct list link;
	struct loop_job job;
	struct layer_wait wait;
	struct loop_timer pause;
	char paths[2][PATH_MAX];
	size_t size;
	uint64_t request[];
};

struct writable {
	struct front *front;
	struct layer *layer;
	struct changes_state *state;
	_Atomic uint64_t last_handle;
	pthread_mutex_t lock; /* guards `copied`, and changes to changes_state.held */
	struct buffer copied; /* a bit for each node that has had a copy */

	/* The running task's. */
	struct inodes *inodes;
	struct list listings;
	struct holds holds;

	/* The loop's. */
	struct list queue;
	bool running;
	unsigned jobs;
	uint64_t refusals_told;
};

static inline struct writable *writable_of(fuse_req_t request)
{
	return ((struct front *)fuse_req_userdata(request))->writable;
}

/* Any thread may call these two. Whether an inode's bytes are certainly the source's; `copied` ends that. */
bool writable_is_uncopied(struct writable *writable, uint64_t inode, bool copied);
/* Changes a count in changes_state.held, and returns it. A source's inode loses its pin with its last handle.
 */
unsigned writable_count(struct writable *writable, struct overlay overlay, uint64_t number, int change);
void writable_free_listings(struct writable *writable);

enum task_need {
	TASK_NONE,     /* the read-only answer will do, or else a plain success */
	TASK_ANSWERED, /* already */
	TASK_LOOKS,
	TASK_CHANGES,
};

#define IF_CHANGED (writable_of(request)->state->present ? TASK_LOOKS : TASK_NONE)
#define IF_COPIED(inode) (writable_is_uncopied(writable_of(request), inode, false) ? TASK_NONE : TASK_LOOKS)

extern struct fuse_lowlevel_ops task_operations;
extern __thread struct task *task_running;

/* Starts the definition of a handler's work, which has `task` beside libfuse's parameters, and enters the
 * handler in task_operations. `need` is evaluated on the loop's thread, and may use `request`. */
#define TASK_ARGUMENTS(...) __VA_ARGS__
#define TASK(name, need, arguments, ...)                                                                     \
	static int run_##name(struct task *task, __VA_ARGS__);                                               \
	static void on_##name(fuse_req_t request, __VA_ARGS__)                                               \
	{                                                                                                    \
		if (task_running) {                                                                          \
			fuse_reply_none(request); /* the one that the loop was given gets the reply */       \
			task_running->status = run_##name(task_running, TASK_ARGUMENTS arguments);           \
		} else if (!task_start(request, need, front_operations.name)) {                              \
			front_operations.name(request, TASK_ARGUMENTS arguments);                            \
		}                                                                                            \
	}                                                                                                    \
	__attribute__((constructor)) static void enter_##name(void)                                          \
	{                                                                                                    \
		task_operations.name = on_##name;                                                            \
	}                                                                                                    \
	static int run_##name(struct task *task, __VA_ARGS__)

/* False if the request is left to the read-only answer. */
bool task_start(fuse_req_t request, enum task_need need, bool has_read_only_answer);

/* The rest is for a running task. */

#define TASK_REPLY(task, kind, ...) (fuse_reply_##kind(task_request(task), ##__VA_ARGS__), TASK_REPLIED)
fuse_req_t task_request(struct task *task);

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
/* Looks a name up, with the task's entry, for a reply. */
int task_look_up(struct task *task, uint64_t parent, const char *name, struct fuse_entry_param *found);
void task_describe(const struct task *task, uint64_t inode, struct stat *attributes);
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
