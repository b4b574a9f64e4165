/* Threads that copy bytes to readers, so that the loop doesn't.
 *
 * Unlike the loop's pool, they take turns, so that none is much busier than the rest, and a move never comes
 * back to the loop. A move must not wait for the loop, a disk or the network.
 */
#pragma once

#include "base/list.h"

struct movers;

struct move {
	void (*run)(struct move *move); /* may free it */
	struct list link;
};

/* Starts as many of `count` threads as can be had. */
struct movers *movers_new(unsigned count);
/* With no threads, runs it at once. */
void movers_add(struct movers *movers, struct move *move);
/* Finishes every move, and ends the threads. Takes NULL. */
void movers_stop(struct movers *movers);
void movers_free(struct movers *movers); /* takes NULL */
