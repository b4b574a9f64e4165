/* The latest opens, in a file beside the control socket. From it a Python process learns that it is missing
 * files, and which, so that it can look for their order; see src/python/mdsfs/_search/opens.py.
 *
 * The server's loop thread writes, and never waits: an entry is only a hint, and may be overwritten as it is
 * read. A miss changes the file's mtime, so a process that only polls needs no descriptor and no library.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>

#define OPENS_NAME "opens"
#define OPENS_VERSION 1
#define OPENS_SIZE 2048

enum opens_flags {
	/* It wasn't here, and no schedule had it; or it is large, not all here, and at most a search's had.
	 */
	OPENS_MISSED = 1,
	OPENS_ANNOUNCED = 2, /* a schedule had it that didn't come from a search */
	OPENS_LARGE = 4,
};

struct opens_entry {
	uint32_t node, flags;
	uint32_t pid, parent;
};

struct opens_file {
	uint32_t version, size;
	_Atomic uint64_t count; /* entry N is at N % size; stored with release after it */
	char mount_point[PATH_MAX];
	struct opens_entry entries[OPENS_SIZE];
};

/* Zeroed records nothing. */
struct opens {
	struct opens_file *file;
	int fd;
};

/* Takes over `fd`, which may be negative, and goes on from an earlier server's entries. It can't fail: with
 * no file, nobody searches. */
void opens_start(struct opens *opens, int fd, const char *mount_point);
void opens_stop(struct opens *opens);
void opens_add(struct opens *opens, struct opens_entry entry);
