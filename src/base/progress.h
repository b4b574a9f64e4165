/* One line on stderr that rewrites itself, ten times a second at most, and only if stderr is a terminal. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

/* Zeroed is ready to use. */
struct progress {
	uint64_t next_draw;
	bool drawn;
};

void progress_show(struct progress *p, const char *format, ...) PRINTF_LIKE(2, 3);
/* "label [#####     ] 52%  1.1 GiB of 2.1 GiB" */
void progress_bar(struct progress *p, const char *label, uint64_t bytes_done, uint64_t bytes_total);
/* Erases the line. */
void progress_end(struct progress *p);
