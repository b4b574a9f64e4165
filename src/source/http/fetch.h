/* One small request, with no redirects or retries, for a thread that may block. */
#pragma once

#include <stdatomic.h>

#include "source/http/request.h"

struct http_fetch {
	struct http_message message;
	const char *method;          /* NULL for GET */
	const struct buffer *upload; /* may be NULL */
	const char *ca_file;         /* may be NULL */
	bool no_proxy;
	uint64_t timeout;
	const atomic_bool *stop;
};

/* Replaces `body`, whose data is then not NULL. Returns the status code, or -errno if there was no answer. */
int http_fetch(const struct http_fetch *fetch, struct buffer *body, struct error *error);
