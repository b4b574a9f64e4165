/* Knowing what the cache holds, and making room in it. keep.h decides what goes. For the loop's thread. */
#pragma once

#include "base/buffer.h"
#include "engine/object.h"

struct engine;

struct room {
	uint64_t promised; /* to fetches that aren't stored yet */
	uint64_t freeing;  /* by removals under way */
	uint64_t jobs;
	uint64_t evictions_by_cache; /* as last seen */
	bool surveying, surveyed, survey_again;
	_Atomic bool stop_survey;
	struct buffer strangers; /* cached objects that aren't in the index, which go first */
	uint64_t scouted_changes, scouted_at;
};

/* In the background: finds out which objects are on disk, and brings the cache within its limit. */
void room_survey(struct engine *e);
/* Whether an object in this state is worth looking for on disk. */
bool room_may_hold(struct engine *e, enum object_state state);
/* What can be added without giving up anything in the index. */
uint64_t room_free(struct engine *e);
/* Starts evicting, if need be and the policy allows, so that `cost` more bytes of `candidate` will fit.
 * With a `mark` from room_protect or keep_mark, anything unused since then may go. */
bool room_make(struct engine *e, uint32_t candidate, uint64_t cost, uint32_t mark);
/* Returns a new mark, which spares this object. */
uint32_t room_protect(struct engine *e, uint32_t object);
