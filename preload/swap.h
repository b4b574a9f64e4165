/* Putting a source file's copy in place of this process's descriptors and shared mappings of the file. Any
 * thread may call, also from a signal handler. */
#pragma once

#include "preload/mount.h"

/* Keeps open's access mode and O_DSYNC with an open file, where they outlast dup, fork and exec. */
void swap_tag(int fd, int flags);
/* Those flags, or 0. Keeps errno. */
int swap_tag_of(int fd);

struct swapped {
	int status;
	bool any;
	bool read_mapping; /* bytes had been read through a mapping that can't be written */
};

struct swapped swap_to_copy(const struct view *view, uint32_t node, const char *copy);

void swap_each_descriptor(void (*visit)(void *context, int fd), void *context);
