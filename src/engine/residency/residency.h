/* What is in the cache, what stays, and what goes. objects.h has the first, and policy.h decides the rest. */
#pragma once

#include "engine/residency/objects.h"
#include "engine/schedule/schedule.h"

struct residency;

/* `save_index`: keep the index in the cache, if that has none. */
struct residency *residency_new(const struct context *c, const struct schedules *schedules, bool save_index);
/* Once the context is closing, and this has returned false. */
bool residency_is_busy(struct residency *r);
void residency_free(struct residency *r);
struct objects *residency_objects(const struct residency *r);

/* For a new index. In the background: finds out which objects are on disk, and brings the cache within its
 * limit. */
void residency_take_inventory(struct residency *r);
bool residency_is_known(const struct residency *r);
/* Whether this block is worth looking for on disk. */
bool residency_may_hold(struct residency *r, uint32_t node, uint64_t offset);
/* Something that should be in the cache isn't, so a cleaner may have been at work. */
void residency_note_loss(struct residency *r);
/* Looks whether the cache's folder is still there. */
void residency_check(struct residency *r);

void residency_note_open(struct residency *r, uint32_t file);
/* Of a large file. */
void residency_note_read(struct residency *r, struct extent extent);
/* Whether it was among the latest `opens`; UINT32_MAX for ever. */
bool residency_was_opened(const struct residency *r, uint32_t node, uint32_t opens);
uint32_t residency_files_in_use(const struct residency *r);

/* What can be added without giving up anything in the index. */
uint64_t residency_free_space(struct residency *r);
/* Starts evicting, if need be and the policy allows, so that `cost` more bytes of `candidate` will fit. With
 * a `mark`, anything may go that was neither used nor protected since. */
bool residency_make_space(struct residency *r, uint32_t candidate, uint64_t cost, uint32_t mark);
uint32_t residency_mark(struct residency *r);
void residency_protect(struct residency *r, uint32_t object);
bool residency_is_evicting(const struct residency *r);
