#include "engine/prefetch/footprint.h"

/* The kernel reads this much around a page, and doesn't ask for what it has. */
#define SLACK (128 * KIB)
#define MAX_TAIL (8 * MIB)
/* Chance joins shorter reads. */
#define MIN_JOINED (4 * MIB)
#define MARGIN_DIVISOR 16

static bool reaches_tail(const struct footprint *f, struct span span)
{
	return span.end + SLACK + f->tail >= f->size;
}

bool footprint_add(struct footprint *f, struct span run)
{
	bool is_tail = reaches_tail(f, run) && f->size - run.start <= min_u64(f->size / 16, MAX_TAIL);

	if (is_tail)
		f->tail = max_u64(f->tail, f->size - run.start);
	else
		spans_add(&f->parts, run, SLACK);
	return !is_tail;
}

bool footprint_is_dense(const struct footprint *f)
{
	uint64_t joined = 0, joined_bytes = 0, large = 0;

	for (const struct span *part = f->parts.at; part < f->parts.at + f->parts.count; part++) {
		large += span_length(*part) >= MIN_JOINED / 8;
		if (part->joined && span_length(*part) >= MIN_JOINED) {
			joined++;
			joined_bytes += span_length(*part);
		}
	}
	return 3 * joined > large || 2 * joined_bytes > spans_bytes(&f->parts);
}

static bool have_landmarks(const struct footprint *a, const struct footprint *b)
{
	return a->landmarks.count && b->landmarks.count;
}

static uint64_t translate(const struct footprint *f, const struct footprint *other, uint64_t place)
{
	return min_u64(landmarks_translate(&f->landmarks, &other->landmarks, place, 0), other->size);
}

static uint64_t footer(const struct footprint *f)
{
	return f->landmarks.starts[f->landmarks.count - 1];
}

uint64_t footprint_tail(const struct footprint *f, const struct footprint *other)
{
	if (!f->tail || !have_landmarks(f, other))
		return minus_u64(other->size, f->tail);
	return min_u64(minus_u64(footer(other) + f->size - f->tail, footer(f) + LANDMARKS_PAGES),
	               other->size);
}

struct span footprint_part(const struct footprint *f, unsigned part, const struct footprint *other)
{
	struct span span = f->parts.at[part];
	uint64_t size = other->size;
	double scale = (double)size / (double)f->size;

	/* Only a reader of everything goes on to the end of a file that has more chunks. */
	if (have_landmarks(f, other))
		return (struct span){.start = translate(f, other, span.start),
		                     .end = span.start < SLACK && span.end + SLACK >= footer(f)
		                                ? size
		                                : translate(f, other, span.end)};
	if (reaches_tail(f, span))
		return (struct span){.start = span.start ? minus_u64(size, f->size - span.start) : 0,
		                     .end = size};
	/* Files of nearly one size hold as many records, and others hold more or fewer of the same size. */
	if (span.start && scale > 0.9 && scale < 1.1)
		span = (struct span){.start = (uint64_t)((double)span.start * scale),
		                     .end = (uint64_t)((double)span.end * scale)};
	return (struct span){.start = span.start, .end = min_u64(span.end, size)};
}

/* The part of `f` that is mostly the same as `span`, or an empty one. */
static struct span counterpart(const struct footprint *f, struct span span, const struct footprint *in)
{
	for (unsigned i = 0; i < f->parts.count; i++) {
		struct span other = footprint_part(f, i, in);
		uint64_t both = minus_u64(min_u64(span.end, other.end), max_u64(span.start, other.start));

		if (both > min_u64(span_length(span), span_length(other)) / 2)
			return other;
	}
	return (struct span){0};
}

void footprint_expect(struct footprint *expected, const struct footprint *latest,
                      const struct footprint *earlier)
{
	uint64_t size = expected->size = latest->size;

	expected->landmarks = latest->landmarks;
	expected->tail = max_u64(latest->tail, earlier ? size - footprint_tail(earlier, latest) : 0);
	expected->parts.count = 0;
	for (unsigned i = 0; i < latest->parts.count; i++) {
		struct span span = footprint_part(latest, i, latest);
		struct span other = earlier ? counterpart(earlier, span, latest) : span;
		bool exact = earlier && other.start == span.start && other.end == span.end;
		uint64_t margin = latest->landmarks.count ? LANDMARKS_PAGES
		                  : exact                 ? 0
		                                          : span_length(span) / MARGIN_DIVISOR;

		if (span_length(other))
			spans_add(&expected->parts,
			          (struct span){.start = minus_u64(min_u64(span.start, other.start), margin),
			                        .end = min_u64(max_u64(span.end, other.end) + margin, size)},
			          0);
	}
}
