/* What the shared tier is kept on: a folder or a bucket, as named objects that appear whole.
 *
 * On the loop's thread, which never waits for it. Every request ends in bounded time, with one call of its
 * `done` (which may be NULL), never inside the call that made it. Failures are noted here: the first is the
 * mount's one warning, and each makes the storage count as down or as unwritable for a while.
 */
#pragma once

#include "base/buffer.h"
#include "io/loop.h"
#include "source/tier/layout.h"
#include "source/tier/tier.h"

enum storage_op {
	STORAGE_LIST,
	STORAGE_READ,
	STORAGE_PUT,
	STORAGE_REMOVE,
};

/* `data` is what was listed or read; the callee may take it over, leaving it zeroed. */
typedef void storage_done(void *context, int status, struct buffer *data);

/* A back end's request begins with this. */
struct storage_request {
	enum storage_op op;
	struct tier_path path;
	uint64_t offset, length;
	struct buffer data;
	bool urgent;

	/* Not for back ends. */
	struct storage *storage; /* NULL once it has been given up */
	struct list link;
	struct loop_timer timer;
	unsigned extensions;
	storage_done *done;
	void *context;
};

/* A back end embeds this. */
struct storage {
	const struct storage_type *type;
	struct loop *loop;
	struct tier_stats *stats;
	char *identity; /* of its root, as a source there would have it; storage_close frees it */
	uint64_t timeout;
	uint64_t segment_size; /* at which a segment is published at once */
	bool silent;           /* the caller reports `stats->problem` itself */

	/* Not for back ends. */
	struct list pending;
	uint64_t answered_at, retry_at, unwritable_until, last_outage;
	unsigned outages, write_failures;
	bool closing;
};

struct storage_type {
	size_t request_size;
	/* Leads to storage_finish, on a later turn. */
	void (*start)(struct storage *storage, struct storage_request *request);
	/* False if it is too late: then the request stays the back end's, to finish or to free. */
	bool (*cancel)(struct storage *storage, struct storage_request *request);
	/* Frees the storage, without waiting for anything. */
	void (*close)(struct storage *storage);
};

/* Checks the options, and touches no network; a folder that hangs holds it up for a second. Keeps what
 * `config` points to. */
int storage_open(const struct tier_config *config, struct storage **storage, struct error *error);
/* Ends every request with -ECANCELED, and those that their callbacks make. Takes NULL. */
void storage_close(struct storage *storage);

/* The names in a dataset's folder or in the root (""), each followed by a NUL; none if it doesn't exist. */
void storage_list(struct storage *storage, const char *dataset, storage_done *done, void *context);
/* -ENOENT if the object is gone and -ENODATA if it is too short, which are for the caller to report. */
void storage_read(struct storage *storage, struct tier_path path, uint64_t offset, uint64_t length,
                  bool urgent, storage_done *done, void *context);
/* Takes `data` over. */
void storage_put(struct storage *storage, struct tier_path path, struct buffer *data, storage_done *done,
                 void *context);
/* Also removes a dataset's folder, if that is empty. What is missing is no failure. */
void storage_remove(struct storage *storage, struct tier_path path, storage_done *done, void *context);

/* Down until a listing succeeds, which is worth trying once storage_may_retry says so. */
bool storage_is_down(const struct storage *storage);
bool storage_may_retry(const struct storage *storage);
bool storage_is_writable(const struct storage *storage);
/* Whether a read has succeeded within the timeout: then it may be busy, but it is not hung. */
bool storage_is_answering(const struct storage *storage);
bool storage_is_idle(const struct storage *storage);
/* Records a problem, and logs it if it is the mount's first. */
void storage_warn(struct storage *storage, const char *format, ...) PRINTF_LIKE(2, 3);
/* The same, and the storage is down. */
void storage_fail(struct storage *storage, const char *why);

/* For back ends. */
void storage_init(struct storage *storage, const struct storage_type *type, const struct tier_config *config,
                  const char *name);
/* Frees the request. */
void storage_finish(struct storage_request *request, int status, const char *why);
void storage_request_free(struct storage_request *request); /* from any thread */
int folder_storage_open(const struct tier_config *config, struct storage **storage, struct error *error);
int bucket_storage_open(const struct tier_config *config, struct storage **storage, struct error *error);
