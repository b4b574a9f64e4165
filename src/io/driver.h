/* What loop.c asks of an I/O engine. Timers and jobs are loop.c's; operations and watches are a driver's. */
#pragma once

#include "io/loop.h"

#define WAIT_FOREVER UINT64_MAX

/* The most file operations that may block at once. */
#define BLOCKING_CALLS 256

enum call_kind {
	CALL_OPEN,
	CALL_STATX,
	CALL_READ,
	CALL_CLOSE,
	CALL_RECV,
	CALL_SEND,
};

/* What a loop_op keeps in its private part. */
struct __attribute__((may_alias)) call {
	union {
		struct list link;    /* while queued */
		struct loop_job job; /* while on a pool */
	};
	enum call_kind kind;
	int fd, flags, result;
	const char *path;
	void *data;
	size_t size;
	uint64_t offset;
};

_Static_assert(sizeof(struct call) <= sizeof(((struct loop_op *)0)->private), "a call must fit its loop_op");

static inline struct loop_op *call_op(struct call *call)
{
	return container_of(call, struct loop_op, private);
}

struct loop_watch {
	struct driver *driver;
	void (*ready)(void *context, unsigned events); /* NULL once removed */
	void *context;
	int fd;
	unsigned events;
	/* The rest is the driver's. */
	struct list link, change;
	unsigned polled_events;
	bool polling, cancelling;
};

/* Each driver embeds this in a struct of its own. */
struct driver {
	const struct driver_type *type;
	struct list calls; /* not yet submitted, oldest first */
};

struct driver_type {
	const char *name;
	/* A write to `event_fd` must end a wait. */
	int (*open)(struct loop *loop, int event_fd, struct driver **driver);
	void (*close)(struct driver *driver);
	/* Submits the calls, and sleeps for at most `timeout` nanoseconds. Runs no callback. */
	void (*wait)(struct driver *driver, uint64_t timeout);
	/* Runs the callbacks for what `wait` found. */
	void (*dispatch)(struct driver *driver);
	/* A watch is new, changed or removed. The driver frees a removed one. */
	void (*watch)(struct loop_watch *watch);
};

extern const struct driver_type uring_driver, epoll_driver;
