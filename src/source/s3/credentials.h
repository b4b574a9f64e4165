/* AWS credentials, found where the AWS tools find them and renewed before they expire: the environment
 * (unless
 * --profile was given), the credentials file, credential_process, the config file. No metadata service is
 * ever asked. On the loop's thread; files are read and commands run on another. */
#pragma once

#include "io/loop.h"
#include "source/s3/profile.h"
#include "source/s3/sigv4.h"

struct credentials;

/* `location` must outlive them. `changed` runs after each attempt to get keys, whether or not it worked. */
struct credentials *credentials_new(struct loop *loop, const struct profile_location *location,
                                    bool use_environment, void (*changed)(void *context), void *context);
/* Turns the loop until an attempt that is under way has been stopped. Takes NULL. */
void credentials_free(struct credentials *credentials);

/* Keys that last until `changed`; -EINPROGRESS if there are none yet; or why there are none. */
int credentials_get(struct credentials *credentials, const struct aws_keys **keys, struct error *error);
/* The store refused a request that was signed at `when` (clock_now). Returns whether newer keys have come
 * since, or are being looked for. */
bool credentials_refused(struct credentials *credentials, uint64_t when);
/* Whether they come from somewhere that may hold others later. */
bool credentials_renewable(const struct credentials *credentials);
/* "the environment", or "profile NAME". */
const char *credentials_origin(const struct credentials *credentials);

/* Parses what a credential_process printed. The caller frees `keys`, even on failure. */
int credentials_parse(const struct buffer *output, struct aws_keys *keys, struct error *error);
void credentials_free_keys(struct aws_keys *keys);
