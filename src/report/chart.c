#include "report/chart.h"

#include <math.h>
#include <stdio.h>

#include "base/mem.h"
#include "report/figures.h"
#include "report/table.h"

/* A plot is drawn in a box of this size and stretched to fit; its labels are HTML, so they don't stretch. */
#define WIDTH 1000.0
#define HEIGHT 100.0
#define MAX_BINS 100
#define MAX_SERIES 3
#define MAX_EPOCH_MARKS 40

/* A stretch of the history. */
struct bin {
	uint64_t start;
	struct totals during;
	uint64_t lead, cache_bytes; /* at its end */
};

struct timeline {
	uint64_t start, end;
	size_t count;
	struct bin bins[RECORD_POINTS + 1];
};

struct series {
	const char *label, *colour;
	double (*value)(const struct totals *during); /* of a bin */
};

struct chart {
	const char *title;
	enum unit unit;
	bool stacked;
	struct series series[MAX_SERIES + 1];
};

static double late(const struct totals *t)
{
	return totals_share(t->outcomes[OPEN_LATE], totals_opens(t));
}

static double misses(const struct totals *t)
{
	return totals_share(t->outcomes[OPEN_MISS], totals_opens(t));
}

static double lead(const struct totals *during)
{
	return (double)container_of(during, const struct bin, during)->lead;
}

static double cached(const struct totals *during)
{
	return (double)container_of(during, const struct bin, during)->cache_bytes;
}

static void build_timeline(struct timeline *line, const struct record_counts *c)
{
	size_t count = min_u64(c->point_count, RECORD_POINTS), next = 0;
	struct totals from = {0};

	/* The wait before the job began is of no interest. */
	while (next < count && !totals_opens(&c->points[next].total) && !c->points[next].total.bytes_fetched)
		from = c->points[next++].total;
	line->start = line->end = from.time;
	uint64_t shortest = max_u64(minus_u64(c->latest.total.time, from.time) / MAX_BINS, 1);

	for (; next <= count; next++) {
		const struct record_point *point = next < count ? &c->points[next] : &c->latest;

		if (minus_u64(point->total.time, from.time) < shortest)
			continue;
		line->bins[line->count++] = (struct bin){from.time, totals_between(&from, &point->total),
		                                         point->lead, point->cache_bytes};
		from = point->total;
		line->end = from.time;
	}
}

static double x_of(const struct timeline *line, uint64_t time)
{
	return WIDTH * totals_share(minus_u64(time, line->start), line->end - line->start);
}

/* "1:05", or from an hour on "2:01:05". */
static struct units_text clock_text(uint64_t time)
{
	unsigned seconds = (unsigned)(time / SECOND);
	struct units_text out;

	if (seconds < 3600)
		snprintf(out.text, sizeof(out.text), "%u:%02u", seconds / 60, seconds % 60);
	else
		snprintf(out.text, sizeof(out.text), "%u:%02u:%02u", seconds / 3600, seconds / 60 % 60,
		         seconds % 60);
	return out;
}

/* A round number that no value is above, and whose half is round too. */
static double top_of(const struct chart *chart, const struct timeline *line)
{
	static const double steps[] = {2, 3, 4, 6, 8, 10};
	double highest = 2, unit = 1;

	if (chart->unit == UNIT_SHARE)
		return 1;
	for (const struct series *series = chart->series; series->value; series++)
		for (size_t i = 0; i < line->count; i++)
			highest = fmax(highest, series->value(&line->bins[i].during));
	while (chart->unit == UNIT_BYTES && highest > 1024 * unit)
		unit *= 1024;
	while (highest > 10 * unit)
		unit *= 10;
	size_t step = 0;

	while (steps[step] * unit < highest)
		step++;
	return steps[step] * unit;
}

/* A stacked series stands on those before it. */
static double y_of(const struct chart *chart, const struct series *series, const struct bin *bin, double top)
{
	double value = 0;

	for (const struct series *part = chart->stacked ? chart->series : series; part <= series; part++)
		value += part->value(&bin->during);
	return HEIGHT * (1 - fmin(value / top, 1));
}

