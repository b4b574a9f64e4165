/* Filling the cache in the background, once reads look like a pass over the data: the file or folder in use,
 * then those above it, while they fit. */
#pragma once

#include "engine/loader/loader.h"

struct fill;

struct fill *fill_new(const struct context *c, struct residency *residency, struct loader *loader);
void fill_free(struct fill *f); /* takes NULL */
/* After a refresh. */
void fill_restart(struct fill *f);

/* A sample was opened, or with `inside`, begun somewhere in a large file. Returns whether there is new work.
 */
bool fill_note_sample(struct fill *f, uint32_t node, bool inside, bool cached);
/* Does a bounded amount of work, and returns false if there is none to do for now. */
bool fill_step(struct fill *f, uint64_t now);
/* Whether it has work left. */
bool fill_is_active(const struct fill *f);

/* What caching a file takes. */
uint64_t fill_cost(const struct context *c, uint32_t file);
