/* mdsfs warm */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "abi/walk.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/progress.h"
#include "base/units.h"
#include "client/runtime.h"
#include "cmd/command.h"
#include "libmds/path-list.h"

struct settings {
	const char *from;
	bool null, quiet;
};

static int list_all(struct client *client, struct buffer *files, struct error *error)
{
	int status = client_attach(client, error);
	struct walk walk;

	if (status < 0)
		return status;
	if (client->index.nodes[client->node].kind == INDEX_FOLDER) {
		walk_start(&walk, client->node);
		for (uint32_t file; (file = walk_next(&walk, &client->index)) != INDEX_NONE;)
			buffer_add(files, &file, sizeof(file));
	} else {
		buffer_add(files, &client->node, sizeof(client->node));
	}
	client_detach(client);
	return 0;
}

static int list_named(const char *path, const struct settings *settings, struct buffer *files,
                      struct error *error)
{
	struct mds_folder *folder;
	int status = mds_open(&folder, path, 0);

	if (status == -ENODEV || status == -ENOENT)
		return error_set(error, status,
		                 "%s is served with no FUSE; use --from inside mdsfs run's command", path);
	if (status < 0)
		return error_set(error, status, "%s", mds_error());
	status = path_list_read(files, folder, settings->from, settings->null, error);
	mds_close(folder);
	return status;
}

/* Returns 0 once `reply` is the last one. */
static int ask(const struct client *client, int files, struct progress *progress,
               struct control_message *reply)
{
	AUTO_CLOSE int socket = control_connect(client->socket_path);
	int status =
	    socket < 0
	        ? socket
	        : control_send(socket,
	                       &(struct control_message){.code = CONTROL_WARM, .fd_count = 1, .fds = {files}},
	                       0);

	while (status == 0 && (status = control_receive(socket, reply, 0)) == 0 &&
	       reply->code == -EINPROGRESS)
		if (progress)
			progress_show(progress, (struct progress_step){"Warming", reply->values[0],
			                                               .total = reply->values[1]});
	return status;
}

static int warm(const struct client *client, const struct buffer *files, bool quiet, struct error *error)
{
	AUTO_CLOSE int fd = file_from_memory("mdsfs-warm", files->data, files->size);
	struct control_message reply = {0};
	struct progress progress = {0};
	uint64_t start = clock_now();
	int status = fd < 0 ? fd : -ECONNRESET;

	for (int attempt = 0; status == -ECONNRESET && attempt < CONTROL_RESTARTS_TO_OUTLAST; attempt++)
		status = ask(client, fd, quiet ? NULL : &progress, &reply);
	progress_end(&progress);
	if (status < 0)
		return error_set(error, status,
		                 "lost the mount while warming (%s); what was fetched stays cached",
		                 strerror(-status));
	if (reply.code < 0 && reply.values[3] > 1)
		return error_set(error, reply.code, "%s (and %s more files failed)", reply.text,
		                 units_count(reply.values[3] - 1).text);
	if (reply.code < 0)
		return error_set(error, reply.code, "%s", reply.text);
	if (!quiet)
		printf("%s files, %s, are cached (%s)\n", units_count(reply.values[2]).text,
		       units_size(reply.values[1]).text, units_duration(clock_now() - start).text);
	return 0;
}

static int run(int argc, char **argv, struct error *error)
{
	static const struct option_spec specs[] = {
	    OPTION("from", OPTION_TEXT, struct settings, from, "LIST",
	           "only the files in LIST, one a line; - is standard input"),
	    OPTION("null", OPTION_FLAG, struct settings, null, NULL,
	           "paths in LIST end in NUL, as from find -print0"),
	    OPTION("quiet", OPTION_FLAG, struct settings, quiet, NULL, "print nothing but errors"),
	    {0},
	};
	struct settings settings = {0};
	struct command_line line = {
	    .name = "mdsfs warm",
	    .operands = "DIR",
	    .summary =
	        "Fetch everything under DIR, a mount or a folder in one, into the cache, and wait for it.",
	    .min_operands = 1,
	    .max_operands = 1,
	    .groups = (struct option_group[]){{specs, &settings}, {0}},
	};
	AUTO_BUFFER struct buffer files = {0};
	struct client client;
	int status = options_parse(&line, argc, argv, error);

	if (status == 0)
		status = runtime_find_mount(&client, line.operand[0], error);
	if (status == 0)
		status = settings.from ? list_named(line.operand[0], &settings, &files, error)
		                       : list_all(&client, &files, error);
	if (status == 0)
		status = warm(&client, &files, settings.quiet, error);
	return status < 0 ? status : 0;
}

const struct command warm_command = {"warm", "fetch a mount's files into the cache now", run};
