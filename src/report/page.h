/* The report: one HTML page that loads nothing and runs nothing. */
#pragma once

#include "stats/record.h"

void page_add(struct buffer *out, const struct record *r);
