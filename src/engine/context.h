/* What the engine's modules are given to work with. Only engine.c changes it.
 *
 * From the bottom they are schedule, residency, loader, prefetch and request. Each keeps its state to itself
 * and calls only those below it; news comes up through a callback. All are for the loop's thread.
 */
#pragma once

#include "abi/shared.h"
#include "base/clock.h"
#include "cache/cache.h"
#include "io/loop.h"
#include "stats/metrics.h"

struct context {
	struct loop *loop;
	struct source *source; /* NULL when offline, or closing */
	struct cache *cache;
	struct shared *shared;
	struct metrics *metrics;
	struct metrics_values *values;
	struct index index;
	int index_fd;
	uint64_t timeout, memory;
	bool hedge, closing;
	/* Something has happened that the metrics should soon show. */
	void (*active)(const struct context *context);
	/* A fetch, a store or an eviction has ended, so more may be possible now. */
	void (*progressed)(const struct context *context);
};

static inline const struct index_node *context_node(const struct context *c, uint32_t node)
{
	return &c->index.nodes[node];
}

/* Whether the cache could hold the whole dataset. */
static inline bool context_all_fits(const struct context *c)
{
	return c->index.header->bytes <= cache_usage(c->cache).limit;
}

/* Logs a line about a file, unless there have been too many lately. */
void context_log(const struct context *c, uint32_t node, const char *what);
void context_trace(const struct context *c, const char *what, uint32_t node, uint32_t reader, uint64_t bytes,
                   uint64_t start, uint64_t end);
