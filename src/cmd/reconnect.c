/* mdsfs reconnect */
#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "client/runtime.h"
#include "cmd/command.h"
#include "source/source.h"

static int reconnect(const struct client *client, struct error *error)
{
	struct control_message request = {.code = CONTROL_RECONNECT}, reply;
	AUTO_BUFFER struct buffer command = {0};
	AUTO_FREE char *folder = mem_string(client->socket_path);
	int status = client_call(client, &request, &reply, error);

	if (status < 0)
		return status;
	if (reply.fd_count)
		file_read_all(reply.fds[0], &command);
	control_close_fds(&reply);
	*strrchr(folder, '/') = '\0';
	/* --ssh-command may name files relative to where the mount was made. */
	AUTO_FREE char *mounted_from = mem_printf("/proc/%d/cwd", (int)reply.values[0]);
	if (chdir(mounted_from) < 0 && errno != ENOENT && errno != EACCES)
		return error_set(error, -errno, "%s: %s", mounted_from, strerror(errno));
	struct source_options options = {.address = reply.text,
	                                 .ssh_command = command.size ? command.data : NULL};
	status = source_login(&options, folder, error);
	/* With nobody to ask, trying again now is still all that a mount with keys needs. */
	if (status < 0 && status != -ENOTTY)
		return status;
	request.values[0] = true;
	status = client_call(client, &request, &reply, error);
	control_close_fds(&reply);
	return status;
}

static int run_reconnect(int argc, char **argv, struct error *error)
{
	struct command_line line = {
	    .name = "mdsfs reconnect",
	    .operands = "DIR",
	    .min_operands = 1,
	    .max_operands = 1,
	    .summary = "Try the source again now, asking for a password or second factor if it needs one.",
	};
	struct client client;
	int status = options_parse(&line, argc, argv, error);

	if (status == 0)
		status = runtime_find_mount(&client, line.operand[0], error);
	if (status == 0)
		status = reconnect(&client, error);
	return status < 0 ? status : 0;
}

const struct command reconnect_command = {"reconnect", "log in to a mount's source again", run_reconnect};
