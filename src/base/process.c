#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static const char *field(const struct buffer *text, const char *label)
{
	const char *found = strstr(text->data, label);

	return found ? found + strlen(label) : "";
}

int process_status(pid_t thread, struct process_status *status)
{
	AUTO_BUFFER struct buffer text = {0};
	char path[32];

	*status = (struct process_status){0};
	snprintf(path, sizeof(path), "/proc/%d/status", (int)thread);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || file_read_all(fd, &text) < 0 || !text.size)
		return -ESRCH;
	sscanf(text.data, "Name:%*1[\t]%15[^\n]", status->name);
	status->process = (pid_t)strtol(field(&text, "\nTgid:"), NULL, 10);
	status->state = *field(&text, "\nState:\t");
	status->pending =
	    strtoull(field(&text, "\nSigPnd:"), NULL, 16) | strtoull(field(&text, "\nShdPnd:"), NULL, 16);
	status->blocked = strtoull(field(&text, "\nSigBlk:"), NULL, 16);
	status->sleeps = strtoull(field(&text, "\nvoluntary_ctxt_switches:"), NULL, 10);
	return 0;
}
