#include "stats/stalls.h"

/* Readers are compared over this long. */
#define SLICE (250 * MILLISECOND)

/* While it rested between two waits of one job, the link could have fetched what the later ones were for. */
static void note_link(struct record_counts *c, const struct record_reader *reader, uint64_t duration,
                      uint64_t end)
{
	struct record_stalls *s = &c->stalls;
	uint64_t span = minus_u64(end, s->fetched_at), waited = min_u64(span, duration);
	bool same_job = s->fetched_at && (span - waited <= RECORD_PAUSE || reader->has_fetched);

	s->rested = same_job ? s->rested + minus_u64(span, minus_u64(c->total.fetching, s->fetching)) : 0;
	c->total.link_waited += waited;
	c->total.link_waited_after_rest += min_u64(waited, s->rested);
	s->rested = minus_u64(s->rested, waited);
	s->fetched_at = max_u64(s->fetched_at, end);
	s->fetching = c->total.fetching;
}

void stalls_note(struct record_counts *c, struct record_reader *reader, uint64_t duration, uint64_t end,
                 bool fetched)
{
	struct record_stalls *s = &c->stalls;

	/* A long wait that ends late may overlap those of the slice, so it is the start that tells. */
	if (minus_u64(end, duration) > s->slice + SLICE) {
		s->slice = end - duration;
		s->worst = 0;
	}
	reader->in_slice = (reader->slice == s->slice ? reader->in_slice : 0) + duration;
	reader->slice = s->slice;
	s->held_up += minus_u64(reader->in_slice, s->worst);
	s->worst = max_u64(s->worst, reader->in_slice);
	s->last = max_u64(s->last, end);
	if (fetched)
		note_link(c, reader, duration, end);
	reader->has_fetched |= fetched;
}

void stalls_tick(struct record_counts *c)
{
	struct totals *t = &c->total;
	uint64_t fetching = minus_u64(t->fetching, c->stalls.ticked.fetching);
	uint64_t in_all = t->waited[WAIT_FORESEEN] + t->waited[WAIT_UNFORESEEN_READ];
	uint64_t waited = min_u64(minus_u64(in_all, c->stalls.ticked.waited), fetching);
	uint64_t bytes = minus_u64(t->bytes_fetched, c->stalls.ticked.bytes_fetched);

	t->awaited += waited;
	t->bytes_awaited += (uint64_t)((double)bytes * totals_share(waited, fetching));
	c->stalls.ticked.waited = in_all;
	c->stalls.ticked.fetching = t->fetching;
	c->stalls.ticked.bytes_fetched = t->bytes_fetched;
}

void stalls_note_loop(struct record_counts *c, struct record_rank *rank, uint64_t waited, uint64_t computed,
                      uint64_t now)
{
	now = max_u64(now, c->stalls.last);
	uint64_t held_up = minus_u64(c->stalls.held_up, rank->held_up), in_loop = min_u64(held_up, waited);
	uint64_t outside = minus_u64(minus_u64(now, max_u64(rank->reported, c->began)), waited + computed);

	c->total.batch_stalled += in_loop;
	/* Reports come a little early or late. */
	c->total.setup_stalled += outside > 2 * SLICE ? min_u64(outside, held_up - in_loop) : 0;
	rank->held_up = c->stalls.held_up;
	rank->reported = now;
}
