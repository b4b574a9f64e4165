#include "pack/writer.h"

#include <string.h>
#include <strings.h>

const struct shard_writer *writer_find(const char *name)
{
	static const struct shard_writer *const writers[] = {
	    &tar_writer, &zip_writer, &parquet_writer, &lmdb_writer, &msgpack_writer,
	};

	for (size_t i = 0; i < ARRAY_SIZE(writers); i++)
		if (strcasecmp(name, writers[i]->name) == 0)
			return writers[i];
	return NULL;
}

void writer_index_folder(struct shard *shard, const char *path)
{
	side_index_add_folder(&shard->index, path, strlen(path));
}

int writer_copy_file(struct shard *shard, const struct walk_file *file, struct error *error)
{
	side_index_add_file(&shard->index, file->path, file->path_length, shard->sink.offset, file->size);
	return sink_add_file(&shard->sink, file, NULL, NULL, error);
}

void writer_add_index(struct shard *shard, uint64_t alignment, uint64_t stamp)
{
	side_index_finish(&shard->index, shard->sink.offset, alignment, stamp);
	sink_add(&shard->sink, shard->index.bytes.data, shard->index.bytes.size);
}
