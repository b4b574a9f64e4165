/* mdsfs unmount */
#include <stddef.h>

#include "cmd/command.h"
#include "daemon/daemon.h"

static int run_unmount(int argc, char **argv, struct error *error)
{
	static const struct option_spec specs[] = {
	    {"force", OPTION_FLAG, 0, NULL, "even if files are open; their readers get errors", 0},
	    {0},
	};
	bool force = false;
	struct command_line line = {
	    .name = "mdsfs unmount",
	    .operands = "DIR",
	    .min_operands = 1,
	    .max_operands = 1,
	    .summary = "End the mount at DIR, or clear a dead one. The cache stays.",
	    .groups = (struct option_group[]){{specs, &force}, {0}},
	};
	int status = options_parse(&line, argc, argv, error);

	if (status == 0)
		status = daemon_stop(line.operand[0], force, error);
	return status < 0 ? status : 0;
}

const struct command unmount_command = {"unmount", "end a mount", run_unmount};
