#include "engine/context.h"

#include "base/log.h"

#define LOG_LINES_A_MINUTE 50

void context_log(const struct context *c, uint32_t node, const char *what)
{
	static uint64_t period_end, lines;
	char path[INDEX_PATH_SIZE];
	uint64_t now = clock_now();

	if (now >= period_end) {
		period_end = now + 60 * SECOND;
		lines = 0;
	}
	if (++lines > LOG_LINES_A_MINUTE)
		return;
	index_path(&c->index, node, path);
	log_line("%s/%s: %s%s", c->shared->mount_point, path, what,
	         lines == LOG_LINES_A_MINUTE ? " (and no more such lines this minute)" : "");
}

void context_trace(const struct context *c, const char *what, uint32_t node, uint32_t reader, uint64_t bytes,
                   uint64_t start, uint64_t end)
{
	char path[INDEX_PATH_SIZE];

	if (!metrics_tracing(c->metrics))
		return;
	index_path(&c->index, node, path);
	metrics_trace(c->metrics, what, path, reader, bytes, start, end);
}
