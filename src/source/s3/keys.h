/* AWS keys, and the JSON in which they are handed out. The sentences here lack their subject: "has no ...".
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

/* Zeroed is none. The caller frees them even if what was to fill them has failed. */
struct aws_keys {
	char *id, *secret;
	char *token;    /* may be NULL */
	int64_t expiry; /* seconds since 1970, or 0 */
};

/* Copies and checks them. Any may be NULL. */
int aws_keys_set(struct aws_keys *keys, const char *id, const char *secret, const char *token,
                 const char *expiry, struct error *error);
/* From what a credential_process prints, or else from a container's or an instance's answer. */
int aws_keys_parse(struct aws_keys *keys, const struct buffer *json, bool from_process, struct error *error);
void aws_keys_free(struct aws_keys *keys);
