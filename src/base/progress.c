#include "base/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"

void progress_show(struct progress *p, const char *format, ...)
{
	uint64_t now = clock_now();
	struct winsize window;
	struct error line;
	va_list arguments;

	if (now < p->next_draw)
		return;
	p->next_draw = now + 100 * MILLISECOND;
	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) < 0)
		return;
	va_start(arguments, format);
	vsnprintf(line.text, sizeof(line.text), format, arguments);
	va_end(arguments);
	error_set(&line, 0, "%s", line.text);
	fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : 79, line.text);
	p->drawn = true;
}

void progress_bar(struct progress *p, const char *label, uint64_t bytes_done, uint64_t bytes_total)
{
	static const char full[] = "########################";
	double share = bytes_done < bytes_total ? (double)bytes_done / (double)bytes_total : 1;
	int width = sizeof(full) - 1;

	progress_show(p, "%s [%-*.*s] %3d%%  %s of %s", label, width, (int)(share * width), full,
	              (int)(share * 100), units_size(bytes_done).text, units_size(bytes_total).text);
}

void progress_end(struct progress *p)
{
	if (p->drawn)
		fputs("\r\033[K", stderr);
	p->drawn = false;
}
