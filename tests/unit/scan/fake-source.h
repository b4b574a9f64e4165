/* A source in memory that answers in a shuffled order, and can say what no real server would. */
#pragma once

#include "scan/snapshot.h"

struct fake_file {
	const char *path; /* with a final slash for a folder; each folder needs its own row */
	const void *data;
	uint64_t size, version;
	const char *name;      /* what the listing says, if not the path's last name */
	const char *real_path; /* of a link to a folder */
};

struct fake_source {
	struct source source;
	struct loop *loop;
	const struct fake_file *files; /* ends with a zeroed one */
	unsigned seed;
	uint64_t lists, reads, bytes;
};

void fake_source_init(struct fake_source *fake, struct loop *loop, const struct fake_file *files);

struct fake_snapshot {
	const struct fake_file *files;
	struct snapshot_options options;
	const struct index *saved;
	bool keep_numbers;
	unsigned seed;

	struct index index; /* verified */
	struct error error;
	uint64_t lists, reads;
};

int fake_snapshot_take(struct fake_snapshot *snapshot);
/* Every listed path in order, with a space after each; valid until the next call. */
const char *fake_tree_text(const struct index *index);
/* For --include and --exclude: a view of an array of globs, which must not be freed. */
#define GLOBS(...)                                                                                           \
	((struct buffer){.data = (char *)(const char *[]){__VA_ARGS__},                                      \
	                 .size = sizeof((const char *[]){__VA_ARGS__})})
