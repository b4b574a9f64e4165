/* Where a dataset lives: something that can list a folder and read a byte range, many at a time.
 *
 * All calls and callbacks are on the loop's thread, and a callback never runs inside the call that asked for
 * it. The caller owns each request, and keeps it and what it points to alive until `done`, which runs exactly
 * once. Paths are relative to SOURCE, with no leading slash; "" is SOURCE itself.
 *
 * A source queues any number of requests. It retries what may pass (a lost link, a 503) with back-off, logs
 * the loss and the recovery once each, and at the request's deadline gives up with -ETIMEDOUT. But until it
 * has been reached once, and unless it is `patient`, failing to reach it fails requests at once. An idle
 * source uses no CPU.
 */
#pragma once

#include "base/bytes.h"
#include "io/loop.h"
#include "stats/source.h"

/* What the user typed. Strings may be NULL. */
struct source_options {
	const char *address; /* SOURCE */
	const char *ssh_command;
	uint64_t connections;     /* 0: the source's default */
	uint64_t bandwidth_limit; /* bytes a second, or 0 */
	uint64_t timeout;         /* nanoseconds */
	const char *endpoint, *region, *profile, *addressing, *manifest, *ca_file, *token_file;
	bool anonymous, requester_pays;
};

struct source_config {
	const struct source_options *options;
	struct loop *loop;
	struct source_stats *stats;
	const char *runtime_folder; /* private to this mount and its user; holds an ssh master's socket */
	const char *mount_point;    /* for naming `mdsfs reconnect DIR`; may be NULL */
	unsigned threads;           /* above 1, it may move bytes on that many threads of its own */
	bool patient;
	bool quiet; /* the owner reports an outage, so the log needn't */
};

enum source_kind {
	SOURCE_FILE,
	SOURCE_FOLDER,
	SOURCE_BROKEN, /* listed but not readable as a file: a dangling link, a socket, a device */
};

/* Links are followed. Valid only during the callback. */
struct source_entry {
	const char *name; /* not yet checked: a server may send anything */
	enum source_kind kind;
	bool executable;
	bool version_is_optional; /* another listing may give this file a version of 0 */
	uint64_t size;
	int64_t mtime;    /* nanoseconds since 1970 */
	uint64_t version; /* a hash of whatever tells this version from the next: the ETag, or the mtime */
	/* Of SOURCE itself, and of a folder reached by a link, for finding loops; else NULL. */
	const char *real_path;
};

struct source_list {
	const char *path;
	uint64_t deadline;
	/* In any order. After a retry an entry may come again; the last one counts. */
	void (*entry)(struct source_list *request, const struct source_entry *entry);
	/* On failure `why` is a whole sentence that names the folder. -EKEYREJECTED: source_login may help.
	 */
	void (*done)(struct source_list *request, int status, const char *why);
	/* A hint. Unless it is NULL, only some of the tree below is wanted, and here only the names that
	 * start so. */
	const char *prefix;
	/* Another, which may be NULL: an entry that this denies needn't be reported, or looked into. */
	bool (*wants)(struct source_list *request, const char *name, bool is_folder);
};

struct source_read {
	const char *path;
	/* As listed: if the file is gone or differs after the read, status is -ESTALE. */
	uint64_t size, version;
	uint64_t offset, length; /* within `size`; `length` is above 0, and may be hundreds of MiB */
	/* NULL leaves it to the source, which sets it by bytes_new as late as it can. A buffer that was freed
	 * a moment ago is still in the processor's cache, and a read that waits in line then holds none. It
	 * is the caller's to release, also after a failure. */
	void *data;
	bool urgent;  /* someone is waiting: goes ahead of the rest */
	bool chained; /* its answer says what to read next, so it isn't held back for a batch */
	/* A result: it cost far more than its bytes, as the server ignores ranges or counts it against a
	 * quota. */
	bool costly;
	/* Only the shared tier heeds or sets these four. */
	bool unshared;   /* no other node will want these bytes */
	bool background; /* the fill's: -EAGAIN means that another node is to fetch it, so ask again later */
	bool next_epoch; /* other nodes are reading it in this epoch, so it may wait a while for them */
	bool from_tier;  /* a result: how long it took says nothing about the source */
	uint64_t deadline;
	/* With status 0, all `length` bytes are there. On failure `why` is the cause, without the file's
	 * name. */
	void (*done)(struct source_read *request, int status, const char *why);
};

