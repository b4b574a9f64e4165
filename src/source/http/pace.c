#include "source/http/pace.h"

#include "base/backoff.h"
#include "base/clock.h"

#define FIRST_WINDOW 32
#define SUCCESSES_TO_GROW 8
#define FAILURES_TO_DOUBT 4
#define FIRST_PROBE_DELAY (100 * MILLISECOND)
#define MAX_PROBE_DELAY (5 * SECOND)

void pace_init(struct pace *pace, unsigned limit)
{
	*pace = (struct pace){.window = FIRST_WINDOW};
	pace_limit(pace, limit);
}

void pace_limit(struct pace *pace, unsigned limit)
{
	pace->limit = limit;
	pace->window = (unsigned)min_u64(pace->window, limit);
}

bool pace_in_doubt(const struct pace *pace)
{
	return pace->failures >= FAILURES_TO_DOUBT;
}

uint64_t pace_next_start(const struct pace *pace, unsigned running, bool urgent)
{
	if (pace_in_doubt(pace))
		return running < pace->limit ? max_u64(pace->next_probe, pace->hold_until) : UINT64_MAX;
	/* Some room is kept for reads that someone waits for. */
	return running < pace->window - (urgent ? 0 : pace->window / 16) ? pace->hold_until : UINT64_MAX;
}

void pace_started(struct pace *pace, uint64_t now)
{
	if (pace_in_doubt(pace))
		pace->next_probe = now + backoff_delay(pace->probes++, FIRST_PROBE_DELAY, MAX_PROBE_DELAY);
}

void pace_succeeded(struct pace *pace)
{
	pace->failures = pace->probes = 0;
	pace->next_probe = 0;
	if (pace->window < pace->limit && (!pace->last_cut || ++pace->credit >= SUCCESSES_TO_GROW)) {
		pace->window++;
		pace->credit = 0;
	}
}

void pace_failed(struct pace *pace)
{
	if (!pace_in_doubt(pace))
		pace->failures++;
}

void pace_overloaded(struct pace *pace, unsigned running, uint64_t started, uint64_t now)
{
	/* One burst of refusals is one objection; and a request that ran alone says nothing about load. */
	if (started <= pace->last_cut || !running)
		return;
	pace->window = (unsigned)max_u64(min_u64(pace->window, running + 1) * 2 / 3, 1);
	pace->credit = 0;
	pace->last_cut = now;
}

void pace_wake(struct pace *pace)
{
	pace->next_probe = pace->hold_until = 0;
	pace->probes = 0;
}
