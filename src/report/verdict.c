#include "report/verdict.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"
#include "stats/record.h"

/* The thresholds of the rules in docs/metrics.md, which quotes only WAITING_SHARE and STRAYED_SHARE. */
#define MIN_REQUESTS 20
#define WAITING_SHARE 0.10
#define BUSY_SHARE 0.85
#define REFETCHED_SHARE 0.20
#define STRAYED_SHARE 0.50
#define LIMIT_SHARE 0.70
#define SLOW_DISK_TOTAL SECOND
#define BULK_WAIT_BYTES MIB
#define QUEUED_WAIT_BYTES (256 * KIB)
#define AVOIDABLE_SHARE 0.50
#define QUEUED_ROUND_TRIPS 2.5
#define FIRST_WAITS (SECOND / 2)
#define WASTE_FACTOR 1.5
#define SMALL_FETCH (32 * KIB)
#define MANY_FETCHES 500 /* a second */

static const struct {
	const char *word, *title;
} names[VERDICT_KINDS] = {
    [VERDICT_IDLE] = {"idle", "Nothing to judge"},
    [VERDICT_NOT_WAITING] = {"not_waiting", "Not waiting for data"},
    [VERDICT_BANDWIDTH] = {"bandwidth", "Waiting on bandwidth"},
    [VERDICT_NO_SCHEDULE] = {"no_schedule", "Waiting on latency, with no schedule"},
    [VERDICT_WRONG_SCHEDULE] = {"wrong_schedule", "Waiting because the schedule doesn't match"},
    [VERDICT_SMALL_CACHE] = {"small_cache", "Waiting because the cache is too small"},
    [VERDICT_SLOW_DISK] = {"slow_disk", "Waiting on a slow cache disk"},
    [VERDICT_FEW_WORKERS] = {"few_workers", "Too few loader workers"},
    [VERDICT_SOURCE_DOWN] = {"source_down", "The source can't be reached"},
    [VERDICT_UNFORESEEN_READS] = {"unforeseen_reads", "Waiting on latency, inside large files"},
    [VERDICT_SHARED_CACHE] = {"shared_cache", "Waiting on the shared cache"},
    [VERDICT_WASTED_BYTES] = {"wasted_bytes", "Waiting behind bytes that the job doesn't read"},
    [VERDICT_IDLE_LINK] = {"idle_link", "Waiting for data that was asked for late"},
    [VERDICT_SLOW_SOURCE] = {"slow_source", "Waiting on the source's rate of requests"},
};

const char *verdict_word(enum verdict_kind kind)
{
	return names[kind].word;
}

static uint64_t mean_wait(const struct totals *t, enum wait_kind kind)
{
	return t->waited[kind] / max_u64(t->waits[kind], 1);
}

/* A reader that does nothing but read spends its time waiting for even the quickest disk, and any disk has a
 * few slow moments. */
static uint64_t slow_disk_wait(const struct totals *t)
{
	bool enough = t->waits[WAIT_DISK] >= MIN_REQUESTS || t->waited[WAIT_DISK] >= SLOW_DISK_TOTAL;

	return enough && mean_wait(t, WAIT_DISK) >= RECORD_SLOW_DISK ? t->waited[WAIT_DISK] : 0;
}

/* Being blocked on a quick cache is just reading. */
static double stalled_share(const struct totals *t)
{
	return totals_share(totals_fetch_wait(t) + slow_disk_wait(t), totals_waited(t) + t->elsewhere);
}

static bool at_bandwidth_limit(const struct totals *t, const struct metrics_values *values)
{
	return totals_share(totals_awaited_bandwidth(t), values->bandwidth_limit) >= LIMIT_SHARE;
}

static uint64_t mean_fetch(const struct totals *t)
{
	return t->fetch_time / max_u64(t->timed_fetches, 1);
}

/* On a full link, reads wait their turn. */
static bool reads_met_no_queue(const struct totals *t, const struct metrics_values *values)
{
	return t->timed_fetches && !at_bandwidth_limit(t, values) &&
	       (double)mean_fetch(t) < QUEUED_ROUND_TRIPS * (double)values->source.round_trip;
}

/* Whether fetching ahead would gain nothing, because the bytes that readers use already fill the link. */
static bool link_is_full(const struct totals *t, const struct metrics_values *values)
{
	uint64_t used = min_u64(minus_u64(t->bytes_served, t->bytes_scattered), t->bytes_fetched);
	uint64_t waits = t->waits[WAIT_FORESEEN] + t->waits[WAIT_UNFORESEEN] + t->waits[WAIT_UNFORESEEN_READ];
	/* Many streams side by side wait often, though for reads that are large. */
	uint64_t streamed = t->waits[WAIT_UNFORESEEN_READ] ? used / t->waits[WAIT_UNFORESEEN_READ] : 0;

	return used / max_u64(waits, 1) >= BULK_WAIT_BYTES ||
	       (streamed >= QUEUED_WAIT_BYTES && t->timed_fetches && !reads_met_no_queue(t, values)) ||
	       totals_share(totals_rate(used, t->fetching), values->bandwidth_limit) >= LIMIT_SHARE;
}

