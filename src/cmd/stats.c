#include <errno.h>
#include <locale.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/mem.h"
#include "client/runtime.h"
#include "cmd/command.h"
#include "report/json.h"
#include "report/prometheus.h"
#include "report/show.h"
#include "report/text.h"

struct stats_options {
	bool json, prometheus, reset;
	const char *output;
};

static void add_table(struct buffer *out, const struct record *record, bool to_terminal)
{
	struct terminal terminal = {.out = out, .width = SIZE_MAX, .height = SIZE_MAX};
	struct winsize window;

	setlocale(LC_CTYPE, "");
	if (to_terminal && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col >= 40)
		terminal.width = window.ws_col;
	terminal.colour = to_terminal && terminal_wants_colour();
	text_add_stats(&terminal, record);
}

static int print_stats(const char *folder, const struct stats_options *options, struct error *error)
{
	AUTO_FREE struct record *record = NULL;
	AUTO_BUFFER struct buffer out = {0};
	struct client client;
	int status = runtime_find_mount(&client, folder, error);

	if (status == 0)
		status = show_fetch(&client, options->reset ? RECORD_RESET : RECORD_GET, &record, error);
	if (status != 0)
		return status;
	if (options->json) {
		json_add_stats(&out, record, false);
		buffer_add_text(&out, "\n");
	} else if (options->prometheus) {
		prometheus_add(&out, record);
	} else {
		add_table(&out, record, !options->output && isatty(STDOUT_FILENO));
	}
	status = show_save(options->output, &out, error);
	if (status < 0 && options->reset) /* these counts are nowhere else now */
		show_save(NULL, &out, NULL);
	return status;
}

static int run_stats(int argc, char **argv, struct error *error)
{
	static const struct option_spec specs[] = {
	    OPTION("json", OPTION_FLAG, struct stats_options, json, NULL,
	           "print every metric as one JSON object"),
	    OPTION("prometheus", OPTION_FLAG, struct stats_options, prometheus, NULL,
	           "print Prometheus's text format"),
	    OPTION("reset", OPTION_FLAG, struct stats_options, reset, NULL,
	           "then start counting again from zero"),
	    {"output", OPTION_TEXT, offsetof(struct stats_options, output), "FILE",
	     "replace this file, atomically, instead of printing", 'o'},
	    {0},
	};
	struct stats_options options = {0};
	struct command_line line = {
	    .name = "mdsfs stats",
	    .operands = "DIR",
	    .summary =
	        "Show where a mount's time has gone, and say whether training waits for data, and why.",
	    .min_operands = 1,
	    .max_operands = 1,
	    .groups = (struct option_group[]){{specs, &options}, {0}},
	};
	int status = options_parse(&line, argc, argv, error);

	if (status != 0)
		return status < 0 ? status : 0;
	if (options.json && options.prometheus)
		return error_set(error, -EINVAL, "choose --json or --prometheus, not both");
	return print_stats(line.operand[0], &options, error);
}

const struct command stats_command = {"stats", "say whether training waits for data, and why", run_stats};
