#include "base/janitor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void serve(const struct janitor *janitor, const int ends[2])
{
	char byte;

	setsid();
	close(ends[1]);
	while (read(ends[0], &byte, 1) < 0 && errno == EINTR)
		continue;
	janitor->clean(janitor->context);
	_exit(0);
}

struct janitor janitor_start(void (*clean)(void *context), void *context)
{
	struct janitor janitor = {.clean = clean, .context = context, .process = -1, .lifeline = -1};
	sigset_t all, before;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return janitor;
	/* They stay blocked in the child, since a batch system signals every process of a job. */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	janitor.process = fork();
	if (janitor.process == 0)
		serve(&janitor, ends);
	sigprocmask(SIG_SETMASK, &before, NULL);
	close(ends[0]);
	janitor.lifeline = ends[1];
	return janitor;
}

void janitor_finish(const struct janitor *janitor)
{
	if (!janitor->clean)
		return;
	if (janitor->lifeline >= 0)
		close(janitor->lifeline);
	if (janitor->process < 0)
		janitor->clean(janitor->context);
	while (janitor->process > 0 && waitpid(janitor->process, NULL, 0) < 0 && errno == EINTR)
		continue;
}
