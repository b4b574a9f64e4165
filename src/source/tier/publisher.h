/* Gathering what this node fetches into segments, and putting those in the tier.
 *
 * Other nodes want a piece soon, and the storage wants few objects. So a segment goes out when it is large,
 * or has some hundreds of pieces; and a smaller one only when fetching has paused, and only now and then.
 * What can't be published is dropped.
 */
#pragma once

#include "source/tier/space.h"

struct publisher {
	struct view *view;
	struct space space;

	struct segment_builder open;
	uint64_t opened_at, added_at, last_time;
	uint64_t credit;   /* for small segments */
	uint64_t fetching; /* reads at the source */
	bool awaited;
	struct loop_timer timer;
	struct list sealed; /* the first may be on its way */
	uint64_t sealed_bytes;
	uint64_t sending_since, sending_took; /* of the latest segment */
	bool sending, stopped;
};

/* `limit` is --shared-cache-size, or 0. */
void publisher_init(struct publisher *publisher, struct view *view, uint64_t limit);
void publisher_free(struct publisher *publisher); /* after the storage has been closed */
/* Whether what is added now can be expected to reach the tier. */
bool publisher_is_working(const struct publisher *publisher);
/* A read has gone to the source; and it has ended, with these bytes, or with NULL. */
void publisher_expect(struct publisher *publisher);
void publisher_add(struct publisher *publisher, struct segment_key key, struct segment_span range,
                   const void *data);
/* What is at the source now ends an epoch's fetching, and other nodes are about to look for it. */
void publisher_end_epoch(struct publisher *publisher);
/* Publishes what there is, however little, and takes no more. The storage is busy until all is done. */
void publisher_stop(struct publisher *publisher);
