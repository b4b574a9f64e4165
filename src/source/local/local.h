/* The plain-path source, shared between folder.c (reading) and folder-list.c (listing). */
#pragma once

#include "base/clock.h"
#include "source/source.h"

struct folder {
	struct source source; /* `name` is the absolute path */
	struct source_config config;
	bool closing;

	/* SOURCE, or a file in it, is not on a local disk: calls block a thread rather than risk the loop. */
	bool remote;
	dev_t device; /* of the last file read */

	size_t listings; /* on the pool */
	struct list waiting_listings;
	struct list urgent, ordinary, active; /* reads */
	size_t active_count, depth;
	struct loop_timer sweeper;
};

void folder_probe(struct source *source, struct source_list *request);
void folder_list(struct source *source, struct source_list *request);

/* The caller frees it. */
char *folder_full_path(const struct folder *f, const char *path);

static inline struct folder *folder_of(struct source *source)
{
	return container_of(source, struct folder, source);
}

static inline uint64_t folder_version(int64_t seconds, uint64_t nanoseconds)
{
	return (uint64_t)seconds * SECOND + nanoseconds;
}
