/* A dataset on the Hub as an http_service: the commit that is read, the URL of each file, the token, and what
 * the Hub's refusals mean. Requests to its API name their own `url`. */
#pragma once

#include "source/http/client.h"
#include "source/http/token.h"
#include "source/hub/address.h"

struct repository {
	struct http_service service;
	struct hub_address address;
	struct url endpoint; /* its path has no final slash */
	struct token token;
	char *commit;   /* the revision as typed, until it is pinned */
	char *pin_file; /* holds the commit for a server that restarts; may be NULL */
};

int repository_open(struct repository *repository, const struct source_config *config, struct error *error);
void repository_close(struct repository *repository); /* also after repository_open has failed */

/* Files are read from this commit from now on. False if it isn't a commit's hash. */
bool repository_pin(struct repository *repository, const char *commit);
/* Empties `url`, and starts it with the address of the repository in the API, and `verb`. */
void repository_api(const struct repository *repository, const char *verb, struct buffer *url);
/* Adds a slash and the encoded path in the repository of a path under SOURCE, unless that is the root. */
void repository_add_path(const struct repository *repository, const char *path, struct buffer *url);
