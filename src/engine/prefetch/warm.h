/* Fetching named files into the cache, for `mdsfs warm`. */
#pragma once

#include "engine/loader/loader.h"

struct warm;

struct warm_progress {
	uint64_t bytes_done, bytes, files_done, files_failed;
};

/* Runs now and then with -EINPROGRESS, and a last time with the result and, on failure, a sentence. */
typedef void warm_listener(void *context, int status, const struct warm_progress *progress, const char *why);

/* Adds one to the list `warms`. It fetches these files, in place of others if need be, and takes over
 * `nodes`. */
struct warm *warm_new(struct list *warms, const struct context *c, struct residency *residency,
                      uint32_t *nodes, size_t count, warm_listener *listener, void *context);
/* Not from inside the listener. */
void warm_cancel(struct warm *warm);

/* Starts one piece, and returns false if there is none for now. */
bool warm_step(struct list *warms, struct loader *loader);
/* Ends those that are done, and tells their listeners; with `progress_too`, tells the others as well. */
void warm_report(struct list *warms, bool progress_too);
