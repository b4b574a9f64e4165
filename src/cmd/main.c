#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fault.h"
#include "base/log.h"
#include "base/mem.h"
#include "cmd/command.h"
#include "source/http/url.h"

#define COMMAND(name) extern const struct command name##_command;
#include "command-list.h"
#undef COMMAND

static const struct command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "command-list.h"
    NULL,
};

static void print_help(FILE *out)
{
	fputs("Usage: mdsfs COMMAND [OPTIONS] ...\n\n"
	      "A caching file system for training data that lives somewhere else.\n\nCommands:\n",
	      out);
	for (const struct command *const *command = commands; *command; command++)
		fprintf(out, "  %-10s %s\n", (*command)->name, (*command)->summary);
	fputs("\nSee mdsfs COMMAND --help, mdsfs --version, and man mdsfs.\n", out);
}

static int dispatch(int argc, char **argv, struct error *error)
{
	if (argc < 2) {
		print_help(stderr);
		return 2;
	}
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
		print_help(stdout);
		return 0;
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("mdsfs " PACKAGE_VERSION "\nfeatures:" MDSFS_FEATURES);
		return 0;
	}
	for (const struct command *const *command = commands; *command; command++)
		if (strcmp(argv[1], (*command)->name) == 0)
			return (*command)->run(argc - 1, argv + 1, error);
	return error_set(error, -EINVAL, "unknown command '%s'; see mdsfs --help", argv[1]);
}

int main(int argc, char **argv)
{
	struct error error = {""};

	/* Started with a standard descriptor closed, we would print into whatever took its number. */
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return 1;
	json_set_alloc_funcs(mem_alloc, free);
	fault_init();
	url_hide_secrets(argc, argv);
	int status = dispatch(argc, argv, &error);
	if (status == 0 && (fflush(stdout) != 0 || ferror(stdout)))
		status = error_set(&error, -EIO, "can't write the output: %s", strerror(errno));
	if (status >= 0)
		return status;
	log_line("%s", error.text[0] ? error.text : strerror(-status));
	return status == -EINVAL ? 2 : 1;
}
