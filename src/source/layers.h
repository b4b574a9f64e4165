/* Sources that wrap another. Each owns `inner` from then on, and shares its name and identity. */
#pragma once

#include "source/source.h"

/* Starts reads no faster than `rate` bytes a second, urgent ones first. */
struct source *throttle_layer(struct source *inner, struct loop *loop, uint64_t rate);

/* Fails the call that MDSFS_FAULT=source:N names with -EIO. */
struct source *fault_layer(struct source *inner, struct loop *loop);
