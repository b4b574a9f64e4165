/* libcurl on our I/O loops: single attempts, on handles and connections that are kept and reused. Calls and
 * callbacks are on the thread of `loop`, unless they are said to be on the attempt's. */
#pragma once

#include "source/http/request.h"
#include "source/source.h"

struct transport;

enum transport_outcome {
	TRANSPORT_ANSWERED,    /* with any status code */
	TRANSPORT_BROKEN,      /* the connection failed on the way */
	TRANSPORT_UNREACHABLE, /* no connection could be made, or trusted */
	TRANSPORT_UNUSABLE,    /* trying again won't help */
};

struct transport_result {
	enum transport_outcome outcome;
	int status; /* unless answered: -errno, and why */
	struct error why;
	const char *redirect; /* an absolute URL, or NULL; valid until the next transport_start */
	bool slow_connect;    /* the server seems to have dropped our first SYN */
};

struct transport_config {
	struct loop *loop;
	struct source_stats *stats; /* gets `connections`, `bytes` and `round_trip` */
	const char *ca_file;        /* NULL: the system's certificates */
	unsigned connections;
	unsigned threads; /* above 1, attempts run on up to that many threads, unless they `may_pause` */
	bool no_proxy;
	/* The header of a success has come. On the attempt's thread, under the same rules as `begin`. */
	enum http_flow (*examine)(struct http_request *request);
	/* What `examine` said: before `finished`, and without delay if the request is `resolving`. */
	void (*began)(struct http_request *request, enum http_flow flow);
	void (*finished)(struct http_request *request, const struct transport_result *result);
};

int transport_new(const struct transport_config *config, struct transport **transport, struct error *error);
/* No attempt may be running. May turn the loop. */
void transport_free(struct transport *transport);

/* `finished` follows on a later turn. Meanwhile request->heard is when the server last sent anything, and the
 * request's results and range are the attempt's. No more may run than there are `connections`. */
void transport_start(struct transport *transport, struct http_request *request,
                     const struct http_message *message);
/* With threads, attempts may not get under way until this is called. */
void transport_flush(struct transport *transport);
/* Ends an attempt without `finished`. Its thread no longer touches the request when this returns. */
void transport_stop(struct http_request *request);
/* Whether an attempt is running, and has had the header of a success. */
bool transport_succeeding(const struct http_request *request);
bool transport_paused(const struct http_request *request);
void transport_resume(struct http_request *request);
/* After a silence: the connections that are open now may be dead without knowing it, so don't reuse them. */
void transport_distrust(struct transport *transport);

/* From `receive`: these many bytes were a file's contents. */
void transport_count(struct http_request *request, uint64_t bytes);
/* Brings the statistics up to date, as the end of any attempt does. */
void transport_update_stats(struct transport *transport);
