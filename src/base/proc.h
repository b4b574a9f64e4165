/* Reading /proc, and folders, from a guest in another's process. These make their own system calls and
 * allocate nothing, so they pass through no hook, and are safe in a signal handler. They overwrite errno.
 *
 * Each proc_each_ function calls `visit` until that gives other than 0, and returns what it gave.
 */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#include "base/digits.h"

#define PROC_LINK_SIZE 32

/* Writes "/proc/self/fd/N", and returns it. */
static inline char *proc_descriptor_link(int fd, char link[PROC_LINK_SIZE])
{
	digits_decimal(stpcpy(link, "/proc/self/fd/"), (unsigned)fd);
	return link;
}

/* The same in a buffer that lasts to the end of the block. */
#define PROC_LINK(fd) proc_descriptor_link(fd, (char[PROC_LINK_SIZE]){0})

/* Returns a new open file for what a descriptor stands for, or -errno. */
int proc_reopen(int fd, int flags);

struct proc_name {
	uint64_t inode;
	int64_t offset;
	uint16_t size;
	uint8_t type;
	char name[];
};

/* All but "." and "..", of any folder. A missing folder is an empty one; other failures give -errno. */
int proc_each_name(int base, const char *path,
                   int (*visit)(void *context, int folder, const struct proc_name *), void *context);

/* Of /proc/PROCESS/FILE. One that can't be read has none. A line longer than any path loses its middle. */
int proc_each_line(const char *process, const char *file, int (*visit)(void *context, char *line),
                   void *context);

struct proc_mapping {
	char *start, *end;
	const char *access; /* such as "r--s" */
	uint64_t offset, inode;
	dev_t device;
	const char *path; /* or another name, such as "[heap]" */
};

/* Those that have a name. `process` is a number, or "self". */
int proc_each_mapping(const char *process, int (*visit)(void *context, const struct proc_mapping *),
                      void *context);

struct proc_lock {
	enum {
		PROC_FLOCK,
		PROC_POSIX_LOCK,
		PROC_OPEN_FILE_LOCK
	} kind;
	struct flock range; /* with no length if it goes on for ever */
	dev_t device;
	ino_t inode;
};

#define PROC_ALL_LOCKS (-1)

/* Those that this process took through a descriptor, or with PROC_ALL_LOCKS everybody's. The kernel takes
 * milliseconds to begin the latter. */
int proc_each_lock(int fd, int (*visit)(void *context, const struct proc_lock *), void *context);
/* gVisor doesn't. */
bool proc_lists_locks(void);
