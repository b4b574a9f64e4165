/* Writing one shard. Each format is one file and one line in writer.c.
 *
 * A writer's bytes depend only on the paths and contents that it is given: no time, owner or mode goes in.
 * Files come sorted by path, and their bytes are stored plainly, so that each is one byte range of the shard.
 */
#pragma once

#include "archive/side-index.h"
#include "pack/sink.h"

/* Each format's own struct starts with this, and is zeroed. */
struct shard {
	char *path;
	struct sink sink; /* its failures are the caller's to report */
	struct side_index_writer index;
	uint64_t files;
	uint64_t held_back; /* about how many bytes are yet to reach the sink, the side index apart */
};

struct shard_label {
	const char *text; /* not terminated; NULL for a file in no class */
	size_t length;
};

struct shard_writer {
	const char *name;  /* for --format, and the extension */
	const char *lacks; /* the library that this build was made without, or NULL */
	size_t struct_size;
	uint64_t max_file_size;
	int (*begin)(struct shard *shard, struct error *error); /* optional */
	int (*add_file)(struct shard *shard, const struct walk_file *file, struct shard_label label,
	                struct error *error);
	void (*add_empty_folder)(struct shard *shard, const char *path);
	int (*finish)(struct shard *shard, struct error *error);
	void (*release)(struct shard *shard); /* optional; finished or not */
};

extern const struct shard_writer tar_writer, zip_writer, parquet_writer, lmdb_writer, msgpack_writer;

/* NULL if there is no such format. */
const struct shard_writer *writer_find(const char *name);

/* `add_empty_folder` for formats that have no folders: it is kept in the side index alone. */
void writer_index_folder(struct shard *shard, const char *path);
/* Adds the file's bytes to the sink, and their place to the side index. */
int writer_copy_file(struct shard *shard, const struct walk_file *file, struct error *error);
/* Completes the side index and adds it to the sink. */
void writer_add_index(struct shard *shard, uint64_t alignment, uint64_t stamp);
