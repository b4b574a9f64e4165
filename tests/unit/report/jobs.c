/* What is said of real jobs, each with the mechanism that foresees it and without.
 *
 * These are their mounts' totals, over SSH at 30 ms and 400 Mbit/s with an empty cache of a quarter of the
 * data. The `scripts` benchmark checks live runs, and tests/engine/verdicts.c the jobs that the mount follows
 * alone.
 */
#include <criterion/criterion.h>
#include <string.h>

#include "base/clock.h"
#include "report/verdict.h"

#define MS MILLISECOND

struct run {
	const char *cause;
	uint64_t bytes_ahead;
	struct totals totals;
};

static const struct job {
	const char *name;
	enum {
		HOOK,
		SEEDING
	} mechanism;
	const char *cure; /* without it */
	struct run on, off;
} jobs[] = {
    /* clang-format off */
	{"a loop over a shuffled list", HOOK, "Drop --no-hook",
	 {"not_waiting", 47 * MIB, {
	  .outcomes = {1188, 7, 5}, .waits = {1188, 7, 5, 0, 0},
	  .waited = {1 * MS, 56 * MS, 211 * MS, 0, 0}, .scheduled = 1195, .fetches = 1619,
	  .timed_fetches = 1619, .elsewhere = 7678 * MS, .watched = 8008 * MS, .busy = 387 * MS,
	  .link_waited = 266 * MS, .link_waited_after_rest = 24 * MS, .awaited = 56 * MS,
	  .fetch_time = 177589 * MS, .fetching = 7499 * MS, .bytes_served = 133 * MIB,
	  .bytes_fetched = 180 * MIB, .bytes_awaited = 1 * MIB, .bytes_not_kept = 70 * MIB}},
	 {"no_schedule", 0, {
	  .outcomes = {0, 0, 80}, .waits = {0, 0, 80, 0, 0}, .waited = {0, 0, 2843 * MS, 0, 0},
	  .fetches = 80, .timed_fetches = 80, .elsewhere = 452 * MS, .watched = 3502 * MS,
	  .busy = 388 * MS, .link_waited = 2843 * MS, .link_waited_after_rest = 445 * MS,
	  .fetch_time = 2842 * MS, .fetching = 2851 * MS, .bytes_served = 9 * MIB,
	  .bytes_fetched = 9 * MIB}}},
	{"a thread pool, through a permutation", HOOK, "Drop --no-hook",
	 {"not_waiting", 47 * MIB, {
	  .outcomes = {1143, 9, 16}, .waits = {1143, 9, 16, 0, 0}, .waited = {0, 100 * MS, 234 * MS, 0, 0},
	  .scheduled = 1152, .fetches = 1587, .timed_fetches = 1587, .elsewhere = 7545 * MS,
	  .watched = 8006 * MS, .busy = 548 * MS, .link_waited = 334 * MS,
	  .link_waited_after_rest = 65 * MS, .awaited = 100 * MS, .fetch_time = 167846 * MS,
	  .fetching = 7312 * MS, .bytes_served = 130 * MIB, .bytes_fetched = 176 * MIB,
	  .bytes_awaited = 2 * MIB, .bytes_not_kept = 66 * MIB}},
	 {"no_schedule", 0, {
	  .outcomes = {0, 0, 192}, .waits = {0, 0, 192, 0, 0}, .waited = {0, 0, 1930 * MS, 0, 0},
	  .fetches = 192, .timed_fetches = 192, .elsewhere = 1114 * MS, .watched = 3001 * MS,
	  .busy = 118 * MS, .link_waited = 1930 * MS, .link_waited_after_rest = 1112 * MS,
	  .fetch_time = 7330 * MS, .fetching = 1932 * MS, .bytes_served = 21 * MIB,
	  .bytes_fetched = 21 * MIB}}},
	{"an IterableDataset over paths", HOOK, "Drop --no-hook",
	 {"not_waiting", 110 * MIB, {
	  .outcomes = {1469, 95, 20}, .waits = {1468, 95, 20, 0, 1},
	  .waited = {2 * MS, 1483 * MS, 876 * MS, 0, 0}, .scheduled = 1564, .batches = 91, .fetches = 2578,
	  .timed_fetches = 2578, .elsewhere = 36060 * MS, .watched = 38048 * MS, .busy = 503 * MS,
	  .watched_together = 38048 * MS, .batch_waited = 803 * MS, .batch_computed = 9030 * MS,
	  .batch_stalled = 506 * MS, .link_waited = 764 * MS, .link_waited_after_rest = 41 * MS,
	  .awaited = 698 * MS, .fetch_time = 379233 * MS, .fetching = 9837 * MS, .bytes_served = 176 * MIB,
	  .bytes_fetched = 286 * MIB, .bytes_awaited = 28 * MIB, .bytes_not_kept = 176 * MIB}},
	 {"no_schedule", 0, {
	  .outcomes = {0, 0, 384}, .waits = {0, 0, 384, 0, 0}, .waited = {0, 0, 14292 * MS, 0, 0},
	  .fetches = 384, .timed_fetches = 384, .elsewhere = 223 * MS, .watched = 12018 * MS,
	  .busy = 155 * MS, .watched_together = 12018 * MS, .link_waited = 3644 * MS,
	  .fetch_time = 14290 * MS, .fetching = 3644 * MS, .bytes_served = 43 * MIB,
	  .bytes_fetched = 43 * MIB}}},
	{"a scan in a manifest's order", HOOK, "Drop --no-hook",
	 {"bandwidth", 0, {
	  .outcomes = {1254, 742, 4}, .waits = {1254, 742, 4, 0, 0},
	  .waited = {3 * MS, 4137 * MS, 170 * MS, 0, 0}, .scheduled = 1996, .fetches = 2000,
	  .timed_fetches = 2000, .elsewhere = 935 * MS, .watched = 5507 * MS, .busy = 1056 * MS,
	  .link_waited = 4308 * MS, .link_waited_after_rest = 21 * MS, .awaited = 4137 * MS,
	  .fetch_time = 662301 * MS, .fetching = 5223 * MS, .bytes_served = 222 * MIB,
	  .bytes_fetched = 222 * MIB, .bytes_awaited = 182 * MIB, .bytes_not_kept = 112 * MIB}},
	 {"no_schedule", 0, {
	  .outcomes = {0, 0, 83}, .waits = {0, 0, 83, 0, 0}, .waited = {0, 0, 2990 * MS, 0, 0},
	  .fetches = 83, .timed_fetches = 83, .elsewhere = 35 * MS, .watched = 3001 * MS, .busy = 196 * MS,
	  .link_waited = 2990 * MS, .link_waited_after_rest = 25 * MS, .fetch_time = 2988 * MS,
	  .fetching = 3000 * MS, .bytes_served = 9 * MIB, .bytes_fetched = 9 * MIB}}},
	{"ultralytics, whose workers fetch again what its scan read", HOOK, "Raise --cache-size",
	 {"bandwidth", 6 * MIB, {
	  .outcomes = {2993, 385, 11}, .waits = {2993, 385, 11, 0, 0},
	  .waited = {7 * MS, 1807 * MS, 413 * MS, 0, 0}, .scheduled = 349, .strayed = 30, .batches = 40,
	  .fetches = 2383, .timed_fetches = 2383, .elsewhere = 17074 * MS, .watched = 19012 * MS,
	  .busy = 1802 * MS, .watched_together = 16011 * MS, .batch_waited = 406 * MS,
	  .batch_computed = 7842 * MS, .batch_stalled = 158 * MS, .setup_stalled = 1913 * MS,
	  .link_waited = 2151 * MS, .link_waited_after_rest = 108 * MS, .awaited = 1807 * MS,
	  .fetch_time = 564623 * MS, .fetching = 5743 * MS, .bytes_served = 265 * MIB,
	  .bytes_fetched = 148 * MIB, .bytes_awaited = 75 * MIB, .bytes_refetched = 37 * MIB,
	  .bytes_not_kept = 120 * MIB}},
	 {"small_cache", 0, {
	  .outcomes = {2728, 369, 292}, .waits = {2728, 369, 292, 0, 0},
	  .waited = {3 * MS, 1785 * MS, 10352 * MS, 0, 0}, .fetches = 2281, .timed_fetches = 2281,
	  .elsewhere = 7282 * MS, .watched = 19009 * MS, .busy = 1791 * MS, .watched_together = 16508 * MS,
	  .link_waited = 9582 * MS, .link_waited_after_rest = 1009 * MS, .awaited = 1785 * MS,
	  .fetch_time = 578241 * MS, .fetching = 10302 * MS, .bytes_served = 265 * MIB,
	  .bytes_fetched = 142 * MIB, .bytes_awaited = 77 * MIB, .bytes_refetched = 31 * MIB,
	  .bytes_not_kept = 115 * MIB}}},
	{"a stream of Parquet, which the mount follows by itself too", HOOK, "",
	 {"not_waiting", 20 * MIB, {
	  .outcomes = {7, 0, 2}, .waits = {90, 11, 1, 13, 86},
	  .waited = {3 * MS, 251 * MS, 0, 346 * MS, 53 * MS}, .reads = 192, .scheduled = 3, .strayed = 5,
	  .batches = 25, .fetches = 289, .timed_fetches = 289, .elsewhere = 7936 * MS,
	  .watched = 8509 * MS, .busy = 488 * MS, .batch_waited = 1171 * MS, .batch_computed = 8420 * MS,
	  .batch_stalled = 633 * MS, .link_waited = 597 * MS, .link_waited_after_rest = 73 * MS,
	  .awaited = 593 * MS, .fetch_time = 50541 * MS, .fetching = 6154 * MS, .bytes_served = 178 * MIB,
	  .bytes_scattered = 1 * MIB, .bytes_fetched = 266 * MIB, .bytes_awaited = 24 * MIB,
	  .bytes_not_kept = 134 * MIB}},
	 {"not_waiting", 0, {
	  .outcomes = {7, 0, 2}, .waits = {75, 0, 1, 24, 101}, .waited = {2 * MS, 0, 0, 605 * MS, 68 * MS},
	  .reads = 192, .fetches = 338, .timed_fetches = 338, .elsewhere = 7848 * MS, .watched = 8513 * MS,
	  .busy = 388 * MS, .link_waited = 605 * MS, .link_waited_after_rest = 11 * MS,
	  .awaited = 603 * MS, .fetch_time = 106433 * MS, .fetching = 7160 * MS, .bytes_served = 178 * MIB,
	  .bytes_scattered = 1 * MIB, .bytes_fetched = 311 * MIB, .bytes_awaited = 23 * MIB,
	  .bytes_not_kept = 179 * MIB}}},
	{"a shuffled stream, whose first batch takes ten shards", HOOK, "move the data nearer",
	 {"bandwidth", 0, {
	  .outcomes = {4, 1, 20}, .waits = {102, 12, 19, 467, 1},
	  .waited = {0, 286 * MS, 0, 14234 * MS, 0}, .reads = 576, .scheduled = 4, .fetches = 591,
	  .timed_fetches = 591, .elsewhere = 20873 * MS, .watched = 35596 * MS, .busy = 3367 * MS,
	  .watched_together = 10548 * MS, .link_waited = 9371 * MS, .link_waited_after_rest = 204 * MS,
	  .awaited = 8368 * MS, .fetch_time = 1495061 * MS, .fetching = 11439 * MS,
	  .bytes_served = 533 * MIB, .bytes_scattered = 2 * MIB, .bytes_fetched = 534 * MIB,
	  .bytes_awaited = 392 * MIB, .bytes_not_kept = 402 * MIB}},
	 {"bandwidth", 0, {
	  .outcomes = {0, 1, 24}, .waits = {3, 26, 23, 549, 0}, .waited = {0, 638 * MS, 0, 19801 * MS, 0},
	  .reads = 576, .fetches = 600, .timed_fetches = 600, .elsewhere = 16939 * MS,
	  .watched = 38110 * MS, .busy = 1891 * MS, .watched_together = 18513 * MS,
	  .link_waited = 11339 * MS, .link_waited_after_rest = 1958 * MS, .awaited = 9121 * MS,
	  .fetch_time = 2036460 * MS, .fetching = 11472 * MS, .bytes_served = 533 * MIB,
	  .bytes_scattered = 2 * MIB, .bytes_fetched = 534 * MIB, .bytes_awaited = 426 * MIB,
	  .bytes_not_kept = 402 * MIB}}},
	{"random crops of WAV files", SEEDING, "add --seed-samples",
	 {"not_waiting", 37 * MIB, {
	  .outcomes = {1569, 17, 14}, .waits = {1640, 17, 0, 20, 4},
	  .waited = {5 * MS, 768 * MS, 0, 1193 * MS, 1 * MS}, .reads = 81, .ranges = 17190, .batches = 92,
	  .fetches = 2180, .timed_fetches = 2180, .elsewhere = 35412 * MS, .watched = 36017 * MS,
	  .busy = 1309 * MS, .watched_together = 36017 * MS, .batch_waited = 387 * MS,
	  .batch_computed = 9147 * MS, .batch_stalled = 39 * MS, .link_waited = 776 * MS,
	  .awaited = 1000 * MS, .fetch_time = 223678 * MS, .fetching = 5467 * MS,
	  .bytes_served = 135 * MIB, .bytes_scattered = 1 * MIB, .bytes_fetched = 185 * MIB,
	  .bytes_awaited = 39 * MIB, .bytes_not_kept = 51 * MIB}},
	 {"unforeseen_reads", 23 * MIB, {
	  .outcomes = {6, 0, 442}, .waits = {447, 0, 0, 449, 1}, .waited = {1 * MS, 0, 0, 16196 * MS, 0},
	  .reads = 449, .ranges = 753, .batches = 23, .fetches = 612, .timed_fetches = 612,
	  .elsewhere = 362 * MS, .watched = 16009 * MS, .busy = 259 * MS, .watched_together = 16009 * MS,
	  .batch_waited = 1547 * MS, .batch_computed = 2207 * MS, .batch_stalled = 1547 * MS,
	  .setup_stalled = 21 * MS, .link_waited = 4173 * MS, .awaited = 4197 * MS,
	  .fetch_time = 26191 * MS, .fetching = 4267 * MS, .bytes_served = 43 * MIB,
	  .bytes_scattered = 41 * MIB, .bytes_fetched = 45 * MIB, .bytes_awaited = 45 * MIB,
	  .bytes_not_kept = 27 * MIB}}},
	{"random crops of FLAC files", SEEDING, "add --seed-samples",
	 {"not_waiting", 18 * MIB, {
	  .outcomes = {852, 5, 39}, .waits = {946, 7, 0, 57, 5},
	  .waited = {3 * MS, 460 * MS, 0, 2100 * MS, 2 * MS}, .reads = 119, .ranges = 1795, .batches = 48,
	  .fetches = 1437, .timed_fetches = 1437, .elsewhere = 34356 * MS, .watched = 37266 * MS,
	  .busy = 797 * MS, .watched_together = 37266 * MS, .batch_waited = 128 * MS,
	  .batch_computed = 9413 * MS, .batch_stalled = 35 * MS, .link_waited = 1297 * MS,
	  .link_waited_after_rest = 798 * MS, .awaited = 1325 * MS, .fetch_time = 144500 * MS,
	  .fetching = 4830 * MS, .bytes_served = 89 * MIB, .bytes_scattered = 2 * MIB,
	  .bytes_fetched = 113 * MIB, .bytes_awaited = 36 * MIB, .bytes_not_kept = 33 * MIB}},
	 {"unforeseen_reads", 24 * MIB, {
	  .outcomes = {3, 0, 189}, .waits = {225, 285, 0, 659, 0},
	  .waited = {1 * MS, 446 * MS, 0, 16622 * MS, 0}, .reads = 977, .ranges = 183, .batches = 8,
	  .fetches = 1054, .timed_fetches = 1054, .elsewhere = 265 * MS, .watched = 16006 * MS,
	  .busy = 257 * MS, .watched_together = 16006 * MS, .batch_waited = 2270 * MS,
	  .batch_computed = 1402 * MS, .batch_stalled = 2270 * MS, .setup_stalled = 778 * MS,
	  .link_waited = 4377 * MS, .awaited = 4541 * MS, .fetch_time = 42325 * MS, .fetching = 4541 * MS,
	  .bytes_served = 33 * MIB, .bytes_scattered = 3 * MIB, .bytes_fetched = 45 * MIB,
	  .bytes_awaited = 45 * MIB, .bytes_not_kept = 21 * MIB}}},
	{"random patches of mapped volumes", SEEDING, "add --seed-samples",
	 {"not_waiting", 517 * MIB, {
	  .outcomes = {158, 1, 27}, .waits = {194, 34, 0, 213, 1},
	  .waited = {1 * MS, 1543 * MS, 0, 9347 * MS, 0}, .reads = 256, .ranges = 46, .batches = 23,
	  .fetches = 5263, .timed_fetches = 5263, .elsewhere = 22952 * MS, .watched = 33800 * MS,
	  .busy = 1064 * MS, .watched_together = 33800 * MS, .batch_waited = 257 * MS,
	  .batch_computed = 8810 * MS, .batch_stalled = 141 * MS, .link_waited = 3328 * MS,
	  .awaited = 3476 * MS, .fetch_time = 1850766 * MS, .fetching = 8128 * MS,
	  .bytes_served = 23 * MIB, .bytes_scattered = 7 * MIB, .bytes_fetched = 334 * MIB,
	  .bytes_awaited = 153 * MIB, .bytes_not_kept = 228 * MIB}},
	 {"unforeseen_reads", 260 * MIB, {
	  .outcomes = {32, 0, 16}, .waits = {621, 252, 0, 977, 37},
	  .waited = {5 * MS, 1999 * MS, 0, 30302 * MS, 0}, .reads = 1839, .ranges = 2, .batches = 1,
	  .fetches = 1613, .timed_fetches = 1613, .elsewhere = 898 * MS, .watched = 33018 * MS,
	  .busy = 323 * MS, .watched_together = 33018 * MS, .batch_waited = 4918 * MS,
	  .batch_stalled = 4918 * MS, .setup_stalled = 262 * MS, .link_waited = 9255 * MS,
	  .link_waited_after_rest = 9 * MS, .awaited = 9372 * MS, .fetch_time = 76323 * MS,
	  .fetching = 9487 * MS, .bytes_served = 101 * MIB, .bytes_scattered = 17 * MIB,
	  .bytes_fetched = 197 * MIB, .bytes_awaited = 196 * MIB, .bytes_not_kept = 56 * MIB}}},
	{"random triplets", SEEDING, "add --seed-samples",
	 {"not_waiting", 40 * MIB, {
	  .outcomes = {1380, 72, 6}, .waits = {1380, 72, 6, 0, 0},
	  .waited = {1 * MS, 949 * MS, 481 * MS, 0, 0}, .scheduled = 1387, .strayed = 41, .batches = 73,
	  .fetches = 1499, .timed_fetches = 1499, .evictions = 27, .elsewhere = 28816 * MS,
	  .watched = 30036 * MS, .busy = 617 * MS, .watched_together = 30036 * MS,
	  .batch_waited = 489 * MS, .batch_computed = 7230 * MS, .batch_stalled = 300 * MS,
	  .link_waited = 411 * MS, .awaited = 549 * MS, .fetch_time = 212177 * MS, .fetching = 5594 * MS,
	  .bytes_served = 162 * MIB, .bytes_fetched = 166 * MIB, .bytes_awaited = 24 * MIB,
	  .bytes_refetched = 1 * MIB, .bytes_not_kept = 53 * MIB}},
	 {"no_schedule", 29 * MIB, {
	  .outcomes = {261, 6, 381}, .waits = {261, 6, 381, 0, 0},
	  .waited = {0, 499 * MS, 15704 * MS, 0, 0}, .scheduled = 101, .strayed = 542, .batches = 28,
	  .fetches = 764, .timed_fetches = 764, .elsewhere = 389 * MS, .watched = 14504 * MS,
	  .busy = 569 * MS, .watched_together = 14504 * MS, .batch_waited = 1135 * MS,
	  .batch_computed = 2706 * MS, .batch_stalled = 1135 * MS, .setup_stalled = 96 * MS,
	  .link_waited = 4200 * MS, .awaited = 351 * MS, .fetch_time = 84644 * MS, .fetching = 4205 * MS,
	  .bytes_served = 72 * MIB, .bytes_fetched = 85 * MIB, .bytes_awaited = 10 * MIB}}},
	{"random frames of long videos, whose workers keep ahead even unseeded", SEEDING, "",
	 {"not_waiting", 8 * MIB, {
	  .outcomes = {272, 0, 0}, .waits = {272, 0, 0, 0, 0}, .waited = {1 * MS, 0, 0, 0, 0},
	  .ranges = 765, .batches = 64, .fetches = 937, .timed_fetches = 937, .elsewhere = 19005 * MS,
	  .watched = 19010 * MS, .busy = 331 * MS, .watched_together = 19010 * MS,
	  .batch_waited = 124 * MS, .batch_computed = 9465 * MS, .fetch_time = 58478 * MS,
	  .fetching = 4656 * MS, .bytes_served = 23 * MIB, .bytes_fetched = 33 * MIB,
	  .bytes_not_kept = 21 * MIB}},
	 {"not_waiting", 6 * MIB, {
	  .outcomes = {0, 0, 140}, .waits = {140, 0, 0, 142, 0}, .waited = {1 * MS, 0, 0, 4747 * MS, 0},
	  .reads = 142, .ranges = 249, .batches = 31, .fetches = 507, .timed_fetches = 507,
	  .elsewhere = 4771 * MS, .watched = 9003 * MS, .busy = 173 * MS, .watched_together = 9003 * MS,
	  .batch_waited = 179 * MS, .batch_computed = 4505 * MS, .batch_stalled = 165 * MS,
	  .link_waited = 4327 * MS, .link_waited_after_rest = 366 * MS, .awaited = 4286 * MS,
	  .fetch_time = 30917 * MS, .fetching = 4689 * MS, .bytes_served = 11 * MIB,
	  .bytes_scattered = 5 * MIB, .bytes_fetched = 16 * MIB, .bytes_awaited = 13 * MIB,
	  .bytes_not_kept = 11 * MIB}}},
	{"rows that a dataset's own generator draws", SEEDING, "add --seed-samples",
	 {"not_waiting", 12 * MIB, {
	  .outcomes = {4651, 0, 5}, .waits = {4656, 0, 0, 9, 0}, .waited = {6 * MS, 0, 0, 326 * MS, 0},
	  .reads = 9, .ranges = 2896, .batches = 93, .fetches = 1771, .timed_fetches = 1771,
	  .elsewhere = 14914 * MS, .watched = 15021 * MS, .busy = 1256 * MS,
	  .watched_together = 15021 * MS, .batch_waited = 269 * MS, .batch_computed = 7403 * MS,
	  .batch_stalled = 71 * MS, .link_waited = 238 * MS, .awaited = 326 * MS,
	  .fetch_time = 147730 * MS, .fetching = 3759 * MS, .bytes_served = 104 * MIB,
	  .bytes_fetched = 117 * MIB, .bytes_awaited = 12 * MIB, .bytes_not_kept = 8 * MIB}},
	 {"unforeseen_reads", 12 * MIB, {
	  .outcomes = {326, 0, 154}, .waits = {480, 30, 0, 407, 0},
	  .waited = {1 * MS, 326 * MS, 0, 10751 * MS, 0}, .reads = 437, .ranges = 112, .batches = 7,
	  .fetches = 548, .timed_fetches = 548, .elsewhere = 217 * MS, .watched = 10004 * MS,
	  .busy = 158 * MS, .watched_together = 10004 * MS, .batch_waited = 4116 * MS,
	  .batch_computed = 482 * MS, .batch_stalled = 4116 * MS, .setup_stalled = 29 * MS,
	  .link_waited = 5634 * MS, .link_waited_after_rest = 1 * MS, .awaited = 5686 * MS,
	  .fetch_time = 21831 * MS, .fetching = 5761 * MS, .bytes_served = 51 * MIB,
	  .bytes_scattered = 19 * MIB, .bytes_fetched = 57 * MIB, .bytes_awaited = 57 * MIB}}},
    /* clang-format on */
};

