/* mdsfs mount, unmount, refresh and reconnect */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"
#include "client/client.h"
#include "cmd/command.h"
#include "daemon/daemon.h"

static int run_mount(int argc, char **argv, struct error *error)
{
	static const struct option_spec specs[] = {
	    {"foreground", OPTION_FLAG, offsetof(struct daemon_options, foreground), NULL,
	     "stay in the foreground, and log to stderr", 'f'},
	    {0},
	};
	struct daemon_options options = DAEMON_DEFAULTS;
	struct command_line line = {
	    .name = "mdsfs mount",
	    .operands = "SOURCE DIR",
	    .summary =
	        "Show SOURCE at the empty folder DIR, read-only and cached. Returns once the mount is "
	        "usable.\n"
	        "SOURCE is [user@]host:path, a local or NFS path, http(s)://... or s3://bucket/prefix.",
	    .min_operands = 2,
	    .max_operands = 2,
	    .groups = (struct option_group[]){{daemon_option_specs, &options},
	                                      {specs, &options},
	                                      {snapshot_option_specs, &options.snapshot},
	                                      {source_option_specs, &options.source},
	                                      {0}},
	};
	int status = options_parse(&line, argc, argv, error);

	if (status == 0) {
		options.source.address = line.operand[0];
		options.mount_point = line.operand[1];
		status = daemon_start(&options, error);
	}
	buffer_free(&options.snapshot.include);
	buffer_free(&options.snapshot.exclude);
	return status < 0 ? status : 0;
}

/* Parses a command line whose one operand is DIR. */
static int parse_folder(struct command_line *line, int argc, char **argv, struct error *error)
{
	line->operands = "DIR";
	line->min_operands = line->max_operands = 1;
	return options_parse(line, argc, argv, error);
}

static int run_unmount(int argc, char **argv, struct error *error)
{
	static const struct option_spec specs[] = {
	    {"force", OPTION_FLAG, 0, NULL, "even if files are open; their readers get errors", 0},
	    {0},
	};
	bool force = false;
	struct command_line line = {
	    .name = "mdsfs unmount",
	    .summary = "End the mount at DIR, or clear a dead one. The cache stays.",
	    .groups = (struct option_group[]){{specs, &force}, {0}},
	};
	int status = parse_folder(&line, argc, argv, error);

	if (status == 0)
		status = daemon_stop(line.operand[0], force, error);
	return status < 0 ? status : 0;
}

static int run_refresh(int argc, char **argv, struct error *error)
{
	struct command_line line = {
	    .name = "mdsfs refresh",
	    .summary = "List the source again, and serve what is there now. Unchanged files stay cached.",
	};
	struct control_message reply;
	struct client client;
	int status = parse_folder(&line, argc, argv, error);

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
	    .summary = "Try the source again now, asking for a password or second factor if it needs one.",
	};
	struct client client;
	int status = parse_folder(&line, argc, argv, error);

	if (status == 0)
		status = client_find(&client, line.operand[0], error);
	if (status == 0)
		status = reconnect(&client, error);
	return status < 0 ? status : 0;
}

const struct command mount_command = {"mount", "show a dataset at a folder", run_mount};
const struct command unmount_command = {"unmount", "end a mount", run_unmount};
const struct command refresh_command = {"refresh", "take a new snapshot of a mount's source", run_refresh};
const struct command reconnect_command = {"reconnect", "log in to a mount's source again", run_reconnect};
