#include "engine/prefetch/sequential.h"

#include "engine/loader/loader.h"

/* The kernel's own read-ahead sends neighbours slightly out of order. */
#define DISORDER (512 * KIB)
#define GROWTH 4
/* Where runs differ in length, only those this long read ahead, and by an eighth. */
#define LONG_RUN (4 * MIB)
/* The kernel fills the gaps between the pages that it has, so any run may be resumed once or twice. */
#define INTERLEAVED 3
#define ENDLESS UINT64_MAX

#define each_run(at, s) for (const struct run *at = (s)->runs; at < (s)->runs + ARRAY_SIZE((s)->runs); at++)

struct lengths {
	uint64_t shortest, longest; /* 0 if no run has ended */
};

/* Of the runs that began at the start of a file, or of the others. */
static struct lengths ended_lengths(const struct sequential *s, bool from_start)
{
	struct lengths lengths = {0};

	each_run (run, s) {
		bool to_end = run->end == run->size;
		uint64_t length = to_end ? ENDLESS : run->end - run->start;

		if (!run->ended || (run->start == 0) != from_start || (to_end && !from_start))
			continue;
		lengths.shortest = lengths.longest ? min_u64(lengths.shortest, length) : length;
		lengths.longest = max_u64(lengths.longest, length);
	}
	return lengths;
}

static uint64_t window_for(const struct sequential *s, const struct run *run)
{
	struct lengths usual = ended_lengths(s, run->start == 0);
	uint64_t length = run->end - run->start;

	if (usual.longest == ENDLESS || run->resumed >= INTERLEAVED)
		return GROWTH * length;
	if (length < usual.shortest)
		return min_u64(GROWTH * length, usual.shortest - length);
	return GROWTH * minus_u64(length, 2 * usual.longest) + (length >= LONG_RUN ? length / 8 : 0);
}

/* From the files that their readers have left: all, if a good share of one was read in whatever order. */
static uint64_t learn_head(const struct sequential *s)
{
	uint64_t head = 0;

	each_run (first, s) {
		uint64_t bytes = 0;
		bool left = first->ended && first->start == 0;

		for (const struct run *run = s->runs; left && run < s->runs + ARRAY_SIZE(s->runs); run++) {
			bytes += run->node == first->node ? run->end - run->start : 0;
			left &= run->node != first->node || run->ended;
		}
		if (left)
			head = max_u64(head, bytes >= first->size / 4 ? SEQUENTIAL_MAX_HEAD : first->end);
	}
	return min_u64(divide_up(head, CACHE_BLOCK) * CACHE_BLOCK, SEQUENTIAL_MAX_HEAD);
}

/* A run that has ended goes on only exactly where it stopped, since chance brings random reads near it. */
static struct run *find_run(struct sequential *s, struct extent read)
{
	struct run *resumed = NULL;

	for (struct run *run = s->runs; run < s->runs + ARRAY_SIZE(s->runs); run++) {
		if (run->node != read.node)
			continue;
		if (run->ended)
			resumed = read.offset == run->end ? run : resumed;
		else if (read.offset + DISORDER >= run->end && read.offset >= run->start &&
		         read.offset <= run->end + min_u64(run->ahead - run->end, DISORDER))
			return run;
	}
	return resumed;
}

static void begin_run(struct sequential *s, struct extent read, uint64_t file_size, uint32_t reader)
{
	struct run *oldest = s->runs;
	uint64_t end = read.offset + read.length;

	for (struct run *run = s->runs; run < s->runs + ARRAY_SIZE(s->runs); run++) {
		run->ended |= run->node && run->reader == reader &&
		              (run->resumed < INTERLEAVED || run->end == run->size);
		if (run->used_at < oldest->used_at)
			oldest = run;
	}
	*oldest = (struct run){read.node, reader, file_size, read.offset, end, end, ++s->clock, false, 0};
	s->head = learn_head(s);
}

struct extent sequential_note_read(struct sequential *s, struct extent read, uint64_t file_size,
                                   uint32_t reader, uint64_t max_window, bool *began)
{
	struct run *run = find_run(s, read);
	uint64_t read_end = read.offset + read.length;

	*began = !run;
	if (!run)
		begin_run(s, read, file_size, reader);
	if (!run || read_end <= run->end)
		return (struct extent){read.node, 0, 0};
	run->resumed += run->ended;
	run->ended = false;
	run->used_at = ++s->clock;
	run->end = read_end;

	/* In whole segments once the window allows, since fewer and larger requests cost less. */
	uint64_t window = min_u64(window_for(s, run), max_window), from = max_u64(run->ahead, run->end);
	uint64_t step = window >= 2 * LOADER_SEGMENT ? LOADER_SEGMENT : CACHE_BLOCK;
	run->ahead =
	    max_u64(from, run->end + window >= file_size ? file_size : (run->end + window) / step * step);
	return (struct extent){read.node, from, run->ahead - from};
}

uint64_t sequential_head(const struct sequential *s)
{
	return s->head ? s->head : SEQUENTIAL_MAX_HEAD;
}
