/* One of libcurl's pools of connections, driven by one loop. Only that loop's thread may use it, except where
 * a function says otherwise. */
#pragma once

#include <curl/curl.h>

#include "io/loop.h"

struct multi;

/* From any thread. It opens up to `connections`, and calls `ended` for a transfer that it has removed. */
struct multi *multi_new(struct loop *loop, unsigned connections, void (*ended)(CURL *easy, CURLcode code));
/* No transfer may be running. */
void multi_free(struct multi *multi);

/* From any thread. A handle for transfers on this pool only, which curl_easy_cleanup frees. */
CURL *multi_new_handle(struct multi *multi);
void multi_add(struct multi *multi, CURL *easy);
/* Ends a transfer without `ended`. */
void multi_remove(struct multi *multi, CURL *easy);
void multi_resume(struct multi *multi, CURL *easy);

/* From any thread. How many are open. */
unsigned multi_connections(const struct multi *multi);
