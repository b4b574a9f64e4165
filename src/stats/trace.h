/* The --trace file: a JSON array of Chrome trace events, which Perfetto opens.
 *
 * Every write ends with the closing bracket, and the next one starts on top of it, so the file is whole
 * whenever no write is under way. A server that is killed loses the events since its last flush.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

#define TRACE_LIMIT (64 * MIB)

/* Zeroed is closed. */
struct trace {
	bool open;
	int fd;
	uint64_t limit;
	uint64_t *size; /* of the whole events in the file; outlives the server */
	struct buffer pending;
	uint64_t thread_ends[1024]; /* when the last event ended, by thread id */
};

struct trace_event {
	const char *what, *path;
	uint32_t pid, thread; /* both 0 for the server's own work */
	uint64_t bytes, start, end;
};

/* Starts the file afresh if `*size` is 0, and otherwise goes on after that many bytes. */
int trace_open(struct trace *trace, const char *path, uint64_t *size, uint64_t limit, struct error *error);
/* At the limit, or if the disk refuses, the trace logs that and closes. These take a closed trace. */
void trace_add(struct trace *trace, const struct trace_event *event);
void trace_flush(struct trace *trace);
void trace_close(struct trace *trace);
