/* The table of lazy mappings: which addresses stand for which bytes of which file. All but region_overlaps
 * need the lock. Addresses and lengths are whole pages. */
#pragma once

#include "preload/mount.h"

/* Pages of one mapping that have one protection, and haven't been written. */
struct region {
	char *start, *end;
	const struct view *view;
	uint32_t node;
	uint64_t offset; /* in the file, of `start` */
	int protection, flags;
	bool filled; /* some of it is */
	/* A page mapped from a pinned descriptor of this copy of the cache file, or NULL. The table unmaps it
	 * when no region has it any more. */
	void *pin;
	uint64_t pinned_copy;
};

/* Any thread may call. It costs one load in a process with no lazy mapping. */
bool region_overlaps(const void *start, size_t length);

/* Pointers are good until the table changes. */
struct region *region_at(const char *address);
/* The one after `previous`, in no order, or with NULL the first. */
struct region *region_next(struct region *previous);
/* Grows whenever the table changes. */
uint64_t region_serial(void);

/* Makes sure that no region crosses either end of the range, and that one more can be added. False if the
 * table is full. */
bool region_split(char *start, size_t length);
/* These two come after region_split. */
void region_add(const struct region *region);
void region_remove(const char *start, size_t length);

void region_set_pin(struct region *region, void *pin, uint64_t copy);
