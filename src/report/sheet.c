#include "report/sheet.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "report/figures.h"

#define SHEET(table)                                                                                         \
	{                                                                                                    \
		.headings = (table), .columns = ARRAY_SIZE(table)                                            \
	}

void sheet_free(struct sheet *sheet)
{
	buffer_free(&sheet->cells);
}

struct units_text sheet_percent(double share)
{
	struct units_text out;

	if (share <= 0 || share >= 1)
		snprintf(out.text, sizeof(out.text), "%d%%", share <= 0 ? 0 : 100);
	else
		snprintf(out.text, sizeof(out.text), "%.1f%%",
		         share < 0.001   ? 0.1
		         : share > 0.999 ? 99.9
		                         : 100 * share);
	return out;
}

static struct sheet_cell *add_text(struct sheet *sheet, const char *text)
{
	struct sheet_cell *cell = buffer_extend(&sheet->cells, sizeof(*cell));

	cell->share = 0;
	snprintf(cell->text, sizeof(cell->text), "%s", text);
	return cell;
}

static void add_id(struct sheet *sheet, uint32_t id)
{
	struct sheet_cell *cell = add_text(sheet, "");

	snprintf(cell->text, sizeof(cell->text), "%u", id);
}

static void add_count(struct sheet *sheet, uint64_t count)
{
	add_text(sheet, units_count(count).text);
}

static void add_size(struct sheet *sheet, uint64_t bytes)
{
	add_text(sheet, units_size(bytes).text);
}

static void add_time(struct sheet *sheet, uint64_t time)
{
	add_text(sheet, time ? units_duration(time).text : "0");
}

static void add_share(struct sheet *sheet, uint64_t part, uint64_t whole)
{
	double share = tally_share(part, whole);

	add_text(sheet, whole ? sheet_percent(share).text : "-")->share = share;
}

static void add_folder(struct sheet *sheet, const char *folder)
{
	add_text(sheet, folder[0] ? folder : ".");
}

struct sheet sheet_of_schedules(const struct record *r)
{
	static const struct sheet_heading headings[] = {
	    {"Schedule", COLUMN_NAME}, {"Rank", COLUMN_NUMBER}, {"Epoch", COLUMN_NUMBER},
	    {"Progress", COLUMN_GAIN}, {"Lead", COLUMN_NUMBER}, {"Predicted", COLUMN_NUMBER},
	    {"From", COLUMN_NAME},
	};
	const struct record_schedule *schedules[METRICS_MAX_SCHEDULES];
	size_t count = record_schedules(r, schedules);
	struct sheet sheet = SHEET(headings);

	for (size_t i = 0; i < count; i++) {
		const struct metrics_schedule *s = &schedules[i]->last;

		add_folder(&sheet, s->folder);
		add_id(&sheet, s->rank);
		add_id(&sheet, s->epoch);
		add_share(&sheet, s->epoch_position, s->epoch_length);
		add_text(&sheet, schedules[i]->ended ? "ended" : units_count(s->lead).text);
		add_share(&sheet, s->predicted, s->predicted + s->strayed);
		add_text(&sheet, s->origin[0] ? s->origin : s->publisher);
	}
	return sheet;
}

struct sheet sheet_of_ranks(const struct record *r)
{
	static const struct sheet_heading headings[] = {
	    {"Training loop", COLUMN_NAME}, {"Batches", COLUMN_NUMBER},       {"Waiting", COLUMN_LOSS},
	    {"Wait/batch", COLUMN_NUMBER},  {"Compute/batch", COLUMN_NUMBER},
	};
	const struct record_rank *ranks[RECORD_RANKS];
	size_t count = record_ranks(r, ranks);
	struct sheet sheet = SHEET(headings);

	for (size_t i = 0; i < count; i++) {
		struct sheet_cell *name = add_text(&sheet, "");

		snprintf(name->text, sizeof(name->text), "rank %u", ranks[i]->rank);
		add_count(&sheet, ranks[i]->batches);
		add_share(&sheet, ranks[i]->waited, ranks[i]->waited + ranks[i]->computed);
		add_time(&sheet, ranks[i]->waited / ranks[i]->batches);
		add_time(&sheet, ranks[i]->computed / ranks[i]->batches);
	}
	return sheet;
}

struct sheet sheet_of_epochs(const struct record *r, size_t most)
{
	static const struct sheet_heading headings[] = {
	    {"Folder", COLUMN_NAME},    {"Epoch", COLUMN_NUMBER},     {"Time", COLUMN_NUMBER},
	    {"Samples", COLUMN_NUMBER}, {"Samples/s", COLUMN_NUMBER}, {"Hits", COLUMN_GAIN},
	    {"Blocked", COLUMN_LOSS},   {"Fetched", COLUMN_NUMBER},
	};
	uint64_t first = max_u64(record_first_epoch(r), tally_less(r->counts.epoch_count, most));
	struct sheet sheet = SHEET(headings);

	for (uint64_t row = first; row < r->counts.epoch_count; row++) {
		const struct record_epoch *epoch = &r->counts.epochs[row % RECORD_EPOCHS];
		uint64_t time = tally_less(epoch->end, epoch->work.start), opens = record_opens(&epoch->work);

		add_folder(&sheet, epoch->folder);
		add_id(&sheet, epoch->number);
		add_time(&sheet, time);
		add_count(&sheet, opens);
		add_count(&sheet, opens > 1 ? tally_rate(opens, time) : 0);
		add_share(&sheet, epoch->work.outcomes[OPEN_HIT], opens);
		add_share(&sheet, epoch->work.waited, epoch->work.waited + epoch->work.elsewhere);
		add_size(&sheet, epoch->bytes_fetched);
	}
	return sheet;
}

