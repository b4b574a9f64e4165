/* Where requests are from the moment that the kernel gives them out until they are answered, so that none is
 * lost when the server dies. Private to this folder; front.h has the supervisor's part.
 *
 * The kernel writes each request straight into the inbox of the thread that reads it. Before that thread
 * reads the next, it has either answered it or copied it to a slot, where it stays until it is answered. A
 * new server replays the slots and the inboxes; the kernel ignores a second answer.
 */
#pragma once

#include <linux/fuse.h>

#include "fuse/front.h"

#define JOURNAL_SLOTS 16384
#define JOURNAL_MAX_REQUEST (MIB + 8 * KIB)

struct slot {
	_Atomic uint32_t size; /* 0: no request. Set last, so that a slot is never half there */
	atomic_bool taken;     /* by a thread of this server */
	atomic_bool interrupted;
	_Atomic uint64_t unique; /* the request's, for threads that haven't taken the slot */
	union {
		struct fuse_in_header header;
		char bytes[112];
	};
};

/* One thread's. */
struct inbox {
	_Alignas(4096) _Atomic pid_t server, thread;
	atomic_bool reading; /* that thread is, into this */
	union {
		struct fuse_in_header header; /* its length is 0 while the inbox is empty */
		char bytes[JOURNAL_MAX_REQUEST];
	};
};

struct front_journal {
	struct fuse_init_in kernel; /* what it offered, in its first request */
	struct slot slots[JOURNAL_SLOTS];
	atomic_uint next_slot; /* where to start looking for a free one */
	uint32_t nodes_known;  /* the kernel may hold wrong answers about nodes from this number on */
	/* A request too long for its slot lies whole in this file, at JOURNAL_MAX_REQUEST times the slot. */
	int overflow_fd;
	int inodes_fd, holds_sockets[2]; /* for fuse/write */
	_Atomic uint8_t *marks;          /* two bits for each inode; untouched pages cost nothing */
	unsigned inbox_count;
	struct inbox inboxes[];
};

/* Makes an inbox the calling thread's. */
void journal_own(struct inbox *inbox);
/* Reads one request into it. False, with errno, if there is none. */
bool journal_read(struct inbox *inbox, int fd);

/* From any thread. Returns the slot that now holds a copy, or -1 if there is none to be had. */
int journal_keep(struct front_journal *journal, const struct fuse_in_header *request);
/* From any thread, once the request is answered. Takes -1. */
void journal_drop(struct front_journal *journal, int slot);
/* Marks the slot that holds a request. False if none does. */
bool journal_interrupt(struct front_journal *journal, uint64_t unique);

/* For a new server, before it reads: shows `handle` what the last one left. `slot` may be -1. */
void journal_replay(struct front_journal *journal,
                    void (*handle)(void *context, const struct fuse_in_header *request, int slot),
                    void *context);

/* What has ever happened to a file of the source, under any server of this mount. */
enum journal_mark {
	JOURNAL_OPENED = 1,
	JOURNAL_COPIED = 2,
};

/* From any thread. Adds some marks, or none, and returns those that the inode had. */
unsigned journal_mark(struct front_journal *journal, uint64_t inode, unsigned added);

/* From any thread: writes a message of two parts to the kernel, and returns 0 or -errno. `code` is a reply's
 * status or, if `unique` is 0, the kind of a notice. */
int front_send(int fd, uint64_t unique, int code, const void *head, size_t head_size, const void *data,
               size_t size);
/* Replies with -errno. False if the kernel wasn't waiting for an answer. */
bool front_fail(int fd, const struct fuse_in_header *request, int status);
