/* Scheduled ranges, from when they are asked for until their readers have consumed them. */
#pragma once

#include "engine/loader/loader.h"

struct ranges;

struct ranges *ranges_new(struct schedules *schedules, struct residency *residency, struct loader *loader);
/* Once nothing is running. */
void ranges_free(struct ranges *r);

void ranges_add(struct ranges *r, const struct upcoming *range);
/* Lets go of those that were consumed, and tells the writers which have arrived. */
void ranges_update(struct ranges *r);
