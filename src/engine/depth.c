#include "engine/depth.h"

#include "base/clock.h"

/* While the limits are what holds the rate down, each period multiplies them by this. */
#define HEADROOM 3
#define MIN_READS 64
#define MAX_READS 2048
#define MIN_BYTES (8 * MIB)
#define MAX_BYTES (96 * MIB)

void depth_init(struct depth *d)
{
	*d = (struct depth){.reads = 2 * (uint64_t)MIN_READS, .bytes = 2 * MIN_BYTES};
}

void depth_note_limited(struct depth *d)
{
	d->period_limited = true;
}

static uint64_t adjust(uint64_t limit, uint64_t delivered, double delays_per_period, uint64_t low,
                       uint64_t high)
{
	return clamp_u64(
	    max_u64((uint64_t)(HEADROOM * (double)delivered / delays_per_period), limit - limit / 8), low,
	    high);
}

void depth_note_read(struct depth *d, uint64_t bytes, uint64_t start, uint64_t end, bool alone)
{
	uint64_t took = max_u64(end - start, 1);

	/* A link can get slower too, but only a read that met no queue shows that. */
	if (!d->delay || took < d->delay)
		d->delay = took;
	else if (alone && bytes <= 256 * KIB)
		d->delay += min_u64(took - d->delay, d->delay) / 8;
	d->period_reads++;
	d->period_bytes += bytes;
	if (end - d->period_start < max_u64(50 * MILLISECOND, 2 * d->delay))
		return;
	if (d->period_limited && d->period_start) {
		double delays = (double)(end - d->period_start) / (double)d->delay;

		d->reads = adjust(d->reads, d->period_reads, delays, MIN_READS, MAX_READS);
		d->bytes = adjust(d->bytes, d->period_bytes, delays, MIN_BYTES, MAX_BYTES);
	}
	d->period_start = end;
	d->period_reads = d->period_bytes = 0;
	d->period_limited = false;
}
