#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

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

uint64_t process_memory_limit(void)
{
	uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	struct rlimit space = {.rlim_cur = RLIM_INFINITY};
	AUTO_CLOSE int groups = open("/proc/self/cgroup", O_RDONLY | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = {0};
	char *group = groups >= 0 && file_read_all(groups, &text) == 0 ? strstr(text.data, "0::/") : NULL;

	for (char *end = group ? strchrnul(group, '\n') : NULL; end; end = strrchr(group, '/')) {
		char path[PATH_MAX], limit[32] = "";

		*end = '\0';
		snprintf(path, sizeof(path), "/sys/fs/cgroup%s/memory.max", group + strlen("0::"));
		AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
		if (fd >= 0 && read(fd, limit, sizeof(limit) - 1) > 0 && strtoull(limit, NULL, 10) > 0)
			bytes = min_u64(bytes, strtoull(limit, NULL, 10));
	}
	getrlimit(RLIMIT_AS, &space);
	return min_u64(bytes, space.rlim_cur);
}
