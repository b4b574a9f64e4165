/* Any bytes as a schedule, and any opens against it, while its writer goes on changing it. */
#include <string.h>

#include "base/cursor.h"
#include "engine/follow.h"
#include "tests/unit/engine/flat.h"

#define CAPACITY 256

static void count_use(void *context, uint32_t node)
{
	if (node == INDEX_ROOT || node >= ((const struct index *)context)->count)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct follower follower;
	struct index index = flat_index(31);
	size_t bytes = sizeof(struct schedule) + CAPACITY * sizeof(uint32_t);
	AUTO_FREE struct schedule *schedule = memset(aligned_alloc(64, bytes), 0, bytes);
	struct cursor c = cursor_make(data, size);
	struct track *track = follower.tracks;

	memset(&follower, 0, sizeof(follower));
	schedule->position = cursor_le(&c, 2);
	schedule->published = cursor_u8(&c);
	follow_add(&follower, 0, schedule, CAPACITY, INDEX_ROOT);
	for (uint64_t now = 0; c.left; now += 1000) {
		uint8_t action = cursor_u8(&c), value = cursor_u8(&c);

		if (action % 4 == 0) {
			schedule->entries[cursor_u8(&c)] = (uint32_t)(value & 0xc0) << 24 | (value & 0x3f);
		} else if (action % 4 == 1) {
			schedule->published = (uint64_t)value << (action / 4);
			follow_update(&follower, track);
		} else if (action % 4 == 2) {
			struct follow_match match =
			    follow_open(&follower, &index, 1 + value % 31, action / 64, now);

			for (uint64_t place = match.catch_up_from; place < match.catch_up_to; place++)
				follow_file_at(track, &index, place);
		} else {
			uint32_t node = follow_next(track, &index, (struct follow_lead){value, MIB});

			if (node != INDEX_NONE)
				count_use(&index, node);
		}
	}
	follow_each_use(track, &index, count_use, &index);
	follow_remove(&follower, 0);
	free((void *)index.nodes);
	return 0;
}
