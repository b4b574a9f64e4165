/* mdsfs refresh */
#include <errno.h>
#include <stdio.h>

#include "base/file.h"
#include "base/progress.h"
#include "base/units.h"
#include "client/runtime.h"
#include "cmd/command.h"

static int refresh(const struct client *client, struct control_message *reply, struct error *error)
{
	struct control_message request = {.code = CONTROL_REFRESH, .values = {true}};
	AUTO_CLOSE int socket = control_connect(client->socket_path);
	struct progress progress = {0};
	int status = socket < 0 ? socket : control_send(socket, &request, 0);

	while (status == 0 && (status = control_receive(socket, reply, 0)) == 0 &&
	       reply->code == -EINPROGRESS)
		progress_show_line(&progress, reply->text);
	progress_end(&progress);
	if (status == 0 && (reply->code == 0 || reply->text[0]))
		return reply->code ? error_set(error, reply->code, "%s", reply->text) : 0;
	/* This outlasts a change of server, and explains any other trouble. */
	return client_call(client, &(struct control_message){.code = CONTROL_REFRESH}, reply, error);
}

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
		status = runtime_find_mount(&client, line.operand[0], error);
	if (status == 0)
		status = refresh(&client, &reply, error);
	if (status == 0)
		printf("%s files: %s new or changed, %s gone or replaced\n",
		       units_count(reply.values[0]).text, units_count(reply.values[1]).text,
		       units_count(reply.values[2]).text);
	return status < 0 ? status : 0;
}

const struct command refresh_command = {"refresh", "take a new snapshot of a mount's source", run_refresh};
