/* What happens when the library is loaded, and in the child of a fork. */
#include <pthread.h>

#include "preload/cwd.h"
#include "preload/hooks/hooks.h"
#include "preload/lock.h"
#include "preload/write/swap.h"

static void start_process(void)
{
	hook_forks++;
	hook_process = getpid();
	cwd_reset();
}

__attribute__((constructor)) static void start_library(void)
{
	KEEP_ERRNO;

	hook_look_up_all();
	start_process();
	pthread_atfork(NULL, NULL, start_process);
	mount_read_environment();
	pthread_atfork(lock_take, lock_release, lock_release);
	pthread_atfork(sample_make_all_real, NULL, sample_after_fork);
	pthread_atfork(swap_before_child, NULL, NULL); /* runs first, since it takes the lock */
	if (mounts.count)
		hook_redirect_stdio();
	hook_ready = true;
}
