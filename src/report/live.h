/* What `mdsfs top` shows: a mount's last few minutes, as a screen or as plain lines. Does no I/O. */
#pragma once

#include "report/terminal.h"

#define LIVE_FRAMES 256

/* Set `interval`; the rest starts zeroed. */
struct live {
	uint64_t interval;
	struct record *now, *before;
	struct totals frames[LIVE_FRAMES]; /* the oldest first */
};

/* Takes ownership of the record. The first one also supplies the past, from its history. */
void live_update(struct live *live, struct record *record);
void live_free(struct live *live);

void live_draw(const struct live *live, struct terminal *t);
void live_add_heading(struct buffer *out);
void live_add_line(const struct live *live, struct buffer *out);
