/* A mount's running totals. Each only grows, but for a hit that is taken back, so two of them give the totals
 * of the time between them. */
#pragma once

#include "stats/metrics.h"

/* What a reader was blocked on. */
enum wait_kind {
	WAIT_SERVING,         /* nothing but our own work */
	WAIT_FORESEEN,        /* the source, for something that was scheduled or on its way */
	WAIT_UNFORESEEN,      /* the source, for a file that nobody had asked for */
	WAIT_UNFORESEEN_READ, /* the same, for bytes inside a large file */
	WAIT_DISK,
	WAIT_KINDS,
};

/* Nothing but uint64_t. Times are nanoseconds. */
struct totals {
	uint64_t time; /* since the counts began */
	uint64_t outcomes[OPEN_MISS + 1], reads, ranges, bytes_served;
	uint64_t scheduled, strayed; /* opens in a schedule's order; opens in its folder, but in no order */
	uint64_t
	    strayed_from_given;   /* those of the last where the schedule was the user's, and not our guess */
	uint64_t bytes_scattered; /* of bytes_served: reads here and there, which the kernel has rounded up */
	uint64_t waits[WAIT_KINDS], waited[WAIT_KINDS];
	uint64_t elsewhere;        /* readers' time between one answer and their next request */
	uint64_t watched, busy;    /* readers' time that was sampled, and how much of it they wanted a CPU */
	uint64_t watched_together; /* the part of `watched` in which several processes read */
	uint64_t batches, batch_waited, batch_computed;
	uint64_t batch_stalled; /* the part of batch_waited that waiting for data explains */
	uint64_t setup_stalled; /* loops' waiting for data before they began, or between two */
	/* Time with anyone waiting for the source, and the part that the link's earlier idle time would
	 * cover. */
	uint64_t link_waited, link_waited_after_rest;
	/* About what the link delivered while readers waited for more than a round trip, and in what time. */
	uint64_t bytes_awaited, awaited;
	uint64_t timed_fetches, fetch_time;
	uint64_t fetches, bytes_fetched, bytes_refetched, bytes_not_kept, bytes_filled;
	uint64_t fetching; /* time with anything in flight */
	uint64_t evictions, errors, damaged, reconnects, retries;
	/* As in struct tier_stats. */
	uint64_t tier_reads, tier_bytes, tier_published, tier_errors, tier_waited, tier_source_waited;
};

/* From 0 to 1; 0 if there is no whole. A server killed halfway through an update can leave a part above it.
 */
static inline double totals_share(uint64_t part, uint64_t whole)
{
	return whole ? (double)min_u64(part, whole) / (double)whole : 0;
}

/* `amount` in `time`, for each second. */
uint64_t totals_rate(uint64_t amount, uint64_t time);
struct totals totals_between(const struct totals *earlier, const struct totals *later);
uint64_t totals_opens(const struct totals *t);
/* Each open, and each scheduled range. */
uint64_t totals_samples(const struct totals *t);
uint64_t totals_waited(const struct totals *t);
/* The time that readers were blocked on a fetch, and the part of it that was spent at the shared tier. */
uint64_t totals_fetch_wait(const struct totals *t);
uint64_t totals_tier_wait(const struct totals *t);
/* For each second. */
double totals_sample_rate(const struct totals *t);
double totals_served_rate(const struct totals *t);
double totals_fetched_rate(const struct totals *t);
double totals_hit_rate(const struct totals *t);
/* The share of their time that readers were blocked on us, and that training loops waited for batches. */
double totals_blocked_share(const struct totals *t);
double totals_starved_share(const struct totals *t);
/* The share of their time that training loops lost to waiting for data, setting up included. */
double totals_lost_share(const struct totals *t);
/* Whether bytes_served says what the job used, and isn't just an upper bound. */
bool totals_use_is_known(const struct totals *t);
/* Bytes a second, while anything was in flight. */
uint64_t totals_bandwidth(const struct totals *t);
/* The same while readers waited, if that is more: a job that later needs only a trickle doesn't lower it. */
uint64_t totals_awaited_bandwidth(const struct totals *t);
/* Bytes fetched for each byte that readers used; 0 if they used none. */
double totals_amplification(const struct totals *t);
