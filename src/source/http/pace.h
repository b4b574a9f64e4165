/* How many requests a server gets at once, and when. Decisions only; times are from clock_now.
 *
 * The window doubles each round trip until the server objects, and then grows gently. After several failures
 * in a row the server is in doubt, and gets one probe at a time, with back-off, until one succeeds.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pace {
	unsigned limit, window;
	unsigned credit;   /* successes since the window last grew */
	unsigned failures; /* in a row */
	unsigned probes;   /* since the doubt began */
	uint64_t last_cut; /* 0 until the server first objects */
	uint64_t next_probe, hold_until;
};

void pace_init(struct pace *pace, unsigned limit);
void pace_limit(struct pace *pace, unsigned limit);
bool pace_in_doubt(const struct pace *pace);
/* When the next request may start: a time that may have passed, or UINT64_MAX if another must end first. */
uint64_t pace_next_start(const struct pace *pace, unsigned running, bool urgent);

void pace_started(struct pace *pace, uint64_t now);
void pace_succeeded(struct pace *pace);
void pace_failed(struct pace *pace);
/* A request that began at `started`, with `running` others now, found the server overloaded. */
void pace_overloaded(struct pace *pace, unsigned running, uint64_t started, uint64_t now);
/* Ends any waiting. */
void pace_wake(struct pace *pace);
