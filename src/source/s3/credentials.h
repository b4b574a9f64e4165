/* AWS credentials, kept fresh: looked for again before they expire, and when the store refuses them.
 * On the loop's thread; the looking is done on another. */
#pragma once

#include "io/loop.h"
#include "source/s3/chain.h"

struct credentials;

/* Copies `chain`, and sets the copy's `folder` and `stop`. Its `location` and `ca_file` must outlive them.
 * `changed` runs after each attempt to get keys, whether or not it worked. */
struct credentials *credentials_new(struct loop *loop, const struct chain *chain,
                                    void (*changed)(void *context), void *context);
/* Turns the loop until an attempt that is under way has been stopped. Takes NULL. */
void credentials_free(struct credentials *credentials);

/* Keys that last until `changed`; -EINPROGRESS if there are none yet; or why there are none. */
int credentials_get(struct credentials *credentials, const struct aws_keys **keys, struct error *error);
/* The store refused a request that was signed at `when` (clock_now). Returns whether newer keys have come
 * since, or are being looked for. */
bool credentials_refused(struct credentials *credentials, uint64_t when);
/* Whether they come from somewhere that may hold others later. */
bool credentials_renewable(const struct credentials *credentials);
/* Where the present keys came from, as in chain_result. */
const char *credentials_origin(const struct credentials *credentials);
