/* What a source writes and the metrics read. Counts only grow, and go on from where they are found. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct source_stats {
	uint64_t round_trip;  /* nanoseconds, unloaded; 0 until known */
	uint64_t bytes;       /* file contents received */
	uint64_t connections; /* open now */
	uint64_t reconnects, retries;
	bool down;           /* known to be unreachable now */
	bool ignores_ranges; /* it has been seen to send a file from its start */
};