static bool mostly_on_tier(const struct totals *t)
{
	return totals_tier_wait(t) > totals_fetch_wait(t) / 2;
}

/* Nothing could have been fetched any earlier than the job's start. */
static bool link_was_idle(const struct totals *t)
{
	return t->setup_stalled <= t->batch_stalled &&
	       totals_share(t->link_waited_after_rest, t->link_waited) >= AVOIDABLE_SHARE;
}

/* What readers waited for was on its way, or is so much that announcing it wouldn't help. */
static enum verdict_kind why_not_sooner(const struct totals *t, const struct metrics_values *values)
{
	/* Any job waits for its first samples. */
	if (t->waits[WAIT_FORESEEN] < MIN_REQUESTS && totals_fetch_wait(t) < FIRST_WAITS)
		return VERDICT_IDLE;
	if (link_was_idle(t) || reads_met_no_queue(t, values))
		return VERDICT_IDLE_LINK;
	if (t->bytes_served && (double)minus_u64(t->bytes_fetched, values->bytes_ahead) >=
	                           WASTE_FACTOR * (double)t->bytes_served)
		return VERDICT_WASTED_BYTES;
	if (!at_bandwidth_limit(t, values) && t->bytes_fetched < t->fetches * SMALL_FETCH &&
	    totals_rate(t->fetches, t->fetching) >= MANY_FETCHES)
		return VERDICT_SLOW_SOURCE;
	return VERDICT_BANDWIDTH;
}

static enum verdict_kind why_blocked(const struct totals *t, const struct metrics_values *values)
{
	bool out_of_space = values->cache_full || t->bytes_not_kept || t->evictions;
	bool foreseen = t->waited[WAIT_FORESEEN] >= t->waited[WAIT_UNFORESEEN];

	if (slow_disk_wait(t) > totals_fetch_wait(t))
		return VERDICT_SLOW_DISK;
	if (t->waited[WAIT_UNFORESEEN_READ] > totals_fetch_wait(t) / 2 && !link_is_full(t, values))
		return VERDICT_UNFORESEEN_READS;
	if (totals_share(t->strayed_from_given, totals_samples(t)) >= STRAYED_SHARE)
		return VERDICT_WRONG_SCHEDULE;
	if (mostly_on_tier(t) && foreseen)
		return VERDICT_SHARED_CACHE;
	/* A scan at the start waits as long with any cache, though training then fetches its files again. */
	if (out_of_space && t->setup_stalled <= t->batch_stalled &&
	    totals_share(t->bytes_refetched, t->bytes_fetched) >= REFETCHED_SHARE)
		return VERDICT_SMALL_CACHE;
	if (foreseen || link_is_full(t, values))
		return why_not_sooner(t, values);
	/* A schedule can be right for one epoch and wrong for the next. */
	if (totals_share(t->strayed_from_given, t->waits[WAIT_UNFORESEEN]) >= STRAYED_SHARE)
		return VERDICT_WRONG_SCHEDULE;
	return VERDICT_NO_SCHEDULE;
}

/* Under mdsfs run a DataLoader would have reported batches. Elsewhere, one process alone has no workers. */
static bool may_have_workers(const struct totals *t, const struct metrics_values *values)
{
	bool hooked = values->launch && !(values->launch & LAUNCH_NO_HOOK);

	return t->batches || (!hooked && t->watched_together > t->watched / 2);
}

static enum verdict_kind judge(const struct totals *t, const struct metrics_values *values)
{
	if (values->source.down && !values->offline)
		return VERDICT_SOURCE_DOWN;
	if (totals_samples(t) + t->reads < MIN_REQUESTS)
		return VERDICT_IDLE;
	/* The training loop knows best: blocked workers do no harm while they stay ahead of it. */
	if ((t->batches ? totals_lost_share(t) : stalled_share(t)) >= WAITING_SHARE)
		return why_blocked(t, values);
	bool busy = t->batches ? totals_share(minus_u64(t->batch_waited, t->batch_stalled),
	                                      t->batch_waited + t->batch_computed) >= WAITING_SHARE
	                       : totals_share(t->busy, t->watched) >= BUSY_SHARE;
	return busy && may_have_workers(t, values) ? VERDICT_FEW_WORKERS : VERDICT_NOT_WAITING;
}

#define SAY(field, ...) snprintf(field, sizeof(field), __VA_ARGS__)