struct sheet sheet_of_stages(const struct record *r)
{
	static const struct sheet_heading headings[] = {
	    {"Stage", COLUMN_NAME}, {"Count", COLUMN_NUMBER}, {"Median", COLUMN_NUMBER},
	    {"90%", COLUMN_NUMBER}, {"99%", COLUMN_NUMBER},   {"Longest", COLUMN_NUMBER},
	};
	struct sheet sheet = SHEET(headings);

	for (int stage = 0; stage < STAGE_COUNT; stage++) {
		const struct histogram *h = &r->counts.stages[stage];

		if (histogram_count(h) == 0)
			continue;
		add_text(&sheet, figure_stage_names[stage]);
		add_count(&sheet, histogram_count(h));
		add_time(&sheet, histogram_percentile(h, 0.5));
		add_time(&sheet, histogram_percentile(h, 0.9));
		add_time(&sheet, histogram_percentile(h, 0.99));
		add_time(&sheet, h->longest);
	}
	return sheet;
}

struct sheet sheet_of_queues(const struct record *r)
{
	static const struct sheet_heading headings[] = {
	    {"Queue", COLUMN_NAME},           {"Depth", COLUMN_NUMBER},      {"Deepest", COLUMN_NUMBER},
	    {"Puts", COLUMN_NUMBER},          {"Gets", COLUMN_NUMBER},       {"Found empty", COLUMN_NUMBER},
	    {"Getter waited", COLUMN_NUMBER}, {"Found full", COLUMN_NUMBER}, {"Putter waited", COLUMN_NUMBER},
	};
	struct sheet sheet = SHEET(headings);

	for (int queue = 0; queue < QUEUE_COUNT; queue++) {
		const struct record_queue *q = &r->counts.queues[queue];

		add_text(&sheet, figure_queue_names[queue]);
		add_count(&sheet, q->depth);
		add_count(&sheet, q->deepest);
		add_count(&sheet, q->puts);
		add_count(&sheet, q->gets);
		add_count(&sheet, q->times_empty);
		add_time(&sheet, q->empty_time);
		add_count(&sheet, q->times_full);
		add_time(&sheet, q->full_time);
	}
	return sheet;
}

static void add_reader(struct sheet *sheet, const struct record_reader *now, const struct record_reader *then)
{
	uint64_t blocked = tally_less(now->blocked, then->blocked);
	uint64_t time = blocked + tally_less(now->elsewhere, then->elsewhere);

	add_text(sheet, now->name[0] ? now->name : "(unknown)");
	add_id(sheet, now->pid);
	add_count(sheet, tally_rate(tally_less(now->samples, then->samples), time));
	add_share(sheet, blocked, time);
	if (now->watched > then->watched)
		add_share(sheet, tally_less(now->busy, then->busy), now->watched - then->watched);
	else /* the CPU is sampled less often than top can update */
		add_share(sheet, now->busy, now->watched);
	add_count(sheet, now->samples);
	add_size(sheet, now->bytes);
}

static int by_pid(const void *left, const void *right)
{
	const struct record_reader *const *a = left, *const *b = right;

	return ((*a)->pid > (*b)->pid) - ((*a)->pid < (*b)->pid);
}

struct sheet sheet_of_readers(const struct record *r, const struct record *earlier, uint64_t within,
                              size_t most)
{
	static const struct sheet_heading headings[] = {
	    {"Worker", COLUMN_NAME},  {"PID", COLUMN_NUMBER}, {"Samples/s", COLUMN_NUMBER},
	    {"Blocked", COLUMN_LOSS}, {"Busy", COLUMN_GAIN},  {"Samples", COLUMN_NUMBER},
	    {"Read", COLUMN_NUMBER},
	};
	static const struct record_reader unborn;
	const struct record_reader *readers[RECORD_READERS];
	size_t count = min_u64(record_readers(r, within, readers), most);
	struct sheet sheet = SHEET(headings);

	qsort(readers, count, sizeof(void *), by_pid);
	for (size_t i = 0; i < count; i++) {
		const struct record_reader *then =
		    earlier ? &earlier->counts.readers[readers[i] - r->counts.readers] : &unborn;

		add_reader(&sheet, readers[i], then->pid == readers[i]->pid ? then : &unborn);
	}
	return sheet;
}

void sheet_add_link(struct buffer *out, const struct record *r, const struct tally *tally)
{
	const struct source_stats *source = &r->values.source;
	const struct tally *total = &r->counts.total;
	size_t start = out->size;

	if (r->values.offline || source->down)
		buffer_add_text(out, r->values.offline ? "offline, " : "down, ");
	if (source->round_trip)
		buffer_printf(out, "%s round trip, ", units_duration(source->round_trip).text);
	if (tally->bytes_fetched && tally->fetching)
		buffer_printf(out, "%s/s when in use, ", units_size(tally_bandwidth(tally)).text);
	if (source->connections)
		buffer_printf(out, "%s connection%s, ", units_count(source->connections).text,
		              source->connections == 1 ? "" : "s");
	if (total->reconnects || total->retries)
		buffer_printf(out, "reconnects %s, retries %s, ", units_count(total->reconnects).text,
		              units_count(total->retries).text);
	if (out->size == start)
		buffer_add_text(out, "idle");
	else
		buffer_cut(out, out->size - strlen(", "));
}