static struct verdict told(const struct job *job, bool is_on)
{
	static const unsigned launches[][2] = {
	    [HOOK] = {LAUNCH_NO_HOOK, 0}, [SEEDING] = {0, LAUNCH_SEED_SAMPLES}};
	const struct run *run = is_on ? &job->on : &job->off;
	struct metrics_values values = {.launch = LAUNCH_RUN | launches[job->mechanism][is_on],
	                                .bytes_ahead = run->bytes_ahead,
	                                .source.round_trip = 30 * MS};
	struct verdict verdict = verdict_of(&run->totals, &values);

	cr_expect_str_eq(verdict.word, run->cause, "%s, %s: %s: %s", job->name, is_on ? "on" : "off",
	                 verdict.title, verdict.evidence);
	return verdict;
}

Test(verdict, each_job_is_told_its_cause_and_a_cure_that_it_does_not_have_yet)
{
	for (const struct job *job = jobs; job < jobs + ARRAY_SIZE(jobs); job++) {
		struct verdict on = told(job, true), off = told(job, false);

		cr_expect(strstr(off.cure, job->cure), "%s: %s", job->name, off.cure);
		cr_expect_not(strstr(on.cure, "--no-hook") || strstr(on.cure, "--seed-samples"), "%s",
		              job->name);
	}
}

Test(verdict, bandwidth_is_named_only_with_about_the_rate_of_the_link)
{
	for (const struct job *job = jobs; job < jobs + ARRAY_SIZE(jobs); job++) {
		for (int is_on = 0; is_on < 2; is_on++) {
			struct verdict verdict = told(job, is_on);

			if (verdict.kind == VERDICT_BANDWIDTH)
				cr_expect(strstr(verdict.evidence, "delivered 4"), "%s, of 47.7 MiB/s: %s",
				          job->name, verdict.evidence);
		}
	}
}
