/* Sharing out the background fill. A node that is fetching for it holds a marker, and each part of the data
 * falls to one of the nodes that do. A node that is done, or dead, drops out, and the rest take its share.
 * Where two disagree, something is fetched twice or a little later. */
#pragma once

#include "source/tier/marker.h"

struct fill_share {
	struct marker marker;
	struct loop_timer idle;
};

void fill_share_init(struct fill_share *share, struct view *view);
/* Whether this node is to fetch what starts at this offset of the file, now. */
bool fill_share_claim(struct fill_share *share, struct segment_key key, uint64_t offset);
/* This node is still fetching for the fill. */
void fill_share_renew(struct fill_share *share);
void fill_share_stop(struct fill_share *share);
