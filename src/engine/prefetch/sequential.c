#include "engine/prefetch/sequential.h"

#include <stdlib.h>

#include "engine/loader/loader.h"
#include "engine/prefetch/spans.h"

/* The kernel's own read-ahead sends neighbours slightly out of order. */
#define DISORDER (512 * KIB)
#define GROWTH 4
/* Runs this long read ahead by an eighth, whatever the others did. */
#define LONG_RUN (4 * MIB)
/* The kernel fills the gaps between the pages that it has, so any run may be resumed once or twice. */
#define INTERLEAVED 3
#define ENDLESS UINT64_MAX
/* Steps are even if they differ by this share at most. A foretold run is widened by no more, on each side. */
#define UNEVEN_DIVISOR 8
#define MAX_FORETOLD 32

#define each_run(at, s) for (struct run *at = (s)->runs; at < (s)->runs + ARRAY_SIZE((s)->runs); at++)

static uint64_t length_of(const struct run *run)
{
	return run->end - run->start;
}

static uint64_t difference(uint64_t a, uint64_t b)
{
	return a > b ? a - b : b - a;
}

static int compare_lengths(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

struct lengths {
	uint64_t longest; /* 0 if no run has ended */
	uint64_t usual; /* what three in four reached, of those that came as far as this run; 0 if none did */
};

/* Runs from the start of a file, which may be after its header only, are compared among themselves. */
static struct lengths ended_lengths(struct sequential *s, const struct run *run)
{
	uint64_t longest = 0, longer[ARRAY_SIZE(s->runs)];
	size_t count = 0;

	each_run (other, s) {
		bool to_end = other->end == other->size;
		bool alike = !other->start == !run->start || (run->start && other->node == run->node);

		if (!other->ended || !alike || (to_end && (other->start || run->start)))
			continue;
		if (to_end || length_of(other) >= length_of(run))
			longer[count++] = to_end ? ENDLESS : length_of(other);
		longest = max_u64(longest, length_of(other));
	}
	qsort(longer, count, sizeof(*longer), compare_lengths);
	return (struct lengths){longest, count ? longer[count / 4] : 0};
}

static uint64_t window_for(struct sequential *s, const struct run *run, bool is_new)
{
	uint64_t length = length_of(run);

	if (run->resumed >= INTERLEAVED)
		return GROWTH * length;
	struct lengths others = ended_lengths(s, run);
	/* Where runs have been long, one needn't prove itself. But anyone may peek at a header. */
	if (run->start && others.usual >= LONG_RUN && others.usual > length)
		return others.usual - length;
	if (is_new)
		return 0;
	uint64_t window =
	    others.usual ? min_u64(GROWTH * length, others.usual - length)
	                 : max_u64(length - others.longest, GROWTH * minus_u64(length, 2 * others.longest));
	return max_u64(window, length >= LONG_RUN && !run->next.count ? length / 8 : 0);
}

/* A run that has ended goes on only exactly where it stopped, since chance brings random reads near it. */
static struct run *find_run(struct sequential *s, struct extent read)
{
	uint64_t disorder = max_u64(DISORDER, 2 * min_u64(read.length, LOADER_SEGMENT));
	struct run *resumed = NULL;

	each_run (run, s) {
		if (run->node != read.node)
			continue;
		if (run->ended)
			resumed = read.offset == run->end ? run : resumed;
		else if (read.offset + disorder >= run->end && read.offset >= run->start &&
		         read.offset <= run->end + min_u64(run->window, disorder))
			return run;
	}
	return resumed;
}

/* The run that was begun in the same file just before. */
static struct run *run_before(struct sequential *s, const struct run *run, bool same_reader)
{
	struct run *before = NULL;

	each_run (other, s)
		if (other->node == run->node && other->began_at < run->began_at &&
		    (!same_reader || other->reader == run->reader) &&
		    (!before || other->began_at > before->began_at))
			before = other;
	return before;
}

static bool foretell(struct sequential *s, struct run *run, bool same_reader)
{
	struct run *last = run_before(s, run, same_reader);
	struct run *first = last && last->end < run->start ? run_before(s, last, same_reader) : NULL;

	if (!first || first->end >= last->start)
		return false;
	uint64_t step = (run->start - first->start) / 2, length = (length_of(first) + length_of(last)) / 2;
	uint64_t uneven = difference(run->start - last->start, last->start - first->start);
	uint64_t unequal = difference(length_of(first), length_of(last));

	/* An error of more than a run's length would fetch nothing of use. */
	if (uneven > min_u64(step / UNEVEN_DIVISOR, length) || unequal > length / 2)
		return false;
	first->ended = last->ended = true;
	run->next.step = step;
	run->next.length = length;
	run->next.error = max_u64(uneven + unequal, last->next.error - last->next.error / 4);
	/* Errors add up from one to the next. */
	run->next.count = (unsigned)clamp_u64(
	    min_u64(2 * (uint64_t)last->next.count, length / UNEVEN_DIVISOR / (2 * run->next.error + 1)), 1,
	    MAX_FORETOLD);
	return true;
}

static struct run *begin_run(struct sequential *s, struct extent read, uint64_t file_size, uint32_t reader)
{
	struct run *oldest = s->runs;

	each_run (run, s) {
		run->ended |= run->node && run->reader == reader &&
		              (run->resumed < INTERLEAVED || run->end == run->size);
		if (run->used_at < oldest->used_at)
			oldest = run;
	}
	s->clock++;
	*oldest = (struct run){read.node,
	                       reader,
	                       file_size,
	                       read.offset,
	                       read.offset + read.length,
	                       .began_at = s->clock,
	                       .used_at = s->clock};
	/* A library may read from whichever thread of its pool. */
	s->wants |= foretell(s, oldest, true) || foretell(s, oldest, false);
	return oldest;
}

struct run *sequential_note_read(struct sequential *s, struct extent read, uint64_t file_size,
                                 uint32_t reader, bool at_hand, bool *began)
{
	struct run *run = find_run(s, read);

	*began = !run;
	if (!run) {
		run = begin_run(s, read, file_size, reader);
		run->window = at_hand ? 0 : window_for(s, run, true);
		s->wants |= run->window > 0;
		return run;
	}
	if (read.offset + read.length <= run->end)
		return run;
	run->resumed += run->ended;
	run->ended = false;
	run->used_at = ++s->clock;
	run->end = read.offset + read.length;
	run->asked = at_hand ? run->asked : 0;
	run->window = window_for(s, run, false);
	s->wants = true;
	return run;
}

void sequential_correct(struct sequential *s, struct run *run, uint64_t window, bool is_foretold)
{
	run->window = window;
	run->next.count = is_foretold ? 0 : run->next.count;
	s->wants |= window > 0;
}

bool sequential_awaits(const struct sequential *s, uint32_t node, uint64_t offset)
{
	for (const struct run *run = s->runs; run < s->runs + ARRAY_SIZE(s->runs); run++)
		if (run->node == node && !run->ended && offset >= run->end &&
		    offset < max_u64(run->asked, run->next.asked))
			return true;
	return false;
}

void sequential_end(struct sequential *s, uint32_t node)
{
	each_run (run, s)
		run->ended |= run->node == node;
}

/* In whole segments once the window allows, since fewer and larger requests cost less. */
static struct span rest_of(const struct run *run, uint64_t max_window)
{
	uint64_t window = min_u64(run->window, max_window), end = run->end + window;
	uint64_t step = window >= 2 * LOADER_SEGMENT ? LOADER_SEGMENT : CACHE_BLOCK;

	return (struct span){.start = max_u64(run->asked, run->end),
	                     .end = end >= run->size ? run->size : end / step * step};
}

/* The first that isn't all asked for, and in `*lead` what comes before it. */
static struct span foretold_by(const struct run *run, uint64_t max_window, uint64_t *lead)
{
	for (uint64_t i = 1; i <= run->next.count && (*lead = i * run->next.length) <= max_window; i++) {
		uint64_t margin = min_u64(3 * i * run->next.error / 2, run->next.length / UNEVEN_DIVISOR);
		uint64_t start = run->start + i * run->next.step;
		struct span span = {.start = max_u64(start - margin, run->next.asked),
		                    .end = min_u64(start + run->next.length + margin, run->size)};

		if (span_length(span))
			return span;
	}
	return (struct span){0};
}

bool sequential_next(struct sequential *s, uint64_t max_window, struct extent *piece)
{
	uint64_t least = UINT64_MAX, *asked = NULL;

	if (!s->wants)
		return false;
	each_run (run, s) {
		if (!run->node || run->ended)
			continue;
		struct span span = rest_of(run, max_window);
		uint64_t lead = span.start - run->end;
		bool own = span_length(span);

		span = own ? span : foretold_by(run, max_window, &lead);
		if (span_length(span) && lead < least) {
			least = lead;
			asked = own ? &run->asked : &run->next.asked;
			*piece = (struct extent){
			    run->node, span.start,
			    min_u64(span_length(span), LOADER_SEGMENT - span.start % LOADER_SEGMENT)};
		}
	}
	if (asked)
		*asked = piece->offset + piece->length;
	return s->wants = asked;
}
