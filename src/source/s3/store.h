/* An S3 store as an http_service: signed requests, and what its refusals mean.
 * A request with no path is for the bucket itself. */
#pragma once

#include "source/http/client.h"
#include "source/s3/bucket.h"
#include "source/s3/credentials.h"
#include "source/s3/sigv4.h"

struct store {
	struct http_service service;
	struct profile_location location;
	struct bucket bucket;
	char *ca_file;
	struct credentials *credentials; /* NULL if anonymous */
	struct sigv4 signer;
	bool requester_pays;
	uint64_t region_changed;    /* when */
	struct http_client *client; /* the owner sets it */
};

int store_open(struct store *store, const struct source_config *config, struct error *error);
/* Before the client is freed, and once it has no requests. Also after store_open has failed. */
void store_close(struct store *store);