/* Ends a cure with the one that helps any job, and that needs a cache which holds the data. */
static void offer_warming(struct verdict *v, const struct metrics_values *values, const char *first)
{
	if (values->dataset_bytes <= values->cache_limit && !values->cache_full)
		SAY(v->cure, "%s, or fill the cache beforehand with mdsfs warm: the data fits.", first);
	else
		SAY(v->cure,
		    "%s, or give the cache space for all %s (--cache-size, --cache-dir) and fill it with "
		    "mdsfs warm.",
		    first, units_size(values->dataset_bytes).text);
}

/* How to have reads foreseen that weren't. `by_hand` is for where mdsfs has tried. */
static void offer_foresight(struct verdict *v, const struct totals *t, const struct metrics_values *values,
                            const char *by_hand)
{
	char first[256];

	if (values->launch & LAUNCH_NO_HOOK) {
		SAY(v->cure, "Drop --no-hook, so that a Python job's order can be learned.");
	} else if (!values->launch && !t->batches) {
		SAY(first, "Start the job with mdsfs run. If it isn't Python, %s",
		    v->kind == VERDICT_NO_SCHEDULE ? "publish its order with mds-schedule"
		                                   : "overlap its reads");
		offer_warming(v, values, first);
	} else {
		bool may_seed = t->batches && v->kind != VERDICT_IDLE_LINK &&
		                t->setup_stalled <= t->batch_stalled &&
		                !(values->launch & LAUNCH_SEED_SAMPLES);

		SAY(first, "%s%s",
		    may_seed ? "If samples draw a crop or a partner at random, add --seed-samples. " : "",
		    by_hand);
		offer_warming(v, values, first);
	}
}

static void explain_link(struct verdict *v, const struct totals *t, const struct metrics_values *values,
                         const char *waiting)
{
	struct units_text rate = units_size(totals_awaited_bandwidth(t));

	if (v->kind == VERDICT_IDLE_LINK) {
		if (link_was_idle(t))
			SAY(v->evidence,
			    "%s, but the link had been idle for long enough to save %.0f%% of that.", waiting,
			    100 * totals_share(t->link_waited_after_rest, t->link_waited));
		else
			SAY(v->evidence,
			    "%s, but the link wasn't full: a read took %s, and a round trip takes %s.",
			    waiting, units_duration(mean_fetch(t)).text,
			    units_duration(values->source.round_trip).text);
		if (t->scheduled + t->ranges > totals_samples(t) / 2)
			offer_warming(v, values, "Raise --memory, which bounds how far ahead is fetched");
		else
			offer_foresight(v, t, values, "Announce the coming files with mdsfs.publish");
	} else if (v->kind == VERDICT_WASTED_BYTES) {
		SAY(v->evidence, "%s, while the source delivered %s/s, %.1f times the bytes that were read.",
		    waiting, rate.text, totals_amplification(t));
		if (t->bytes_filled > minus_u64(t->bytes_fetched, t->bytes_served) / 2)
			SAY(v->cure, "Most of that was the background fill: mount with --no-fill.");
		else
			offer_foresight(
			    v, t, values,
			    "Announce just what will be read with mdsfs.publish or mdsfs.publish_ranges");
	} else if (v->kind == VERDICT_SLOW_SOURCE) {
		SAY(v->evidence, "%s, while the source answered %s requests a second, which is only %s/s.",
		    waiting, units_count(totals_rate(t->fetches, t->fetching)).text, rate.text);
		offer_warming(v, values,
		              "Unless the link is that slow, the server is the limit: give it more cores, "
		              "put the files in shards with mdsfs pack");
	} else {
		SAY(v->evidence, "%s, while the source and the link delivered %s/s.", waiting, rate.text);
		offer_warming(v, values,
		              at_bandwidth_limit(t, values)
		                  ? "Raise --bandwidth-limit"
		                  : "If the link is faster than that, the server is the limit: try more "
		                    "--connections. Else move the data nearer");
	}
}

