/* What happens when the library is loaded, and around a fork. */
#include <pthread.h>

#include "preload/cwd.h"
#include "preload/hooks/hooks.h"
#include "preload/lock.h"
#include "preload/write/swap.h"

void hook_before_child(void)
{
	swap_claim_all();
	sample_before_child();
}

static void start_process(void)
{
	hook_forks++;
	hook_process = getpid();
	cwd_forget(); /* another thread may have been changing it */
}

__attribute__((constructor)) static void start_library(void)
{
	KEEP_ERRNO;

	hook_look_up_all();
	start_process();
	pthread_atfork(NULL, NULL, start_process);
	mount_read_environment();
	pthread_atfork(lock_take, lock_release, lock_release);
	pthread_atfork(hook_before_child, NULL, sample_after_fork); /* runs first, since it takes the lock */
	if (mounts.count)
		hook_redirect_stdio();
	hook_ready = true;
}
