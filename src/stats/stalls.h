/* What readers' waits cost the job, and what the link did meanwhile.
 *
 * Workers wait side by side, and do no harm while they stay ahead of the training loop. So a job is held up
 * for as long as its worst-off reader is, and its loop loses no more than that, nor more than it waited.
 */
#pragma once

#include "stats/record.h"

/* `reader` was blocked on the source or the disk for `duration`, until `end`. `fetched`: on the source. */
void stalls_note(struct record_counts *c, struct record_reader *reader, uint64_t duration, uint64_t end,
                 bool fetched);
/* At each tick, once the totals are up to date. */
void stalls_tick(struct record_counts *c);
/* The loop of `rank` has waited and computed for so long since its last report. */
void stalls_note_loop(struct record_counts *c, struct record_rank *rank, uint64_t waited, uint64_t computed,
                      uint64_t now);
