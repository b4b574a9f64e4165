/* Taking URLs apart, percent-encoding, and keeping their secrets out of sight. Needs no library. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

struct url {
	char *origin;          /* "https://host:8443", in lower case, without a default port */
	const char *host;      /* the end of `origin`: what a Host header holds */
	char *user, *password; /* decoded; NULL if absent */
	char *path;            /* encoded; empty, or starts with a slash */
	char *query;           /* encoded, without the "?"; NULL if absent */
};

bool url_is_http(const char *text);
/* Takes http and https URLs as people paste them: a space or an accent is encoded, and an escape is kept.
 * Returns 0 or -EINVAL. */
int url_parse(const char *text, struct url *url);
void url_free(struct url *url);
bool url_is_secure(const struct url *url);
/* Whether credentials meant for `from` may go to `to`: the same origin, or its upgrade to HTTPS. */
bool url_shares_trust(const struct url *from, const struct url *to);

/* Escapes all but RFC 3986's unreserved characters, as AWS's signatures require; in a path, not slashes. */
void url_encode(struct buffer *out, const char *text);
void url_encode_path(struct buffer *out, const char *text);
/* In place. A "%" that starts no escape stays. False if an escape stands for NUL. */
bool url_decode(char *text);

/* For main: moves each argument that holds a URL with a password or a query to the heap, and overwrites those
 * parts of the original, which is what `ps` shows. */
void url_hide_secrets(int argc, char **argv);

#define AUTO_URL __attribute__((cleanup(url_free)))
