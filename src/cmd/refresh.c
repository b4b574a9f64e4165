/* mdsfs refresh */
#include <stdio.h>

#include "base/units.h"
#include "client/client.h"
#include "cmd/command.h"

static int run_refresh(int argc, char **argv, struct error *error)
{
	struct command_line line = {
	    .name = "mdsfs refresh",
	    .operands = "DIR",
	    .min_operands = 1,
	    .max_operands = 1,
	    .summary = "List the source again, and serve what is there now. Unchanged files stay cached.",
	};
	struct control_message reply;
	struct client client;
	int status = options_parse(&line, argc, argv, error);

	if (status == 0)
		status = client_find(&client, line.operand[0], error);
	if (status == 0)
		status =
		    client_call(&client, &(struct control_message){.code = CONTROL_REFRESH}, &reply, error);
	if (status == 0)
		printf("%s files: %s new or changed, %s gone or replaced\n",
		       units_count(reply.values[0]).text, units_count(reply.values[1]).text,
		       units_count(reply.values[2]).text);
	return status < 0 ? status : 0;
}

const struct command refresh_command = {"refresh", "take a new snapshot of a mount's source", run_refresh};
