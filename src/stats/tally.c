#include "stats/tally.h"

#include <string.h>

#include "base/clock.h"

uint64_t tally_rate(uint64_t amount, uint64_t time)
{
	double rate = time ? (double)amount * (double)SECOND / (double)time : 0;

	return rate < 0x1p62 ? (uint64_t)(rate + 0.5) : UINT64_C(1) << 62;
}

struct tally tally_between(const struct tally *earlier, const struct tally *later)
{
	uint64_t from[sizeof(struct tally) / sizeof(uint64_t)], to[ARRAY_SIZE(from)];
	struct tally between;

	memcpy(from, earlier, sizeof(from));
	memcpy(to, later, sizeof(to));
	for (size_t i = 0; i < ARRAY_SIZE(to); i++)
		to[i] = tally_less(to[i], from[i]);
	memcpy(&between, to, sizeof(between));
	return between;
}

uint64_t tally_opens(const struct tally *t)
{
	return t->outcomes[OPEN_HIT] + t->outcomes[OPEN_LATE] + t->outcomes[OPEN_MISS];
}

uint64_t tally_waited(const struct tally *t)
{
	uint64_t sum = 0;

	for (int kind = 0; kind < WAIT_KINDS; kind++)
		sum += t->waited[kind];
	return sum;
}

double tally_hit_rate(const struct tally *t)
{
	return tally_share(t->outcomes[OPEN_HIT], tally_opens(t));
}

double tally_blocked_share(const struct tally *t)
{
	return tally_share(tally_waited(t), tally_waited(t) + t->elsewhere);
}

double tally_starved_share(const struct tally *t)
{
	return tally_share(t->batch_waited, t->batch_waited + t->batch_computed);
}

uint64_t tally_bandwidth(const struct tally *t)
{
	return tally_rate(t->bytes_fetched, t->fetching);
}
