/* The tier's size limit. Each node keeps to it by its own latest listing, so together they can pass it by
 * what they publish between two listings.
 *
 * Under a fresh shuffle a fixed set is the best cache, so a full tier keeps what it has. It gives up only
 * datasets that nobody is using, the least recently used first, and then old segments of this dataset that a
 * long run hasn't read, which hold earlier versions of its files.
 */
#pragma once

#include "source/tier/census.h"
#include "source/tier/view.h"

struct space {
	struct view *view;
	uint64_t given_limit; /* 0: the one that the tier has recorded */
	void (*counted)(struct space *space);

	uint64_t reads; /* that this node has made; the layer counts them */

	struct census census;
	uint64_t counted_at, others_size;
	size_t next_dataset, next_object; /* to evict */
	bool counting;
};

/* The caller has zeroed it and filled in the first part. */
void space_init(struct space *space);
void space_free(struct space *space); /* after the storage has been closed */
/* Makes space for a segment: 0, -ENOSPC, or -EINPROGRESS, after which `counted` runs. */
int space_reserve(struct space *space, uint64_t size);
/* Whether a segment was refused lately. */
bool space_is_full(const struct space *space);
/* Brings the size in the statistics up to date. */
void space_report(const struct space *space);
