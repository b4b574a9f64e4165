#include "stats/record.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_INTERVAL (200 * MILLISECOND) /* so that at first every tick leaves a point */
#define TICK (250 * MILLISECOND)

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int latest_first(const void *left, const void *right)
{
	const struct record_reader *const *a = left, *const *b = right;

	return compare((*b)->seen, (*a)->seen);
}

size_t record_readers(const struct record *r, uint64_t within,
                      const struct record_reader *out[RECORD_READERS])
{
	size_t count = 0;

	for (size_t i = 0; i < RECORD_READERS; i++) {
		const struct record_reader *reader = &r->counts.readers[i];

		if (reader->seen && minus_u64(r->now, reader->seen) <= within)
			out[count++] = reader;
	}
	qsort(out, count, sizeof(void *), latest_first);
	return count;
}

static int by_folder_and_rank(const void *left, const void *right)
{
	const struct record_schedule *const *a = left, *const *b = right;
	int order = compare((*a)->ended, (*b)->ended);

	if (!order)
		order = strcmp((*a)->last.folder, (*b)->last.folder);
	return order ? order : compare((*a)->last.rank, (*b)->last.rank);
}

size_t record_schedules(const struct record *r, const struct record_schedule *out[METRICS_MAX_SCHEDULES])
{
	size_t count = 0;

	for (size_t i = 0; i < METRICS_MAX_SCHEDULES; i++)
		if (r->schedules[i].used)
			out[count++] = &r->schedules[i];
	qsort(out, count, sizeof(void *), by_folder_and_rank);
	return count;
}

static int by_rank(const void *left, const void *right)
{
	const struct record_rank *const *a = left, *const *b = right;

	return compare((*a)->rank, (*b)->rank);
}

size_t record_ranks(const struct record *r, const struct record_rank *out[RECORD_RANKS])
{
	size_t count = 0;

	for (size_t i = 0; i < RECORD_RANKS; i++)
		if (r->counts.ranks[i].batches)
			out[count++] = &r->counts.ranks[i];
	qsort(out, count, sizeof(void *), by_rank);
	return count;
}

static struct record_point present_point(const struct record *r)
{
	uint64_t lead = UINT64_MAX;

	for (size_t i = 0; i < METRICS_MAX_SCHEDULES; i++) {
		const struct record_schedule *s = &r->schedules[i];

		if (s->used && !s->ended && s->last.position < s->last.length)
			lead = min_u64(lead, s->last.lead);
	}
	return (struct record_point){
	    .total = r->counts.total,
	    .lead = lead == UINT64_MAX ? 0 : lead,
	    .cache_bytes = r->values.cache_bytes,
	};
}

/* Points hold running totals, so dropping one loses detail and no counts. The start of a pause stays. */
static size_t drop_close_points(struct record_point *points, size_t count, uint64_t interval)
{
	size_t kept = 1;

	for (size_t i = 1; i < count; i++) {
		uint64_t time = points[i].total.time;
		bool pause = i + 1 < count && minus_u64(points[i + 1].total.time, time) / 2 > interval;

		if (pause || minus_u64(time, points[kept - 1].total.time) >= interval)
			points[kept++] = points[i];
	}
	return kept;
}

static void thin_history(struct record_counts *c)
{
	size_t count = RECORD_POINTS;

	while (count > RECORD_POINTS * 3 / 4) {
		c->point_interval = 2 * clamp_u64(c->point_interval, FIRST_INTERVAL, UINT64_MAX / 2);
		count = drop_close_points(c->points, count, c->point_interval);
	}
	c->point_count = count;
}

static uint64_t last_point_time(const struct record_counts *c)
{
	return c->point_count ? c->points[min_u64(c->point_count, RECORD_POINTS) - 1].total.time : 0;
}

static void add_point(struct record_counts *c, const struct record_point *point)
{
	if (point->total.time <= last_point_time(c))
		return;
	if (c->point_count >= RECORD_POINTS)
		thin_history(c);
	c->points[c->point_count] = *point;
	c->point_count++;
}

static uint64_t activity(const struct totals *t)
{
	return totals_samples(t) + t->reads + t->bytes_fetched + t->batches;
}

void record_remember(struct record *r)
{
	struct record_counts *c = &r->counts;
	uint64_t interval = max_u64(c->point_interval, FIRST_INTERVAL);

	if (activity(&c->total) == activity(&c->latest.total))
		return;
	/* Both ends of a pause are marked, or the work on either side would be spread over it. */
	if (minus_u64(c->total.time, c->latest.total.time) > max_u64(2 * interval, SECOND)) {
		add_point(c, &c->latest);
		c->latest.total.time = c->total.time - TICK;
		add_point(c, &c->latest);
	}
	c->latest = present_point(r);
	if (minus_u64(c->total.time, last_point_time(c)) >= interval)
		add_point(c, &c->latest);
}

struct record_point record_point_at(const struct record *r, uint64_t time)
{
	struct record_point idle = r->counts.latest;

	if (time >= idle.total.time) {
		idle.total.time = time;
		return idle;
	}
	for (size_t i = min_u64(r->counts.point_count, RECORD_POINTS); i > 0; i--)
		if (r->counts.points[i - 1].total.time <= time)
			return r->counts.points[i - 1];
	return (struct record_point){0};
}
