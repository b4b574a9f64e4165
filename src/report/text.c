#include "report/text.h"

#define LABEL_WIDTH 9
#define MAX_ROWS 8
#define MAX_EPOCHS 5

static void begin(struct terminal *t, const char *label)
{
	terminal_print(t, INK_STRONG, "%-*s", LABEL_WIDTH, label);
}

static void finish(struct terminal *t, struct buffer *text)
{
	terminal_wrap(t, INK_PLAIN, LABEL_WIDTH, text->data);
	terminal_end_line(t);
	buffer_cut(text, 0);
}

static void add_opens(struct buffer *text, const struct totals *total)
{
	uint64_t opens = totals_opens(total);

	buffer_printf(text, "%s open%s", units_count(opens).text, opens == 1 ? "" : "s");
	if (opens)
		buffer_printf(text, " (%s hits, %s late, %s misses)",
		              table_percent(totals_hit_rate(total)).text,
		              table_percent(totals_share(total->outcomes[OPEN_LATE], opens)).text,
		              table_percent(totals_share(total->outcomes[OPEN_MISS], opens)).text);
	if (total->ranges)
		buffer_printf(text, ", %s scheduled ranges", units_count(total->ranges).text);
	buffer_add_text(text, ", ");
	table_add_use(text, total);
}

static void add_overview(struct terminal *t, const struct record *r)
{
	const struct metrics_values *v = &r->values;
	const struct totals *total = &r->counts.total;
	AUTO_BUFFER struct buffer text = {0};

	begin(t, "Mount");
	buffer_printf(&text, "%s on %s", v->source_name, v->mount_point);
	finish(t, &text);
	begin(t, "Dataset");
	buffer_printf(&text, "%s files, %s", units_count(v->files).text, units_size(v->dataset_bytes).text);
	finish(t, &text);
	begin(t, "Cache");
	buffer_printf(&text, "%s of at most %s%s", units_size(v->cache_bytes).text,
	              units_size(v->cache_limit).text, v->cache_full ? ", and full" : "");
	if (total->evictions)
		buffer_printf(&text, "; %s evicted", units_count(total->evictions).text);
	finish(t, &text);
	begin(t, "Source");
	table_add_link(&text, r, total);
	finish(t, &text);
	if (v->tier.name[0]) {
		begin(t, "Shared");
		buffer_printf(&text, "%s: ", v->tier.name);
		table_add_tier(&text, r);
		buffer_printf(&text, "; %s published; holds %s of at most %s",
		              units_size(total->tier_published).text, units_size(v->tier.size).text,
		              units_size(v->tier.limit).text);
		if (v->tier.problem[0])
			buffer_printf(&text, "; its last problem: it %s", v->tier.problem);
		finish(t, &text);
	}
	begin(t, "Reading");
	add_opens(&text, total);
	finish(t, &text);
	begin(t, "Time");
	buffer_printf(&text, "%s, in which readers were blocked for %s (%s of their time)",
	              units_duration(total->time).text, units_duration(totals_waited(total)).text,
	              table_percent(totals_blocked_share(total)).text);
	finish(t, &text);
	if (total->errors || total->damaged || v->restarts) {
		begin(t, "Faults");
		buffer_printf(&text, "errors %s, damaged cache entries %s, server restarts %s; see %s",
		              units_count(total->errors).text, units_count(total->damaged).text,
		              units_count(v->restarts).text, v->log_path[0] ? v->log_path : "the log");
		finish(t, &text);
	}
}

void text_add_verdict(struct terminal *t, const struct verdict *verdict)
{
	enum ink ink = verdict_is_trouble(verdict)     ? INK_BAD
	               : verdict->kind == VERDICT_IDLE ? INK_STRONG
	                                               : INK_GOOD;
	AUTO_BUFFER struct buffer text = {0};

	begin(t, "Verdict");
	buffer_printf(&text, "%s:", verdict->title);
	terminal_wrap(t, ink, LABEL_WIDTH, text.data);
	buffer_cut(&text, 0);
	buffer_printf(&text, " %s", verdict->evidence);
	finish(t, &text);
	if (verdict->cure[0]) {
		begin(t, "Cure");
		buffer_add_text(&text, verdict->cure);
		finish(t, &text);
	}
}

void text_add_stats(struct terminal *t, const struct record *r)
{
	struct verdict verdict = verdict_of(&r->counts.total, &r->values);
	struct table tables[] = {
	    table_of_schedules(r), table_of_epochs(r, MAX_EPOCHS),
	    table_of_ranks(r),     table_of_readers(r, NULL, UINT64_MAX, MAX_ROWS),
	    table_of_stages(r),
	};

	add_overview(t, r);
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		terminal_table(t, &tables[i], MAX_ROWS + 1);
		table_free(&tables[i]);
	}
	terminal_end_line(t);
	text_add_verdict(t, &verdict);
}

void text_add_summary(struct buffer *out, const struct record *r)
{
	const struct totals *total = &r->counts.total;
	struct verdict verdict = verdict_of(total, &r->values);

	buffer_add_text(out, "mdsfs: ");
	add_opens(out, total);
	if (total->errors)
		buffer_printf(out, ", %s failed", units_count(total->errors).text);
	buffer_printf(out, "\nmdsfs: %s: %s\n", verdict.title, verdict.evidence);
	if (verdict.cure[0])
		buffer_printf(out, "mdsfs: %s\n", verdict.cure);
}
