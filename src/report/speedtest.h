/* Measures a source as a mount would use it: one file at a time, then many at once. Blocks; keeps nothing. */
#pragma once

#include <signal.h>

#include "source/source.h"

struct speedtest {
	char name[1024];
	uint64_t round_trip, connections;
	uint64_t files, mean_size; /* of the files that were sampled; with none, the rest is 0 */
	uint64_t single_time;      /* the median time of one read on its own */
	uint64_t bandwidth;        /* bytes a second, with the link kept full */
};

/* Files above this are read in pieces, and are probably archives rather than samples. */
#define SPEEDTEST_PIECE (4 * MIB)

/* Keeps the link full for `duration`. Asks for a password if need be. Gives up once `*stop` is set. */
int speedtest_run(const struct source_options *options, uint64_t duration, const volatile sig_atomic_t *stop,
                  struct speedtest *speedtest, struct error *error);