/* For the verdicts in which readers are blocked. `waiting` says who waited, and how much. */
static void explain_blocked(struct verdict *v, const struct totals *t, const struct metrics_values *values,
                            const char *waiting)
{
	switch (v->kind) {
	case VERDICT_BANDWIDTH:
	case VERDICT_IDLE_LINK:
	case VERDICT_WASTED_BYTES:
	case VERDICT_SLOW_SOURCE:
		explain_link(v, t, values, waiting);
		break;
	case VERDICT_NO_SCHEDULE:
		SAY(v->evidence, "%s; %s requests came unannounced, and took %s each%s.", waiting,
		    units_count(t->waits[WAIT_UNFORESEEN]).text,
		    units_duration(mean_wait(t, WAIT_UNFORESEEN)).text,
		    totals_share(t->strayed, t->waits[WAIT_UNFORESEEN]) >= STRAYED_SHARE
		        ? "; the order that mdsfs guessed didn't have them"
		        : "");
		offer_foresight(v, t, values,
		                "Publish the job's order with mdsfs.publish or mds-schedule --from");
		break;
	case VERDICT_UNFORESEEN_READS:
		SAY(v->evidence, "%s; %s reads came unannounced, and took %s each; the cache holds %s of %s.",
		    waiting, units_count(t->waits[WAIT_UNFORESEEN_READ]).text,
		    units_duration(mean_wait(t, WAIT_UNFORESEEN_READ)).text,
		    units_size(values->cache_bytes).text, units_size(values->dataset_bytes).text);
		offer_foresight(v, t, values, "Announce the reads with mdsfs.publish_ranges");
		break;
	case VERDICT_WRONG_SCHEDULE:
		SAY(v->evidence, "%s; %.0f%% of opens came in another order.", waiting,
		    100 * totals_share(t->strayed_from_given, totals_opens(t)));
		if (values->launch || t->batches)
			offer_warming(
			    v, values,
			    "Check the seed, rank, world size and epoch of the order that you publish");
		else
			SAY(v->cure,
			    "Give mds-schedule the job's seed, rank and world size, and check that the job "
			    "calls set_epoch; or use mdsfs run, which reads the order from the job.");
		break;
	case VERDICT_SHARED_CACHE:
		SAY(v->evidence,
		    "%s; it delivered %s, and the source %s; readers waited %s on it, and %s on the source.",
		    waiting, units_size(t->tier_bytes).text, units_size(t->bytes_fetched).text,
		    units_duration(totals_tier_wait(t)).text,
		    units_duration(totals_fetch_wait(t) - totals_tier_wait(t)).text);
		offer_warming(v, values,
		              "Put --shared-cache on faster storage, such as the nodes' own disks");
		break;
	case VERDICT_SMALL_CACHE:
		SAY(v->evidence, "%s; %s had to be fetched again, as the cache holds %s of %s.", waiting,
		    units_size(t->bytes_refetched).text, units_size(values->cache_bytes).text,
		    units_size(values->dataset_bytes).text);
		SAY(v->cure, "Raise --cache-size, or put --cache-dir on a larger disk.");
		break;
	default:
		SAY(v->evidence, "%s; %s requests needed the disk, and took %s each.", waiting,
		    units_count(t->waits[WAIT_DISK]).text, units_duration(mean_wait(t, WAIT_DISK)).text);
		SAY(v->cure, "Put --cache-dir on a local SSD.");
		break;
	}
}

static const char *stalled_on(const struct totals *t)
{
	if (!slow_disk_wait(t))
		return mostly_on_tier(t) ? "the shared cache" : "the source";
	return totals_fetch_wait(t) ? "the source and the disk" : "the disk";
}

static void explain(struct verdict *v, const struct totals *t, const struct metrics_values *values)
{
	char waiting[128];

	if (t->batches)
		SAY(waiting, "the training loop waited for data for %.0f%% of its time%s",
		    100 * totals_lost_share(t),
		    t->setup_stalled > t->batch_stalled ? ", mostly before its first batch" : "");
	else
		SAY(waiting, "readers waited on %s for %.0f%% of their time", stalled_on(t),
		    100 * stalled_share(t));
	switch (v->kind) {
	case VERDICT_IDLE:
		SAY(v->evidence, "too little has been read.");
		break;
	case VERDICT_SOURCE_DOWN:
		SAY(v->evidence, "whatever isn't cached has to wait for it.");
		SAY(v->cure, "Check the network and the mount's log; mdsfs reconnect tries again at once.");
		break;
	case VERDICT_NOT_WAITING:
		if (totals_opens(t) >= MIN_REQUESTS) /* a few large files' opens say nothing */
			SAY(v->evidence, "%s, and %.0f%% of opens were hits.", waiting,
			    100 * totals_hit_rate(t));
		else
			SAY(v->evidence, "%s.", waiting);
		break;
	case VERDICT_FEW_WORKERS:
		if (t->batches)
			SAY(v->evidence,
			    "the training loop waited for batches for %.0f%% of its time, but for data for "
			    "only %.0f%%.",
			    100 * totals_starved_share(t), 100 * totals_lost_share(t));
		else
			SAY(v->evidence,
			    "the data was there, but readers were busy for %.0f%% of their time.",
			    100 * totals_share(t->busy, t->watched));
		SAY(v->cure,
		    "Raise the DataLoader's num_workers if there are cores to spare, or make decoding "
		    "cheaper.");
		break;
	default:
		explain_blocked(v, t, values, waiting);
		break;
	}
}

struct verdict verdict_of(const struct totals *totals, const struct metrics_values *values)
{
	enum verdict_kind kind = judge(totals, values);
	struct verdict verdict = {.kind = kind, .word = names[kind].word, .title = names[kind].title};

	explain(&verdict, totals, values);
	return verdict;
}
