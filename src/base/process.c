#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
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

/* A file that holds a limit, and perhaps the period that it is for. "max" and -1 mean none. */
static uint64_t read_limit(const char *folder, const char *name)
{
	char path[PATH_MAX], text[64] = "", *rest;

	snprintf(path, sizeof(path), "/sys/fs/cgroup%s/%s", folder, name);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0)
		return UINT64_MAX;
	long long limit = strtoll(text, &rest, 10), period = strtoll(rest, NULL, 10);

	return limit <= 0 ? UINT64_MAX : (uint64_t)(period > 0 ? (limit + period - 1) / period : limit);
}

/* The tightest such limit of our control group and those above it. */
static uint64_t group_limit(const char *name)
{
	uint64_t limit = UINT64_MAX;
	AUTO_CLOSE int groups = open("/proc/self/cgroup", O_RDONLY | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = {0};
	char *group = groups >= 0 && file_read_all(groups, &text) == 0 ? strstr(text.data, "0::/") : NULL;

	for (char *end = group ? strchrnul(group, '\n') : NULL; end; end = strrchr(group, '/')) {
		*end = '\0';
		limit = min_u64(limit, read_limit(group + strlen("0::"), name));
	}
	return limit;
}

uint64_t process_memory_limit(void)
{
	uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	struct rlimit space = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_AS, &space);
	return min_u64(min_u64(bytes, group_limit("memory.max")), space.rlim_cur);
}

unsigned process_cores(void)
{
	cpu_set_t allowed;
	long cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed)
	                                                                  : sysconf(_SC_NPROCESSORS_ONLN);
	/* With the first version of control groups, a container sees its own as the root. */
	uint64_t quota = read_limit("/cpu", "cpu.cfs_quota_us");
	uint64_t period = read_limit("/cpu", "cpu.cfs_period_us");
	uint64_t limit = quota == UINT64_MAX ? group_limit("cpu.max") : (quota - 1) / period + 1;

	return (unsigned)clamp_u64((uint64_t)cores, 1, limit);
}
