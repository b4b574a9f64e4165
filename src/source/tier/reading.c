#include "source/tier/reading.h"

#include "base/clock.h"
#include "base/mem.h"

struct part {
	struct list link;
	struct reading *reading;
	struct segment_span range;
	struct catalog_match match; /* unless it is `found`, `read` is at the source */
	struct source_read read;
};

static struct segment_span after(struct segment_span range, uint64_t length)
{
	return (struct segment_span){range.offset + length, range.length - length};
}

static void *destination(const struct part *part)
{
	const struct source_read *request = part->reading->request;

	return (char *)request->data + (part->range.offset - request->offset);
}

bool reading_is_covered(const struct reading *reading)
{
	struct segment_span rest = {reading->request->offset, reading->request->length};

	while (rest.length) {
		struct catalog_match match =
		    catalog_find(reading->context->view->catalog, reading->key, rest);

		if (!match.found)
			return false;
		rest = after(rest, match.length);
	}
	return true;
}

static void count_wait(const struct reading *reading)
{
	struct tier_stats *stats = reading->context->stats;
	uint64_t now = clock_now();
	uint64_t turn = reading->source_since ? max_u64(reading->source_since, reading->urgent_since) : now;

	stats->waited += turn - reading->urgent_since;
	stats->source_waited += now - turn;
}

void reading_end(struct reading *reading, int status, const char *why)
{
	if (reading->urgent_since)
		count_wait(reading);
	reading->request->from_tier |= !reading->source_since;
	list_remove(&reading->link);
	reading->request->done(reading->request, status, why);
	free(reading->why);
	free(reading);
}

static void end_part(struct part *part)
{
	struct reading *reading = part->reading;

	list_remove(&part->link);
	free(part);
	if (list_empty(&reading->parts))
		reading_end(reading, reading->status, reading->why);
}

static void source_answered(struct source_read *read, int status, const char *why)
{
	struct part *part = container_of(read, struct part, read);
	struct reading *reading = part->reading;

	publisher_add(reading->context->publisher, reading->key, part->range,
	              status == 0 ? read->data : NULL);
	if (status == 0 && read->background)
		fill_share_renew(reading->context->fill);
	if (status < 0 && reading->status == 0) {
		reading->status = status;
		reading->why = mem_string(why ? why : "");
	}
	end_part(part);
}

static void start_parts(struct reading *reading, struct segment_span range, bool use_tier);

static void tier_answered(void *context, int status, struct buffer *data)
{
	struct part *part = context;
	struct reading *reading = part->reading;
	struct tier_stats *stats = reading->context->stats;

	if (status == 0)
		status =
		    segment_extract(&part->match.piece, reading->key, part->range, data, destination(part));
	if (status == 0) {
		stats->reads++;
		stats->bytes += part->range.length;
	} else {
		view_note_failure(reading->context->view, part->match.segment, status);
		start_parts(reading, part->range, false);
	}
	end_part(part);
}

static void read_tier(struct part *part)
{
	struct view *view = part->reading->context->view;
	struct segment_span stored = segment_locate(&part->match.piece, part->range);

	storage_read(view->storage, view_use(view, part->match.segment), stored.offset, stored.length,
	             part->reading->urgent_since, tier_answered, part);
}

static void read_source(struct part *part)
{
	struct reading *reading = part->reading;
	uint64_t now = clock_now();

	part->read = *reading->request;
	part->read.offset = part->range.offset;
	part->read.length = part->range.length;
	part->read.data = destination(part);
	part->read.urgent = reading->urgent_since;
	part->read.done = source_answered;
	/* Time spent here is not the source's fault. */
	part->read.deadline += min_u64(now - reading->asked_at, UINT64_MAX - part->read.deadline);
	if (!reading->source_since)
		reading->source_since = now;
	publisher_expect(reading->context->publisher);
	source_read(reading->context->source, &part->read);
}

/* The start of `range` that one request can bring. */
static struct catalog_match next_stretch(const struct reading *reading, struct segment_span range)
{
	const struct catalog *catalog = reading->context->view->catalog;
	struct catalog_match match = catalog_find(catalog, reading->key, range);

	while (!match.found && match.length < range.length) {
		struct catalog_match next = catalog_find(catalog, reading->key, after(range, match.length));

		if (next.found)
			break;
		match.length += next.length;
	}
	return match;
}

static void start_parts(struct reading *reading, struct segment_span range, bool use_tier)
{
	while (range.length) {
		struct part *part = mem_new(struct part);

		part->reading = reading;
		part->match =
		    use_tier ? next_stretch(reading, range) : (struct catalog_match){.length = range.length};
		part->range = (struct segment_span){range.offset, part->match.length};
		list_append(&reading->parts, &part->link);
		range = after(range, part->range.length);
		(part->match.found ? read_tier : read_source)(part);
	}
}

void reading_start(struct reading *reading)
{
	start_parts(reading, (struct segment_span){reading->request->offset, reading->request->length},
	            !storage_is_down(reading->context->view->storage));
}

void reading_promote(struct reading *reading)
{
	if (!reading->urgent_since)
		reading->urgent_since = clock_now();
	list_for_each (link, &reading->parts) {
		struct part *part = container_of(link, struct part, link);

		if (!part->match.found)
			source_promote(reading->context->source, &part->read);
	}
}

struct reading *reading_new(struct reading_context *context, struct source_read *request)
{
	struct reading *reading = mem_new(struct reading);

	reading->context = context;
	reading->request = request;
	reading->key = segment_key(context->dataset, request->path, request->size, request->version);
	reading->asked_at = clock_now();
	reading->urgent_since = request->urgent ? reading->asked_at : 0;
	list_init(&reading->link);
	list_init(&reading->parts);
	request->from_tier = false;
	return reading;
}
