#include <errno.h>
#include <unistd.h>

#include "client/runtime.h"
#include "cmd/command.h"
#include "report/show.h"

static int run_report(int argc, char **argv, struct error *error)
{
	static const struct option_spec specs[] = {
	    {"output", OPTION_TEXT, 0, "FILE", "where to write the page; - for standard output", 'o'},
	    {0},
	};
	const char *output = NULL;
	struct command_line line = {
	    .name = "mdsfs report",
	    .operands = "DIR",
	    .summary =
	        "Write one self-contained web page about a mount: the verdict, charts over time, epochs,\n"
	        "workers and latencies.",
	    .min_operands = 1,
	    .max_operands = 1,
	    .groups = (struct option_group[]){{specs, &output}, {0}},
	};
	struct client client;
	int status = options_parse(&line, argc, argv, error);

	if (status != 0)
		return status < 0 ? status : 0;
	if (!output && isatty(STDOUT_FILENO))
		return error_set(error, -EINVAL, "say where the page goes: mdsfs report DIR -o run.html");
	status = runtime_find_mount(&client, line.operand[0], error);
	return status < 0 ? status : show_report(&client, output, error);
}

const struct command report_command = {"report", "write a web page with charts of a run", run_report};
