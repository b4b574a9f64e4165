/* Looking for AWS keys where botocore does, and in its order. docs/s3.md has the list. Blocks. */
#pragma once

#include "source/s3/roles.h"

struct chain {
	const struct profile_location *location;
	bool use_environment; /* false with --profile */
	const char *region, *ca_file;
	const char *folder; /* where commands run, and relative paths start */
	const atomic_bool *stop;
};

struct chain_result {
	struct aws_keys keys;
	char origin[256]; /* such as "profile NAME" or "the instance's role" */
};

/* Whether the environment's keys will be the answer, now and later. */
bool chain_ends_in_environment(const struct chain *chain);
/* `origin` is that of the keys to be renewed, the only one that will do; or "" for the first keys. The caller
 * frees the keys either way. */
int chain_find(const struct chain *chain, const char *origin, struct chain_result *result,
               struct error *error);
