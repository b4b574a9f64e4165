#include "base/fault.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"

static enum fault_kind armed;
static atomic_long *calls_left; /* shared, so that a restarted server doesn't meet the same fault */

void fault_init(void)
{
	static const char *const prefixes[] = {
	    [FAULT_SOURCE] = "source:", [FAULT_CACHE] = "cache:", [FAULT_ALLOC] = "alloc:"};
	const char *plan = getenv("MDSFS_FAULT");

	for (int kind = FAULT_SOURCE; plan && kind <= FAULT_ALLOC; kind++) {
		size_t length = strlen(prefixes[kind]);

		if (strncmp(plan, prefixes[kind], length) != 0)
			continue;
		calls_left = mmap(NULL, sizeof(*calls_left), PROT_READ | PROT_WRITE,
		                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		if (calls_left == MAP_FAILED)
			return;
		*calls_left = strtol(plan + length, NULL, 10);
		armed = kind;
	}
}

bool fault_strikes(enum fault_kind kind)
{
	if (kind != armed || atomic_fetch_sub(calls_left, 1) != 1)
		return false;
	log_line("injected fault");
	return true;
}
