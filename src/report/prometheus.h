/* The stats in Prometheus's text format. Every series has the label `mount`, so that the files of several
 * mounts can share node_exporter's folder. */
#pragma once

#include "stats/record.h"

void prometheus_add(struct buffer *out, const struct record *record);
