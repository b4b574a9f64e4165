/* One read, answered in parts: from the segments that hold them, and otherwise from the source. */
#pragma once

#include "source/tier/fill.h"
#include "source/tier/publisher.h"

/* What the readings of one mount have in common. */
struct reading_context {
	struct source *source;
	struct view *view;
	struct publisher *publisher;
	struct fill_share *fill;
	struct tier_stats *stats;
	uint64_t dataset; /* for segment_key */
};

struct reading {
	struct reading_context *context;
	struct source_read *request;
	struct segment_key key;
	uint64_t asked_at;
	uint64_t urgent_since; /* 0 if nobody is waiting */

	struct list link; /* the owner's */

	struct list parts;
	uint64_t source_since; /* 0 if nothing has gone to the source */
	int status;
	char *why;
};

/* It frees itself, and leaves its list, when it has answered the request. */
struct reading *reading_new(struct reading_context *context, struct source_read *request);
/* Whether the tier has all of it, as far as the view knows. */
bool reading_is_covered(const struct reading *reading);
void reading_start(struct reading *reading);
/* Someone waits for it, whether or not it has started. */
void reading_promote(struct reading *reading);
/* Answers the request. No part may be under way. */
void reading_end(struct reading *reading, int status, const char *why);
