#include "source/tier/fill.h"

#include <xxhash.h>

#include "base/clock.h"

/* Nodes cut an archive at different places, but mostly within the same stretch of this size. */
#define STRETCH (8 * MIB)
/* A node that joins lets the others see that, and publish what they have fetched of its share. */
#define NOTICE SECOND
/* Long enough for the last segment to be published and seen. */
#define MAX_IDLE (5 * SECOND)

static void went_idle(struct loop_timer *timer)
{
	marker_release(&container_of(timer, struct fill_share, idle)->marker);
}

void fill_share_init(struct fill_share *share, struct view *view)
{
	*share = (struct fill_share){.marker = {.view = view, .kind = TIER_FILLING}, .idle.fire = went_idle};
}

/* Rendezvous hashing: a stretch falls to the node with the highest score for it. */
static uint64_t score(uint64_t stretch, uint64_t node)
{
	return XXH3_64bits_withSeed(&stretch, sizeof(stretch), node);
}

bool fill_share_claim(struct fill_share *share, struct segment_key key, uint64_t offset)
{
	const struct view *view = share->marker.view;
	uint64_t stretch = segment_window(key, offset - offset % STRETCH), ours = score(stretch, view->node);

	layout_for_each (object, &view->objects)
		if (object->kind == TIER_FILLING && score(stretch, object->node) > ours &&
		    marker_is_others(&share->marker, object))
			return false;
	marker_hold(&share->marker);
	fill_share_renew(share);
	return marker_is_seen(&share->marker, NOTICE);
}

void fill_share_renew(struct fill_share *share)
{
	if (share->marker.held)
		loop_timer_start(share->marker.view->storage->loop, &share->idle, MAX_IDLE);
}

void fill_share_stop(struct fill_share *share)
{
	loop_timer_stop(share->marker.view->storage->loop, &share->idle);
	marker_release(&share->marker);
}
