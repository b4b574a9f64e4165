/* Fault injection. MDSFS_FAULT=source:N, cache:N or alloc:N fails the Nth call of that kind, once, counted
 * over a command and every process that it forks. Any thread may call. */
#pragma once

#include <stdbool.h>

enum fault_kind {
	FAULT_NONE,
	FAULT_SOURCE,
	FAULT_CACHE,
	FAULT_ALLOC,
};

/* Reads MDSFS_FAULT. Call once, before forking or starting threads. */
void fault_init(void);

/* Counts a call, and says whether it is the one to fail. That one is logged as "injected fault". */
bool fault_strikes(enum fault_kind kind);
