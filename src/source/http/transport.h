/* libcurl on our I/O loop: single attempts, on handles and connections that are kept and reused. */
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
	struct source_stats *stats; /* gets `connections` and `round_trip` */
	const char *ca_file;        /* NULL: the system's certificates */
	unsigned connections;
	bool no_proxy;
	/* The header of a success has come. Under the same rules as a request's `begin`. */
	enum http_flow (*began)(struct http_request *request);
	void (*finished)(struct http_request *request, const struct transport_result *result);
};

int transport_new(const struct transport_config *config, struct transport **transport, struct error *error);
/* No attempt may be running. */
void transport_free(struct transport *transport);

/* `finished` follows on a later turn. Meanwhile request->heard is when the server last sent anything. */
void transport_start(struct transport *transport, struct http_request *request,
                     const struct http_message *message);
/* Ends an attempt without `finished`. */
void transport_stop(struct http_request *request);
bool transport_paused(const struct http_request *request);
void transport_resume(struct http_request *request);
/* After a silence: the connections that are open now may be dead without knowing it, so don't reuse them. */
void transport_distrust(struct transport *transport);
