#include "archive/parquet/integers.h"

#include "archive/varint.h"

#define MAX_RUN (UINT64_C(1) << 32)

static uint64_t take_bits(struct parquet_bits *b, unsigned width)
{
	uint64_t value = 0;

	for (unsigned done = 0; done < width;) {
		if (b->count == 0) {
			b->held = cursor_u8(&b->bytes);
			b->count = 8;
		}

		unsigned part = (unsigned)min_u64(b->count, width - done);
		value |= (uint64_t)(b->held & ((1U << part) - 1)) << done;
		b->held >>= part;
		b->count -= part;
		done += part;
	}
	return value;
}

/* Some writers don't pad their last group, so missing bytes count as damage only once they are read. */
static struct parquet_bits slice_bits(struct cursor *data, uint64_t count, unsigned width)
{
	return (struct parquet_bits){.bytes = cursor_slice(data, min_u64(count * width / 8, data->left))};
}

static void begin_run(struct parquet_runs *r)
{
	uint64_t head = varint_read(&r->data);

	if (head < 2 || head > MAX_RUN || r->width > 32) {
		cursor_fail(&r->data);
		return;
	}
	r->packed = head & 1;
	r->left = r->packed ? (head >> 1) * 8 : head >> 1;
	if (r->packed)
		r->bits = slice_bits(&r->data, r->left, r->width);
	else
		r->value = cursor_le(&r->data, (r->width + 7) / 8);
}

uint64_t parquet_runs_next(struct parquet_runs *r)
{
	if (r->left == 0)
		begin_run(r);
	if (r->data.failed)
		return 0;
	r->left--;
	if (r->packed)
		r->value = take_bits(&r->bits, r->width);
	if (r->bits.bytes.failed)
		cursor_fail(&r->data);
	return r->value;
}

void parquet_deltas_open(struct parquet_deltas *d, struct cursor data)
{
	uint64_t block_size = varint_read(&data);
	uint64_t groups = varint_read(&data);

	*d = (struct parquet_deltas){.per_block = groups, .per_group = groups ? block_size / groups : 0};
	d->left = varint_read(&data);
	d->value = (uint64_t)varint_read_signed(&data);
	d->data = data;
	if (d->per_group == 0 || d->per_group % 8 || block_size > MAX_RUN)
		cursor_fail(&d->data);
}

static void begin_group(struct parquet_deltas *d)
{
	if (d->widths.left == 0) {
		d->least = (uint64_t)varint_read_signed(&d->data);
		d->widths = cursor_slice(&d->data, d->per_block);
	}
	d->width = cursor_u8(&d->widths);
	d->bits = slice_bits(&d->data, d->per_group, d->width);
	d->group_left = d->per_group;
}

uint64_t parquet_deltas_next(struct parquet_deltas *d)
{
	if (d->left > 0 && d->started && d->group_left == 0)
		begin_group(d);
	if (d->left == 0 || d->width > 64)
		cursor_fail(&d->data);
	if (d->data.failed)
		return 0;
	if (d->started) {
		d->value += d->least + take_bits(&d->bits, d->width);
		d->group_left--;
	}
	if (d->bits.bytes.failed)
		cursor_fail(&d->data);
	d->started = true;
	d->left--;
	return d->value;
}

struct cursor parquet_deltas_end(struct parquet_deltas d, uint64_t max)
{
	if (d.left > max)
		cursor_fail(&d.data);
	while (d.left > 0 && !d.data.failed)
		parquet_deltas_next(&d);
	return d.data;
}
