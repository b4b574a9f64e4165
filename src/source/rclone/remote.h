/* What rclone is told, for rclone://REMOTE/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH. */
#pragma once

#include "base/buffer.h"
#include "source/source.h"

/* The remotes that `settings` define: SOURCE, and the folder that holds it. No URL then has to spell either.
 */
#define REMOTE_SOURCE "mdsfssource:"
#define REMOTE_PARENT "mdsfsparent:"

struct remote {
	char *name, *identity;  /* for struct source */
	char *leaf;             /* SOURCE's name in its parent; may be empty */
	unsigned connections;   /* the default */
	struct buffer settings; /* for child_plan */
};

bool remote_claims(const char *address);
/* The caller frees the remote either way. */
int remote_parse(const struct source_options *options, struct remote *remote, struct error *error);
void remote_free(struct remote *remote);
