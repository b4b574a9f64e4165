#include "report/live.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "report/text.h"

#define VERDICT_SPAN (10 * SECOND)
#define READER_SPAN (5 * SECOND) /* a worker stays listed this long after its last request */
#define LABEL_WIDTH 9
#define VALUE_WIDTH 12
#define GRAPH_COLUMN (LABEL_WIDTH + VALUE_WIDTH + 2)
#define ROOMY_HEIGHT 20
#define MIN_LINES 3 /* for a table: its headings, one row, and how many more there are */

void live_update(struct live *live, struct record *record)
{
	uint64_t time = record->counts.total.time;

	free(live->before);
	live->before = live->now;
	live->now = record;
	if (live->before && live->before->counts.began == record->counts.began) {
		memmove(live->frames, live->frames + 1, (LIVE_FRAMES - 1) * sizeof(*live->frames));
	} else {
		for (size_t age = 1; age < LIVE_FRAMES; age++) {
			uint64_t then = age <= time / live->interval ? time - age * live->interval : 0;

			live->frames[LIVE_FRAMES - 1 - age] = record_point_at(record, then).total;
		}
		free(live->before);
		live->before = NULL;
	}
	live->frames[LIVE_FRAMES - 1] = record->counts.total;
}

void live_free(struct live *live)
{
	free(live->now);
	free(live->before);
}

/* What led up to a frame. A thinned history gives runs of equal frames, which share the step that ends them.
 */
static struct totals step_to(const struct live *live, size_t frame)
{
	const struct totals *from = &live->frames[frame - 1], *to = from + 1;

	while (from->time && to->time == from->time && to < &live->frames[LIVE_FRAMES - 1])
		to++;
	return totals_between(from, to);
}

static struct verdict recent_verdict(const struct live *live)
{
	size_t age = clamp_u64(VERDICT_SPAN / live->interval, 1, LIVE_FRAMES - 1);
	struct totals recent =
	    totals_between(&live->frames[LIVE_FRAMES - 1 - age], &live->frames[LIVE_FRAMES - 1]);
	struct verdict verdict = verdict_of(&recent, &live->now->values);

	if (verdict.kind == VERDICT_IDLE)
		snprintf(verdict.evidence, sizeof(verdict.evidence), "too little was read in the last %s.",
		         units_duration(recent.time).text);
	return verdict;
}

struct graph {
	const char *label;
	double (*value)(const struct totals *t);
	enum unit unit;
	enum ink ink;
};

static void draw_value(struct terminal *t, const char *label, const char *value, const char *unit)
{
	terminal_print(t, INK_STRONG, "%-*s", LABEL_WIDTH, label);
	terminal_print(t, INK_PLAIN, "%*s%s", VALUE_WIDTH - (int)strlen(unit), value, unit);
	terminal_pad_to(t, GRAPH_COLUMN);
}

static void draw_graph(struct terminal *t, const struct live *live, const struct graph *graph)
{
	size_t count = min_u64(minus_u64(t->width, GRAPH_COLUMN), LIVE_FRAMES - 1);
	struct totals last = step_to(live, LIVE_FRAMES - 1);
	double values[LIVE_FRAMES], top = 1;

	for (size_t i = 0; i < count; i++) {
		struct totals step = step_to(live, LIVE_FRAMES - count + i);

		values[i] = graph->value(&step);
		top = fmax(top, values[i]);
	}
	bool rate = graph->unit != UNIT_SHARE, known = rate || totals_samples(&last) + last.reads > 0;

	draw_value(t, graph->label, known ? table_value(graph->unit, graph->value(&last)).text : "-",
	           rate ? "/s" : "");
	terminal_spark(t, graph->ink, values, count, top);
	terminal_end_line(t);
}

static void draw_graphs(struct terminal *t, const struct live *live)
{
	static const struct graph graphs[] = {
	    {"Samples", totals_sample_rate, UNIT_COUNT, INK_BLUE},
	    {"Used", totals_served_rate, UNIT_BYTES, INK_BLUE},
	    {"Fetched", totals_fetched_rate, UNIT_BYTES, INK_VIOLET},
	    {"Hits", totals_hit_rate, UNIT_SHARE, INK_GOOD},
	    {"Blocked", totals_blocked_share, UNIT_SHARE, INK_BAD},
	};
	static const struct graph starved = {"Starved", totals_starved_share, UNIT_SHARE, INK_BAD};

	for (size_t i = 0; i < ARRAY_SIZE(graphs); i++)
		draw_graph(t, live, &graphs[i]);
	if (live->now->counts.total.batches)
		draw_graph(t, live, &starved);
}

/* Against the dataset, or against the limit if that is reached first. */
static double cache_fill(const struct metrics_values *v)
{
	return totals_share(v->cache_bytes, min_u64(v->dataset_bytes, v->cache_limit));
}