static void add_series(struct buffer *out, const struct chart *chart, const struct series *series,
                       const struct timeline *line, double top)
{
	AUTO_BUFFER struct buffer path = {0};
	double y = y_of(chart, series, line->bins, top);

	buffer_printf(&path, "M0 %.1f", y);
	for (const struct bin *bin = line->bins; bin < line->bins + line->count; bin++) {
		double left = x_of(line, bin->start), right = x_of(line, bin->start + bin->during.time);
		double ramp =
		    fmin(right - left, 2 * WIDTH / MAX_BINS) / 2; /* a long bin, such as a pause, is flat */

		y = y_of(chart, series, bin, top);
		buffer_printf(&path, "L%.1f %.1f", left + ramp, y);
		if (right - ramp > left + ramp + 1)
			buffer_printf(&path, "H%.1f", right - ramp);
	}
	buffer_printf(&path, "H%.0f", WIDTH);
	buffer_printf(out, "<path class=\"%s %s\" d=\"%sV%.0fH0Z\"/>", chart->stacked ? "solid" : "area",
	              series->colour, path.data, HEIGHT);
	if (!chart->stacked)
		buffer_printf(out, "<path class=\"line %s\" d=\"%s\"/>", series->colour, path.data);
}

static void add_epoch_marks(struct buffer *out, const struct timeline *line, const struct record *r)
{
	for (uint64_t row = 1; r->counts.epoch_count <= MAX_EPOCH_MARKS && row < r->counts.epoch_count; row++)
		buffer_printf(out, "<path class=\"epoch\" d=\"M%.1f 0V%.0f\"/>",
		              x_of(line, minus_u64(r->counts.epochs[row].work.start, r->counts.began)),
		              HEIGHT);
}

static void add_tooltips(struct buffer *out, const struct chart *chart, const struct timeline *line)
{
	for (const struct bin *bin = line->bins; bin < line->bins + line->count; bin++) {
		double left = x_of(line, bin->start);

		buffer_printf(out, "<rect x=\"%.1f\" width=\"%.1f\" height=\"%.0f\"><title>%s", left,
		              x_of(line, bin->start + bin->during.time) - left, HEIGHT,
		              clock_text(bin->start - line->start).text);
		for (const struct series *series = chart->series; series->value; series++)
			buffer_printf(out, "\n%s: %s", series->label,
			              table_value(chart->unit, series->value(&bin->during)).text);
		buffer_add_text(out, "</title></rect>");
	}
}

static void add_time_axis(struct buffer *out, const struct timeline *line)
{
	static const uint64_t seconds[] = {1,   2,   5,   10,   15,   30,   60,   120,
	                                   300, 600, 900, 1800, 3600, 7200, 21600};
	uint64_t span = line->end - line->start, step = SECOND;

	for (size_t i = 1; span / step > 5; i++)
		step = i < ARRAY_SIZE(seconds) ? seconds[i] * SECOND : 2 * step;
	buffer_add_text(out, "<div class=\"x\">");
	for (uint64_t time = 0; time <= span; time += step)
		buffer_printf(out, "<span style=\"left:%.1f%%\">%s</span>", 100 * totals_share(time, span),
		              clock_text(time).text);
	buffer_add_text(out, "</div>");
}

static void add_chart(struct buffer *out, const struct chart *chart, const struct timeline *line,
                      const struct record *r)
{
	double top = top_of(chart, line);
	size_t count = 0;

	buffer_printf(out, "<figure><figcaption><b>%s</b>", chart->title);
	for (; chart->series[count].value; count++)
		buffer_printf(out, "<span class=\"key %s\">%s</span>", chart->series[count].colour,
		              chart->series[count].label);
	buffer_printf(out, "</figcaption><div class=\"y\"><span>%s</span><span>%s</span><span>0</span></div>",
	              table_value(chart->unit, top).text,
	              chart->unit == UNIT_SHARE ? "50%" : table_value(chart->unit, top / 2).text);
	buffer_printf(
	    out,
	    "<svg role=\"img\" aria-label=\"%s\" viewBox=\"0 0 %.0f %.0f\" preserveAspectRatio=\"none\">"
	    "<path class=\"grid\" d=\"M0 0H%.0fM0 %.0fH%.0fM0 %.0fH%.0f\"/>",
	    chart->title, WIDTH, HEIGHT, WIDTH, HEIGHT / 2, WIDTH, HEIGHT, WIDTH);
	while (count > 0)
		add_series(out, chart, &chart->series[--count], line, top);
	add_epoch_marks(out, line, r);
	add_tooltips(out, chart, line);
	buffer_add_text(out, "</svg>");
	add_time_axis(out, line);
	buffer_add_text(out, "</figure>\n");
}

