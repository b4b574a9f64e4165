/* A web server as an http_service: the URL of each path, and the login that goes with it. */
#pragma once

#include "source/http/client.h"
#include "source/http/token.h"

struct site {
	struct http_service service;
	struct url base;    /* its path has no final slash */
	bool names_folder;  /* SOURCE was typed with one */
	bool lists_in_json; /* ask for that */
	struct token token;
	char *netrc;
};

int site_open(struct site *site, const struct source_options *options, struct error *error);
void site_close(struct site *site); /* also after site_open has failed */

/* For struct source. The caller frees them. */
char *site_name(const struct site *site);
char *site_identity(const struct site *site);