/* Each back end embeds this in a struct of its own. */
struct source {
	const struct source_type *type;
	char *name;     /* SOURCE for people to read, with no secret in it */
	char *identity; /* the same for every spelling of one place, with no secret in it: names its cache */
};

struct source_type {
	bool has_shards;   /* see source_has_shards */
	unsigned max_rate; /* see source_max_rate */
	bool takes_manifest;
	bool buffers_late; /* `read` takes a request with no `data` */
	bool (*claims)(const char *address);
	/* Checks the options. Touches no network; the first request connects. */
	int (*open)(const struct source_config *config, struct source **source, struct error *error);
	/* Reports one entry for SOURCE itself, which may be a file. Its name is SOURCE's last component. */
	void (*probe)(struct source *source, struct source_list *request);
	void (*list)(struct source *source, struct source_list *request);
	void (*read)(struct source *source, struct source_read *request);
	/* Optional. Someone now waits for a pending read: what of it is still queued becomes urgent. */
	void (*promote)(struct source *source, struct source_read *request);
	/* Optional. Ends any back-off and tries again now. */
	void (*wake)(struct source *source);
	/* Completes every pending request with -ECANCELED, turning the loop if need be, and ends its
	 * children. */
	void (*close)(struct source *source);
	/* Optional, blocking, and need no loop. See source_login. */
	int (*login)(const struct source_options *options, const char *runtime_folder, struct error *error);
	void (*logout)(const struct source_options *options, const char *runtime_folder);
};

/* Whether datasets there usually come as shards, so that --unpack is worth suggesting. */
bool source_has_shards(const char *address);
/* Whether it is reached by HTTP, where requests go their own ways. SSH's and a disk's wait in line. */
bool source_has_stragglers(const char *address);
/* How many reads a second one object there may be asked for, or 0 if no limit is known. */
unsigned source_max_rate(const struct source *source);

/* Picks the back end, and stacks the bandwidth limit and fault injection on it. Copies `config`; what that
 * points to must outlive the source. */
int source_open(const struct source_config *config, struct source **source, struct error *error);

static inline void source_probe(struct source *source, struct source_list *request)
{
	source->type->probe(source, request);
}

static inline void source_list(struct source *source, struct source_list *request)
{
	source->type->list(source, request);
}

/* For a back end that `buffers_late`, before it touches `data`. */
static inline void source_need_buffer(struct source_read *request)
{
	if (!request->data)
		request->data = bytes_new(request->length);
}

static inline void source_read(struct source *source, struct source_read *request)
{
	if (!source->type->buffers_late)
		source_need_buffer(request);
	source->type->read(source, request);
}

static inline void source_promote(struct source *source, struct source_read *request)
{
	if (source->type->promote)
		source->type->promote(source, request);
}

static inline void source_wake(struct source *source)
{
	if (source->type->wake)
		source->type->wake(source);
}

/* Takes NULL. Not from a callback. */
static inline void source_close(struct source *source)
{
	if (source)
		source->type->close(source);
}

/* Lets the user answer the server's questions on the terminal, once, and leaves a login in `runtime_folder`
 * that sources opened with that folder use, in any process. -ENOTTY, with `error` untouched, if nobody can be
 * asked; 0 at once if the back end has no logins. */
int source_login(const struct source_options *options, const char *runtime_folder, struct error *error);
/* Ends that login, if there is one. */
void source_logout(const struct source_options *options, const char *runtime_folder);
