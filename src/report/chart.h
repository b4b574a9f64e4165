/* The report's charts, as inline SVG that report.css colours. They need no script. */
#pragma once

#include "stats/record.h"

/* One <figure> for each chart over time, or a paragraph if nothing has happened yet. */
void chart_add_history(struct buffer *out, const struct record *r);
/* Each stage's histogram, on one logarithmic axis. */
void chart_add_latencies(struct buffer *out, const struct record *r);
