#include "engine/prefetch/groups.h"

#define MAX_LEAD 32
/* The kernel may read so far into a chunk that nobody wants, after a short one; and past a group's end. */
#define STRAY_READ (96 * KIB)
#define OVERSHOOT (256 * KIB)

static size_t first_chunk(const struct landmarks *chunks, struct span run)
{
	return landmarks_holding(chunks, run.start + LANDMARKS_PAGES);
}

void groups_note_run(struct groups *g, const struct landmarks *chunks, struct span run)
{
	/* Of a shorter one, whole pages don't tell which group it is in. */
	bool is_plain = span_length(run) > 2 * LANDMARKS_PAGES;
	size_t group = first_chunk(chunks, run) / chunks->columns;

	if (is_plain && (!g->visits || group != g->current)) {
		size_t stride = g->visits ? minus_u64(group, g->current) : 0;
		/* A rank's first group has its own number, which is less than that of the ranks. */
		bool is_even = g->visits == 1 ? g->current < stride : stride && stride == g->stride;

		g->lead = is_even ? (unsigned)clamp_u64(2 * (uint64_t)g->lead, 1, MAX_LEAD) : 0;
		g->visits++;
		g->current = group;
		g->stride = stride;
		g->before = g->latest;
		g->latest.count = 0;
	}
	if (g->visits)
		spans_add(&g->latest, run, 0);
}

uint64_t groups_window(const struct landmarks *chunks, struct span run, uint64_t window)
{
	size_t chunk = first_chunk(chunks, run), next = (chunk / chunks->columns + 1) * chunks->columns;

	if (next >= chunks->count || run.end > chunks->starts[next] + OVERSHOOT)
		return window;
	uint64_t start = chunks->starts[chunk];
	bool is_whole = run.start <= start + LANDMARKS_PAGES && run.end >= start + STRAY_READ;
	uint64_t end = max_u64(min_u64(run.end + window, chunks->starts[next]),
	                       is_whole ? chunks->starts[chunk + 1] : 0);

	return end > run.end ? end - run.end + CACHE_BLOCK : 0;
}

struct span groups_part(const struct groups *g, const struct landmarks *chunks, unsigned number)
{
	if (!g->lead || number / g->before.count > g->lead)
		return (struct span){0};
	struct span read = g->before.at[number % g->before.count];
	size_t further = (number / g->before.count + 1) * g->stride * chunks->columns;

	return (struct span){
	    .start = minus_u64(landmarks_translate(chunks, chunks, read.start, further), LANDMARKS_PAGES),
	    .end = landmarks_translate(chunks, chunks, read.end, further) + LANDMARKS_PAGES};
}
