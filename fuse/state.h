/* What the FUSE front end's files share. No handle holds a pointer, so a new server can use any of them. */
#pragma once

#define FUSE_USE_VERSION 35
#include <errno.h>
#include <fuse_lowlevel.h>
#include <pthread.h>

#include "fuse/front.h"

#define MAX_PUSHED MIB

struct front {
	struct front_config config;
	struct fuse_session *session;
	struct readers *readers; /* NULL if the loop reads the requests */
	struct loop_watch *watch;
	struct list waiting;
	struct writable *writable; /* NULL on a read-only mount */
	uid_t uid;
	gid_t gid;
	atomic_bool kernel_opens_folders;
	pthread_mutex_t opening[64]; /* each guards the first opens of every 64th node */

	/* The request that the loop is handling. */
	const void *request;
	size_t request_size;
	int slot; /* where the journal has it, or -1 */
	bool deferred, replaying;
};

/* For the loop's thread. `slot` is where the journal has the request, or -1. */
void front_handle(struct front *front, void *request, size_t size, int slot);

/* NULL if no thread can be had. */
struct readers *readers_start(struct front *front, unsigned count);
/* Turns the loop until that has taken what they passed to it. Takes NULL. */
void readers_stop(struct readers *readers);

/* Whether a read of the FUSE descriptor that fails like this means that DIR was unmounted. */
static inline bool front_is_gone(int error)
{
	return error == ENODEV || error == ECONNABORTED;
}

/* A request that may have to wait for the engine. */
struct waiting {
	struct list link;
	struct front *front;
	fuse_req_t request;
	uint32_t node;
	size_t size;                  /* of the reader's buffer */
	size_t slack;                 /* to add when asked for a size */
	struct fuse_file_info handle; /* what an open gives */
	int slot;
	bool kept;
	struct engine_op *op;
	void (*cancel)(void *context); /* of any other wait */
	void *context;
	struct xattr_query *query;
	struct loop_timer interrupt;
	struct engine_result result; /* that a mover is to reply with */
	struct move move;
};

struct waiting *waiting_new(fuse_req_t request, size_t size);
/* Call if the engine hasn't answered at once: journals the request, and lets it be interrupted. */
void waiting_defer(struct waiting *waiting);
/* The same, but nothing interrupts it. Either may follow the other, once the request has been handled too. */
void waiting_keep(struct waiting *waiting);
/* Call after replying. After waiting_keep, any thread may. */
void waiting_end(struct waiting *waiting);

/* Both are for any thread. A file's first open puts its bytes into the kernel's page cache, which saves the
 * reader a round trip. This gives how many: 0 if the file is large, or any server of this mount has given out
 * a handle. */
size_t front_bytes_to_push(const struct front *front, uint32_t node);
/* Call before giving out any handle, with the whole file or with nothing. */
void front_note_opened(struct front *front, uint32_t node, const void *data, size_t size);

extern const struct fuse_lowlevel_ops front_operations;

/* Folder offsets: "." and "..", then each child's node plus this, which stays good through a refresh. */
#define FIRST_CHILD_OFFSET 3
/* Where to go on after the entry with this offset: 0 and 1 are the dots, and then come the children. */
uint64_t place_after(const struct index *index, uint32_t folder, uint64_t offset);
/* Each has the engine answer for waiting->node, and takes `waiting` over. */
void answer_open(struct waiting *waiting);
void answer_read(struct waiting *waiting, off_t offset);

/* For a writable mount; fuse/task.h has the rest. `inodes_fd` outlives the server. */
struct fuse_lowlevel_ops writable_operations(void);
struct writable *writable_new(struct front *front, int inodes_fd);
/* Turns the loop until no task is running. */
void writable_drain(struct writable *writable);
void writable_free(struct writable *writable);

static inline uint32_t node_of(fuse_ino_t inode)
{
	return (uint32_t)(inode - FUSE_ROOT_ID);
}

static inline fuse_ino_t inode_of(uint32_t node)
{
	return (fuse_ino_t)node + FUSE_ROOT_ID;
}
