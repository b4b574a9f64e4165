#include "source/tier/publisher.h"

#include <errno.h>

#include "base/clock.h"
#include "base/mem.h"

#define MAX_SEALED_BYTES (256 * MIB)

/* A segment with this many pieces goes out at this age, or after a pause. */
#define MANY_PIECES 384
#define MAX_AGE SECOND
/* Each smaller one is paid for by this many pieces or bytes, which keeps the average above 200 small samples.
 */
#define SMALL_COST (1024 * PIECE_CREDIT)
#define PIECE_CREDIT (128 * KIB)
#define MAX_CREDIT (4 * SMALL_COST)

#define SHORT_PAUSE (500 * MILLISECOND)
#define PAUSE (3 * SECOND)
#define LONG_PAUSE (60 * SECOND)

struct sealed {
	struct list link;
	struct tier_object object;
	struct buffer data, pieces;
};

static void discard(struct publisher *p, struct sealed *segment)
{
	list_remove(&segment->link);
	p->sealed_bytes -= segment->object.size;
	buffer_free(&segment->data);
	buffer_free(&segment->pieces);
	free(segment);
}

static void send_next(struct publisher *p);

static void sent(void *context, int status, struct buffer *data UNUSED)
{
	struct publisher *p = context;
	struct sealed *segment = list_first(&p->sealed, struct sealed, link);
	struct tier_stats *stats = p->view->storage->stats;

	if (status == 0) {
		view_add(p->view, &segment->object, &segment->pieces);
		space_report(&p->space);
		p->sending_took = clock_now() - p->sending_since;
		stats->bytes_published += segment->object.size;
	}
	p->sending = false;
	discard(p, segment);
	send_next(p);
	if (p->open.pieces)
		loop_timer_start(p->view->storage->loop, &p->timer, 0);
}

static void send_next(struct publisher *p)
{
	struct storage *storage = p->view->storage;

	if (p->sending)
		return;
	list_for_each (link, &p->sealed) {
		struct sealed *segment = container_of(link, struct sealed, link);
		int status =
		    storage_is_writable(storage) ? space_reserve(&p->space, segment->object.size) : -EROFS;

		if (status == -EINPROGRESS)
			return;
		if (status < 0) {
			discard(p, segment);
			continue;
		}
		p->sending = true;
		p->sending_since = clock_now();
		storage_put(storage, layout_path(p->view->dataset, &segment->object), &segment->data, sent,
		            p);
		return;
	}
}

static void seal(struct publisher *p)
{
	loop_timer_stop(p->view->storage->loop, &p->timer);
	if (!p->open.pieces)
		return;
	struct sealed *segment = mem_new(struct sealed);
	uint64_t table = segment_finish(&p->open, &segment->data), size = segment->data.size;

	p->last_time = max_u64(layout_now(), p->last_time + 1);
	segment->object = (struct tier_object){TIER_SEGMENT, p->last_time, p->view->node, size, table};
	segment_parse_table(segment->data.data + size - table, table, size, &segment->pieces);
	list_append(&p->sealed, &segment->link);
	p->sealed_bytes += size;
	p->awaited &= p->fetching > 0;
	send_next(p);
}

/* The last credit is kept longer, for the end of an epoch. */
static uint64_t pause_needed(const struct publisher *p)
{
	if (p->open.pieces >= MANY_PIECES)
		return p->awaited ? 0 : SHORT_PAUSE;
	if (p->credit < SMALL_COST)
		return LONG_PAUSE;
	return p->awaited ? 0 : p->credit >= 2 * SMALL_COST ? SHORT_PAUSE : PAUSE;
}

static void tick(struct loop_timer *timer)
{
	struct publisher *p = container_of(timer, struct publisher, timer);
	uint64_t now = clock_now(), due = p->fetching ? UINT64_MAX : p->added_at + pause_needed(p);

	if (p->open.pieces >= MANY_PIECES)
		due = min_u64(due, p->opened_at + MAX_AGE);
	/* It couldn't go out yet, so it may as well grow. */
	if (p->sending)
		due = UINT64_MAX;
	if (now < due) {
		loop_timer_start(p->view->storage->loop, timer, min_u64(due - now, SHORT_PAUSE));
		return;
	}
	if (p->open.pieces < MANY_PIECES)
		p->credit -= min_u64(p->credit, SMALL_COST);
	seal(p);
}

bool publisher_is_working(const struct publisher *p)
{
	return !p->stopped && storage_is_writable(p->view->storage) && !space_is_full(&p->space);
}

static void add(struct publisher *p, struct segment_key key, struct segment_span range, const void *data)
{
	while (range.length && publisher_is_working(p)) {
		struct storage *storage = p->view->storage;

		if (p->sealed_bytes >= MAX_SEALED_BYTES) {
			storage_warn(storage,
			             "is written more slowly than the source is read, so some is left out");
			return;
		}
		p->added_at = clock_now();
		if (!p->open.pieces) {
			p->opened_at = p->added_at;
			loop_timer_start(storage->loop, &p->timer, SHORT_PAUSE);
		}
		uint64_t length = segment_add(&p->open, key, range, data);

		p->credit = min_u64(p->credit + max_u64(length, PIECE_CREDIT), MAX_CREDIT);
		data = (const char *)data + length;
		range = (struct segment_span){range.offset + length, range.length - length};
		if (p->open.pieces == SEGMENT_MAX_PIECES ||
		    p->open.data.size >= min_u64(storage->segment_size, storage->stats->limit / 16))
			seal(p);
	}
}

static void publish_if_awaited(struct publisher *p)
{
	if (p->awaited && p->open.pieces && !p->fetching)
		loop_timer_start(p->view->storage->loop, &p->timer, 0);
}

void publisher_expect(struct publisher *p)
{
	p->fetching++;
}

void publisher_add(struct publisher *p, struct segment_key key, struct segment_span range, const void *data)
{
	p->fetching--;
	if (data)
		add(p, key, range, data);
	publish_if_awaited(p);
}

void publisher_end_epoch(struct publisher *p)
{
	if (p->awaited || (!p->open.pieces && !p->fetching))
		return;
	p->awaited = true;
	publish_if_awaited(p);
}

void publisher_stop(struct publisher *p)
{
	p->stopped = true;
	seal(p);
}

static void counted(struct space *space)
{
	send_next(container_of(space, struct publisher, space));
}

void publisher_init(struct publisher *p, struct view *view, uint64_t limit)
{
	*p = (struct publisher){.view = view,
	                        .space = {.view = view, .given_limit = limit, .counted = counted},
	                        .credit = 2 * SMALL_COST,
	                        .timer.fire = tick};
	list_init(&p->sealed);
	space_init(&p->space);
}

void publisher_free(struct publisher *p)
{
	list_for_each (link, &p->sealed)
		discard(p, container_of(link, struct sealed, link));
	buffer_free(&p->open.data);
	buffer_free(&p->open.entries);
	space_free(&p->space);
}
