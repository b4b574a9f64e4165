/* What opening, reading and mapping a file do in the sandbox. What is written goes nowhere. A pipe or a
 * device, from which reading takes something, doesn't open. */
#pragma once

#include "libmds/rehearsal/trap.h"

/* Needs the trace's lock. Returns as a trap_handler does. */
long mds_reads_handle(const struct call *call);