static void draw_cache_and_source(struct terminal *t, const struct live *live)
{
	const struct metrics_values *v = &live->now->values;
	bool fits = v->dataset_bytes <= v->cache_limit;
	AUTO_BUFFER struct buffer link = {0}, use = {0};

	draw_value(t, "Cache", units_size(v->cache_bytes).text, "");
	terminal_bar(t, fits ? INK_VIOLET : INK_BAD, cache_fill(v), min_u64(t->width / 4, 24));
	terminal_print(t, INK_PLAIN, " %s of the %s %s", table_percent(cache_fill(v)).text,
	               units_size(fits ? v->dataset_bytes : v->cache_limit).text, fits ? "dataset" : "limit");
	terminal_end_line(t);
	table_add_use(&use, &live->now->counts.total);
	terminal_print(t, INK_STRONG, "%-*s", LABEL_WIDTH, "In all");
	terminal_print(t, INK_PLAIN, "%s", use.data);
	terminal_end_line(t);
	table_add_link(&link, live->now, &live->now->counts.total);
	terminal_print(t, INK_STRONG, "%-*s", LABEL_WIDTH, "Source");
	terminal_print(t, v->source.down ? INK_BAD : INK_PLAIN, "%s", link.data);
	if (live->now->counts.total.errors)
		terminal_print(t, INK_BAD, ", errors %s", units_count(live->now->counts.total.errors).text);
	terminal_end_line(t);
	if (!v->tier.name[0])
		return;
	buffer_cut(&link, 0);
	table_add_tier(&link, live->now);
	terminal_print(t, INK_STRONG, "%-*s", LABEL_WIDTH, "Shared");
	terminal_print(t, v->tier.down ? INK_BAD : INK_PLAIN, "%s", link.data);
	terminal_end_line(t);
}

static void draw_title(struct terminal *t, const struct record *r)
{
	char status[96];
	int length = snprintf(status, sizeof(status), "  %s, %s; q quits", r->values.io_engine,
	                      units_duration(r->counts.total.time).text);

	terminal_print(t, INK_STRONG, "%-*s", LABEL_WIDTH, "mdsfs");
	terminal_print(t, INK_BLUE, "%s", r->values.source_name);
	terminal_print(t, INK_PLAIN, " on %s", r->values.mount_point);
	if (t->column + (size_t)length <= t->width) {
		terminal_pad_to(t, t->width - (size_t)length);
		terminal_print(t, INK_FAINT, "%s", status);
	}
	terminal_end_line(t);
}

/* Schedules get half of what is left, or whatever the workers don't need. */
static void draw_tables(struct terminal *t, const struct live *live, size_t end)
{
	uint64_t within = max_u64(READER_SPAN, live->interval);
	AUTO_TABLE struct table schedules = table_of_schedules(live->now);
	AUTO_TABLE struct table readers = table_of_readers(live->now, live->before, within, RECORD_READERS);
	size_t left = minus_u64(end, t->row + 1);
	size_t share = max_u64(left / 2, minus_u64(left, table_rows(&readers) + 2));

	terminal_table(t, &schedules, min_u64(max_u64(share, MIN_LINES), left));
	terminal_table(t, &readers, minus_u64(end, t->row + 1));
}

void live_draw(const struct live *live, struct terminal *t)
{
	struct verdict verdict = recent_verdict(live);
	AUTO_BUFFER struct buffer unseen = {0};
	struct terminal trial = {.out = &unseen, .width = t->width, .height = t->height};

	draw_title(t, live->now);
	if (t->height < ROOMY_HEIGHT) {
		terminal_print(t, verdict_is_trouble(&verdict) ? INK_BAD : INK_GOOD, "%s", verdict.title);
		terminal_end_line(t);
		draw_graphs(t, live);
		draw_cache_and_source(t, live);
		draw_tables(t, live, t->height);
		return;
	}
	/* The verdict's length varies, so it goes last, where it moves nothing else. */
	text_add_verdict(&trial, &verdict);
	terminal_end_line(t);
	draw_graphs(t, live);
	draw_cache_and_source(t, live);
	draw_tables(t, live, minus_u64(t->height, trial.row + 1));
	terminal_end_line(t);
	text_add_verdict(t, &verdict);
}

void live_add_heading(struct buffer *out)
{
	buffer_printf(out, "%9s %9s %12s %13s %5s %8s %6s %7s %7s  %s\n", "seconds", "samples/s",
	              "served_MiB/s", "fetched_MiB/s", "hits%", "blocked%", "cache%", "lead", "workers",
	              "verdict");
}

void live_add_line(const struct live *live, struct buffer *out)
{
	const struct record_reader *readers[RECORD_READERS];
	const struct record *r = live->now;
	struct totals step = step_to(live, LIVE_FRAMES - 1);

	buffer_printf(out, "%9.1f %9.0f %12.1f %13.1f %5.1f %8.1f %6.1f %7" PRIu64 " %7zu  %s\n",
	              (double)r->counts.total.time / (double)SECOND, totals_sample_rate(&step),
	              totals_served_rate(&step) / (double)MIB, totals_fetched_rate(&step) / (double)MIB,
	              100 * totals_hit_rate(&step), 100 * totals_blocked_share(&step),
	              100 * cache_fill(&r->values), r->counts.latest.lead,
	              record_readers(r, max_u64(READER_SPAN, live->interval), readers),
	              recent_verdict(live).word);
}
