#include "base/proc.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static int open_at(int base, const char *path, int flags)
{
	long fd = syscall(SYS_openat, base, path, flags);

	return fd < 0 ? -errno : (int)fd;
}

int proc_reopen(int fd, int flags)
{
	return open_at(AT_FDCWD, PROC_LINK(fd), flags);
}

int proc_each_name(int base, const char *path,
                   int (*visit)(void *context, int folder, const struct proc_name *), void *context)
{
	_Alignas(8) char records[4096];
	int fd = open_at(base, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), status = 0;

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	for (long size; status == 0 && (size = syscall(SYS_getdents64, fd, records, sizeof(records))) != 0;) {
		status = size < 0 ? -errno : 0;
		for (long at = 0; status == 0 && at < size;) {
			const struct proc_name *record = (const void *)(records + at);

			if (strcmp(record->name, ".") != 0 && strcmp(record->name, "..") != 0)
				status = visit(context, fd, record);
			at += record->size;
		}
	}
	syscall(SYS_close, fd);
	return status;
}

int proc_each_line(const char *process, const char *file, int (*visit)(void *context, char *line),
                   void *context)
{
	char text[PATH_MAX + 256];

	stpcpy(stpcpy(stpcpy(stpcpy(text, "/proc/"), process), "/"), file);
	int fd = open_at(AT_FDCWD, text, O_RDONLY | O_CLOEXEC), status = 0;
	size_t size = 0;
	for (long got; !status && (got = syscall(SYS_read, fd, text + size, sizeof(text) - size)) > 0;) {
		char *line = text, *last = text + size + got;

		for (char *end; !status && (end = memchr(line, '\n', (size_t)(last - line)));
		     line = end + 1) {
			*end = '\0';
			status = visit(context, line);
		}
		memmove(text, line, size = (size_t)(last - line));
		size = size < sizeof(text) ? size : size / 2;
	}
	syscall(SYS_close, fd);
	return status;
}

struct visitor {
	int (*mapping)(void *context, const struct proc_mapping *);
	int (*lock)(void *context, const struct proc_lock *);
	void *context;
};

/* Also passes the character that ends it. */
static uint64_t take_number(char **line, int base)
{
	uint64_t number = strtoull(*line, line, base);

	*line += **line != '\0';
	return number;
}

static dev_t take_device(char **line)
{
	unsigned major = (unsigned)take_number(line, 16);

	return makedev(major, (unsigned)take_number(line, 16));
}

/* From "7f00-7f80 r--s 00001000 00:2a 456   /path". */
static int parse_mapping(void *context, char *line)
{
	const struct visitor *visitor = context;
	struct proc_mapping mapping;

	/* NOLINTBEGIN(performance-no-int-to-ptr) */
	mapping.start = (char *)take_number(&line, 16);
	mapping.end = (char *)take_number(&line, 16);
	/* NOLINTEND(performance-no-int-to-ptr) */
	if (strnlen(mapping.access = line, 4) < 4)
		return 0;
	line += 4;
	mapping.offset = take_number(&line, 16);
	mapping.device = take_device(&line);
	mapping.inode = take_number(&line, 10);
	mapping.path = line + strspn(line, " ");
	return *mapping.path ? visitor->mapping(visitor->context, &mapping) : 0;
}

int proc_each_mapping(const char *process, int (*visit)(void *context, const struct proc_mapping *),
                      void *context)
{
	return proc_each_line(process, "maps", parse_mapping, &(struct visitor){visit, NULL, context});
}

/* From "1: POSIX ADVISORY READ 123 08:01:456 0 EOF": the process, the file, and the first and last bytes. A
 * line with an arrow is one that waits. */
static int parse_lock(void *context, char *line)
{
	const struct visitor *visitor = context;
	char *shared = strstr(line, " READ "), *rest = shared ? shared : strstr(line, " WRITE ");

	if (!rest || !strstr(line, "ADVISORY") || strstr(line, "->"))
		return 0;
	struct proc_lock lock = {strstr(line, "FLOCK")    ? PROC_FLOCK
	                         : strstr(line, "OFDLCK") ? PROC_OPEN_FILE_LOCK
	                                                  : PROC_POSIX_LOCK,
	                         .range = {.l_type = shared ? F_RDLCK : F_WRLCK, .l_whence = SEEK_SET}};
	rest = strchr(rest + 1, ' ');
	lock.range.l_pid = (pid_t)take_number(&rest, 10);
	lock.device = take_device(&rest);
	lock.inode = take_number(&rest, 10);
	uint64_t first = take_number(&rest, 10);
	lock.range.l_start = (off_t)first;
	lock.range.l_len = strchr(rest, 'E') ? 0 : (off_t)(take_number(&rest, 10) - first + 1);
	return visitor->lock(visitor->context, &lock);
}

int proc_each_lock(int fd, int (*visit)(void *context, const struct proc_lock *), void *context)
{
	char number[16];

	digits_decimal(number, (unsigned)fd);
	return proc_each_line(fd < 0 ? "." : "self/fdinfo", fd < 0 ? "locks" : number, parse_lock,
	                      &(struct visitor){NULL, visit, context});
}

bool proc_lists_locks(void)
{
	return syscall(SYS_faccessat, AT_FDCWD, "/proc/locks", F_OK) == 0;
}
