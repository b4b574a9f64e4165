/* Asking AWS's services for a role's keys: STS, a container's agent, and an instance's metadata service.
 * These block. Each returns 0 or -errno with a whole sentence. */
#pragma once

#include <stdatomic.h>

#include "source/s3/keys.h"
#include "source/s3/profile.h"

struct role_settings {
	const struct profile *profile; /* the mount's, which may name the services' addresses */
	const char *region, *ca_file;
	const atomic_bool *stop;
};

/* All but `arn` may be NULL. */
struct role {
	const char *arn, *session_name, *external_id, *duration;
	/* Who is asking: one of these. */
	const struct aws_keys *keys;
	const char *token_file;
};

int roles_assume(const struct role_settings *settings, const struct role *role, struct aws_keys *keys,
                 struct error *error);
/* These two return -ENODATA if there is no such role to be had. */
int roles_of_container(const struct role_settings *settings, struct aws_keys *keys, struct error *error);
int roles_of_instance(const struct role_settings *settings, struct aws_keys *keys, struct error *error);

/* Where each would ask. The caller frees it. NULL if nowhere. */
char *roles_sts_url(const struct role_settings *settings);
char *roles_container_url(void);
char *roles_instance_url(const struct profile *profile);
/* Whether a container's token may be sent there: by HTTPS, or to this machine or its agent. */
bool roles_may_ask(const char *container_url);
