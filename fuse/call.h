/* A *call* is one of the kernel's requests, from its arrival until it is answered. linux/fuse.h says what
 * each kind holds, and what its reply is.
 *
 * A caller whose request has no answer waits for ever, and can't be killed. So whatever is given a call
 * returns the answer, for call_finish: 0 or -errno, or CALL_TAKEN if it has replied or will.
 */
#pragma once

#include "fuse/state.h"

#define CALL_TAKEN 1

struct call {
	struct front *front;
	int slot;      /* where the journal has it, or -1 */
	bool replayed; /* an earlier server may have carried it out */

	/* While it waits. */
	struct list link;
	struct loop_timer interrupt;
	struct engine_op *op;
	void (*cancel)(void *context); /* of anything else */
	void *context;

	struct fuse_open_out handle; /* what an open is to give */
	struct engine_result result; /* what a mover is to reply with */
	struct move move;
	struct loop_job job; /* that passes it to the loop */

	/* A copy of the request. What follows the arguments is a name, or two in a row, or other data. */
	const char *rest;
	struct fuse_in_header header;
	union {
		struct fuse_init_in init;
		struct fuse_interrupt_in interrupt;
		struct fuse_forget_in forget;
		struct fuse_batch_forget_in batch_forget;
		struct fuse_getattr_in getattr;
		struct fuse_setattr_in setattr;
		struct fuse_getxattr_in getxattr; /* and LISTXATTR's */
		struct fuse_mknod_in mknod;       /* MKDIR's has the mode in the same place */
		struct fuse_link_in link;
		struct fuse_rename2_in rename; /* RENAME's has no flags */
		struct fuse_open_in open;
		struct fuse_create_in create;
		struct fuse_read_in read; /* and READDIR's */
		struct fuse_write_in write;
		struct fuse_fallocate_in fallocate;
		struct fuse_ioctl_in ioctl;
		struct fuse_lk_in lock;
		struct fuse_flush_in flush;
		struct fuse_fsync_in fsync;
		struct fuse_release_in release;
	} in;
};

/* These are for any thread, while the call isn't deferred. */

struct call *call_new(struct front *front, const struct fuse_in_header *request, int slot);
/* Frees the call, and returns CALL_TAKEN. */
int call_reply(struct call *call, const void *data, size_t size);
/* Replies with a status, unless that is CALL_TAKEN. */
void call_finish(struct call *call, int status);
/* For a call that isn't answered at once: journals it. On the loop's thread, this also undoes call_defer. */
void call_keep(struct call *call);

/* The rest is for the loop's thread. */

/* Keeps a call, and lets a signal end it. Returns CALL_TAKEN. */
int call_defer(struct call *call);
bool call_is_interrupted(const struct call *call);
/* Cancels what it waits for, and fails it with -errno. */
void call_give_up(struct call *call, int status);
/* Answers FUSE_INTERRUPT. */
int call_interrupt(struct call *notice);
