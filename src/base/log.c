#include "base/log.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

static atomic_bool stamped;

void log_line(const char *format, ...)
{
	struct error line;
	char stamp[32] = "";
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line.text, sizeof(line.text), format, arguments);
	va_end(arguments);
	error_set(&line, 0, "%s", line.text);
	if (stamped) {
		time_t now = time(NULL);
		struct tm parts;

		strftime(stamp, sizeof(stamp), "%F %T ", localtime_r(&now, &parts));
	}
	fprintf(stderr, "%smdsfs: %s\n", stamp, line.text);
}

void log_to_file(const char *path)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

	dup2(null, STDIN_FILENO);
	dup2(log >= 0 ? log : null, STDOUT_FILENO);
	dup2(log >= 0 ? log : null, STDERR_FILENO);
	if (null > STDERR_FILENO)
		close(null);
	if (log > STDERR_FILENO)
		close(log);
	stamped = true;
}
