/* What the FUSE front end's files share. No handle holds a pointer, so a new server can use any of them. */
#pragma once

#include <errno.h>
#include <pthread.h>

#include "fuse/journal.h"

/* Linux 4.18's header lacks these. One that has them spells them the same, so repeating them is no error. */
#define FOPEN_CACHE_DIR (1 << 3)
#define FOPEN_NOFLUSH (1 << 5)
#define FUSE_FSYNC_FDATASYNC (1 << 0)
#define FUSE_MAX_PAGES (1 << 22)
#define FUSE_NO_OPENDIR_SUPPORT (1 << 24)

struct front {
	struct front_config config;
	struct list deferred;      /* calls */
	struct writable *writable; /* NULL on a read-only mount */
	uid_t uid;
	gid_t gid;
	pthread_mutex_t opening[64]; /* each guards the first opens of every 64th node */
	atomic_uint jobs;            /* passed to the loop or to its pool, and not done yet */

	/* Who reads the requests: the loop, through `watch`, or threads. */
	struct loop_watch *watch;
	struct reader *readers;
	unsigned reader_count;
	pthread_rwlock_t answering; /* held by those threads, and for writing while the index is replaced */
	atomic_bool stopping;
};

/* From any thread: makes the kernel forget an inode's attributes, and its pages too if asked. False if it
 * knows no such inode. */
bool front_forget_inode(const struct front *front, uint64_t inode, bool pages);

#define node_of(inode) ((uint32_t)((inode)-FUSE_ROOT_ID))
#define inode_of(node) ((uint64_t)(node) + FUSE_ROOT_ID)
