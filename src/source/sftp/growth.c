#include "source/sftp/growth.h"

#include "base/clock.h"
#include "base/macros.h"

#define SHORTEST_PERIOD (200 * MILLISECOND)
#define PERIOD_ROUND_TRIPS 10
#define FEWEST_SAMPLES 16
/* Delay below this, and half a round trip, is batching and scheduling rather than a queue. */
#define HARMLESS_DELAY (8 * MILLISECOND)
/* A trial must bring this share of what its new connections could. */
#define WORTHWHILE 0.3
#define FIRST_REST SECOND
#define LONGEST_REST (64 * SECOND)
/* With no queue for this long, fewer connections will do, and they batch better. */
#define CALM_ENOUGH (20 * SECOND)

void growth_init(struct growth *g, unsigned limit)
{
	*g = (struct growth){.width = 1, .limit = limit};
}

void growth_note(struct growth *g, uint64_t work, uint64_t delay)
{
	g->work += work;
	g->delay += delay;
	g->samples++;
}

static void begin_period(struct growth *g, uint64_t now)
{
	g->began = now;
	g->busy_time = g->work = g->samples = g->delay = 0;
}

static void judge_trial(struct growth *g, uint64_t now, double rate)
{
	double possible = (double)g->width / g->proven_width - 1;

	g->phase = GROWTH_STEADY;
	if (rate >= g->proven_rate * (1 + WORTHWHILE * possible)) {
		g->failed_trials = 0;
		return;
	}
	g->width = g->proven_width;
	g->next_trial =
	    now + min_u64(FIRST_REST << min_u64(2 * (uint64_t)g->failed_trials++, 8), LONGEST_REST);
}

static void end_period(struct growth *g, uint64_t now, uint64_t round_trip)
{
	double rate = (double)g->work / (double)g->busy_time;
	bool queueing = g->delay / g->samples > round_trip / 2 + HARMLESS_DELAY &&
	                4 * g->busy_time > 3 * (now - g->began);

	if (g->phase == GROWTH_TRIAL)
		judge_trial(g, now, rate);
	g->calm_time = queueing ? 0 : g->calm_time + g->busy_time;
	if (queueing && g->width < g->limit && now >= g->next_trial) {
		g->phase = GROWTH_JOINING;
		g->proven_width = g->width;
		g->proven_rate = rate;
		g->width = min_u64(2 * (uint64_t)g->width, g->limit);
	} else if (g->calm_time > CALM_ENOUGH) {
		g->width = divide_up(g->width, 2);
		g->calm_time = 0;
	}
	begin_period(g, now);
}

void growth_update(struct growth *g, uint64_t now, bool busy, unsigned ready, uint64_t round_trip)
{
	g->busy_time += g->busy ? now - g->updated : 0;
	g->updated = now;
	g->busy = busy;
	if (ready < g->width || !g->began) {
		begin_period(g, now);
	} else if (g->phase == GROWTH_JOINING) {
		g->phase = GROWTH_TRIAL;
		begin_period(g, now);
	} else if (g->busy_time >= max_u64(SHORTEST_PERIOD, PERIOD_ROUND_TRIPS * round_trip) &&
	           g->samples >= FEWEST_SAMPLES) {
		end_period(g, now, round_trip);
	}
}

void growth_refused(struct growth *g, unsigned ready)
{
	g->width = clamp_u64(ready, 1, g->width);
	if (g->width <= g->proven_width)
		g->phase = GROWTH_STEADY;
}
