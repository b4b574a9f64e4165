#include "preload/lock.h"

#include <sched.h>

#include "preload/hook.h"
#include "preload/kernel.h"

static atomic_bool held;
static sigset_t holders_mask;

void lock_take(void)
{
	sigset_t all, before;

	sigfillset(&all);
	kernel_mask_signals(SIG_SETMASK, &all, &before);
	while (atomic_exchange(&held, true))
		sched_yield();
	holders_mask = before;
}

void lock_release(void)
{
	sigset_t before = holders_mask;

	held = false;
	kernel_mask_signals(SIG_SETMASK, &before, NULL);
}