void chart_add_history(struct buffer *out, const struct record *r)
{
	struct series loop = {"training loop", "red", r->counts.total.batches ? totals_starved_share : NULL};
	const struct chart charts[] = {
	    {"Samples a second", UNIT_COUNT, false, {{"read", "blue", totals_sample_rate}}},
	    {"Throughput, each second",
	     UNIT_BYTES,
	     false,
	     {{"used", "blue", totals_served_rate}, {"fetched", "violet", totals_fetched_rate}}},
	    {"Time spent waiting", UNIT_SHARE, false, {{"readers", "amber", totals_blocked_share}, loop}},
	    {"Opens",
	     UNIT_SHARE,
	     true,
	     {{"hits", "green", totals_hit_rate}, {"late", "amber", late}, {"misses", "red", misses}}},
	    {"Lead", UNIT_COUNT, false, {{"samples ahead, for the rank with fewest", "green", lead}}},
	    {"Cache", UNIT_BYTES, false, {{"on disk", "violet", cached}}},
	};
	AUTO_FREE struct timeline *line = mem_new(struct timeline);

	build_timeline(line, &r->counts);
	if (line->count == 0) {
		buffer_add_text(out, "<p class=\"note\">Nothing has been read yet.</p>\n");
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(charts); i++)
		add_chart(out, &charts[i], line, r);
}

/* The axis runs from a microsecond to 100 seconds, which is 26.6 doublings, with two bars to each. */
#define LATENCY_BARS 53
#define BUCKETS_IN_BAR (HISTOGRAM_STEPS / 2)

static void add_distribution(struct buffer *out, const struct histogram *h)
{
	uint64_t counts[LATENCY_BARS] = {0}, most = 1;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		uint64_t bar =
		    min_u64(minus_u64(i, histogram_bucket(MICROSECOND)) / BUCKETS_IN_BAR, LATENCY_BARS - 1);

		counts[bar] += h->buckets[i];
		most = max_u64(most, counts[bar]);
	}
	buffer_printf(
	    out, "<svg viewBox=\"0 0 %d %.0f\" preserveAspectRatio=\"none\"><path class=\"solid blue\" d=\"",
	    LATENCY_BARS, HEIGHT);
	for (unsigned bar = 0; bar < LATENCY_BARS; bar++)
		if (counts[bar])
			buffer_printf(out, "M%u %.0fV%.1fh.88V%.0fZ", bar, HEIGHT,
			              HEIGHT * (1 - fmax(totals_share(counts[bar], most), 0.05)), HEIGHT);
	buffer_printf(out, "\"/><path class=\"grid\" d=\"M0 %.0fH%d\"/></svg>", HEIGHT, LATENCY_BARS);
}

void chart_add_latencies(struct buffer *out, const struct record *r)
{
	static const char *const marks[] = {"1 µs", "100 µs", "10 ms", "1 s", "100 s"};

	buffer_add_text(out,
	                "<div class=\"latencies\" role=\"img\" aria-label=\"Histograms of the stages\">");
	for (int stage = 0; stage < STAGE_COUNT; stage++) {
		if (histogram_count(&r->counts.stages[stage]) == 0)
			continue;
		buffer_printf(out, "<span>%s</span>", figure_stage_names[stage]);
		add_distribution(out, &r->counts.stages[stage]);
	}
	buffer_add_text(out, "<div class=\"x\">");
	for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
		buffer_printf(out, "<span style=\"left:%zu%%\">%s</span>", 25 * i, marks[i]);
	buffer_add_text(out, "</div></div>\n");
}
