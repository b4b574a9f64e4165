#include "engine/prefetch/depth.h"

#include <string.h>

/* While the limits are what holds the rate down, each period multiplies them by this. */
#define HEADROOM 3
#define MIN_READS 64
#define MAX_READS 4096
#define MIN_BYTES (8 * MIB)
#define MAX_BYTES (512 * MIB)
/* On a full link small reads overtake large ones. That looks like jitter, and grows with the queue. */
#define MAX_JITTER (150 * MILLISECOND)

void depth_init(struct depth *d)
{
	*d = (struct depth){.reads = 2 * (uint64_t)MIN_READS, .bytes = 2 * MIN_BYTES};
}

void depth_note_limited(struct depth *d)
{
	d->period.limited = true;
}

/* A queue delays every read, and jitter only some. So the queue's share of the mean is what it has added to
 * the period's quickest. */
static uint64_t unqueued_delay(const struct depth *d)
{
	uint64_t jitter = d->period.timed ? d->period.total / d->period.timed - d->period.shortest : 0;

	return d->shortest + min_u64(jitter, MAX_JITTER);
}

static uint64_t adjust(uint64_t limit, uint64_t delivered, double delays_per_period, uint64_t low,
                       uint64_t high)
{
	return clamp_u64(
	    max_u64((uint64_t)(HEADROOM * (double)delivered / delays_per_period), limit - limit / 8), low,
	    high);
}

void depth_note_transfer(struct depth *d, const struct transfer *transfer)
{
	uint64_t took = max_u64(transfer->end - transfer->start, 1);

	/* A link can get slower too, but only a read that met no queue shows that. */
	if (!d->shortest || took < d->shortest)
		d->shortest = took;
	else if (transfer->alone && transfer->bytes <= 256 * KIB)
		d->shortest += min_u64(took - d->shortest, d->shortest) / 8;
	d->period.reads++;
	d->period.bytes += transfer->bytes;
	if (!transfer->urgent) {
		d->period.shortest = d->period.timed++ ? min_u64(d->period.shortest, took) : took;
		d->period.total += took;
	}
	uint64_t elapsed = transfer->end - d->period.start;
	if (elapsed < max_u64(50 * MILLISECOND, 2 * unqueued_delay(d)))
		return;
	if (d->period.limited && d->period.start) {
		double delays = (double)elapsed / (double)unqueued_delay(d);

		d->reads = adjust(d->reads, d->period.reads, delays, MIN_READS, MAX_READS);
		d->bytes = adjust(d->bytes, d->period.bytes, delays, MIN_BYTES, MAX_BYTES);
	}
	memset(&d->period, 0, sizeof(d->period));
	d->period.start = transfer->end;
}
