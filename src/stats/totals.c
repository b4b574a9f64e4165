#include "stats/totals.h"

#include <string.h>

#include "base/clock.h"

uint64_t totals_rate(uint64_t amount, uint64_t time)
{
	double rate = time ? (double)amount * (double)SECOND / (double)time : 0;

	return rate < 0x1p62 ? (uint64_t)(rate + 0.5) : UINT64_C(1) << 62;
}

struct totals totals_between(const struct totals *earlier, const struct totals *later)
{
	uint64_t from[sizeof(struct totals) / sizeof(uint64_t)], to[ARRAY_SIZE(from)];
	struct totals between;

	memcpy(from, earlier, sizeof(from));
	memcpy(to, later, sizeof(to));
	for (size_t i = 0; i < ARRAY_SIZE(to); i++)
		to[i] = minus_u64(to[i], from[i]);
	memcpy(&between, to, sizeof(between));
	return between;
}

uint64_t totals_opens(const struct totals *t)
{
	return t->outcomes[OPEN_HIT] + t->outcomes[OPEN_LATE] + t->outcomes[OPEN_MISS];
}

uint64_t totals_samples(const struct totals *t)
{
	return totals_opens(t) + t->ranges;
}

uint64_t totals_waited(const struct totals *t)
{
	uint64_t sum = 0;

	for (int kind = 0; kind < WAIT_KINDS; kind++)
		sum += t->waited[kind];
	return sum;
}

uint64_t totals_fetch_wait(const struct totals *t)
{
	return t->waited[WAIT_FORESEEN] + t->waited[WAIT_UNFORESEEN] + t->waited[WAIT_UNFORESEEN_READ];
}

/* The tier times reads and not readers, several of whom may wait for one read. So only its proportion holds.
 */
uint64_t totals_tier_wait(const struct totals *t)
{
	double share = totals_share(t->tier_waited, t->tier_waited + t->tier_source_waited);

	return min_u64((uint64_t)(share * (double)totals_fetch_wait(t)), totals_fetch_wait(t));
}

double totals_hit_rate(const struct totals *t)
{
	return totals_share(t->outcomes[OPEN_HIT], totals_opens(t));
}

double totals_blocked_share(const struct totals *t)
{
	return totals_share(totals_waited(t), totals_waited(t) + t->elsewhere);
}

double totals_starved_share(const struct totals *t)
{
	return totals_share(t->batch_waited, t->batch_waited + t->batch_computed);
}

double totals_lost_share(const struct totals *t)
{
	return totals_share(t->batch_stalled + t->setup_stalled,
	                    t->batch_waited + t->batch_computed + t->setup_stalled);
}

bool totals_use_is_known(const struct totals *t)
{
	return t->bytes_scattered <= t->bytes_served / 4;
}

uint64_t totals_bandwidth(const struct totals *t)
{
	return totals_rate(t->bytes_fetched, t->fetching);
}

uint64_t totals_awaited_bandwidth(const struct totals *t)
{
	return max_u64(totals_rate(t->bytes_awaited, t->awaited), totals_bandwidth(t));
}

double totals_amplification(const struct totals *t)
{
	return t->bytes_served ? (double)t->bytes_fetched / (double)t->bytes_served : 0;
}

double totals_sample_rate(const struct totals *t)
{
	return (double)totals_rate(totals_samples(t), t->time);
}

double totals_served_rate(const struct totals *t)
{
	return (double)totals_rate(t->bytes_served, t->time);
}

double totals_fetched_rate(const struct totals *t)
{
	return (double)totals_rate(t->bytes_fetched, t->time);
}
