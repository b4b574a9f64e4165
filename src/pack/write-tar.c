/* GNU tar, whose long names are plain bytes where pax's must be UTF-8. The side index follows the end marker
 * directly: readers stop before it, and appending to the archive overwrites its start. */
#include <string.h>

#include "archive/tar/tar.h"
#include "base/mem.h"
#include "pack/writer.h"

#define MTIME 946684800 /* 2000-01-01; GNU tar warns about 0 */

/* Octal digits and a NUL; or, if those are too few, base 256. */
static void put_number(char *field, size_t width, uint64_t value)
{
	if (value >> 3 * (width - 1)) {
		for (size_t i = width; i > 1; i--, value >>= 8)
			field[i - 1] = (char)value;
		field[0] = (char)0x80;
		return;
	}
	field[width - 1] = '\0';
	for (size_t i = width - 1; i > 0; i--, value >>= 3)
		field[i - 1] = (char)('0' + (value & 7));
}

static void add_block(struct sink *sink, const char *name, size_t length, char type, uint64_t size)
{
	struct tar_header h = {
	    .uid = "0000000", .gid = "0000000", .type = type, .magic = "ustar ", .version = " "};
	const uint8_t *bytes = (const uint8_t *)&h;
	unsigned sum = 0;

	memcpy(h.name, name, min_u64(length, sizeof(h.name)));
	put_number(h.mode, sizeof(h.mode), type == '5' ? 0755 : 0644);
	put_number(h.size, sizeof(h.size), size);
	put_number(h.mtime, sizeof(h.mtime), MTIME);
	memset(h.checksum, ' ', sizeof(h.checksum));
	for (size_t i = 0; i < sizeof(h); i++)
		sum += bytes[i];
	put_number(h.checksum, sizeof(h.checksum) - 1, sum);
	sink_add(sink, &h, sizeof(h));
}

static void pad(struct sink *sink)
{
	sink_add_zeros(sink, -sink->offset % TAR_BLOCK);
}

static void add_header(struct sink *sink, const char *name, size_t length, char type, uint64_t size)
{
	static const char long_name[] = "././@LongLink";

	if (length > sizeof(((struct tar_header *)NULL)->name)) {
		add_block(sink, long_name, strlen(long_name), 'L', length + 1);
		sink_add(sink, name, length + 1);
		pad(sink);
	}
	add_block(sink, name, length, type, size);
}

static int tar_add_file(struct shard *shard, const struct walk_file *file, UNUSED struct shard_label label,
                        struct error *error)
{
	add_header(&shard->sink, file->path, file->path_length, '0', file->size);

	int status = writer_copy_file(shard, file, error);
	pad(&shard->sink);
	return status;
}

static void tar_add_empty_folder(struct shard *shard, const char *path)
{
	AUTO_FREE char *name = mem_printf("%s/", path);

	add_header(&shard->sink, name, strlen(name), '5', 0);
	writer_index_folder(shard, path);
}

static int tar_finish(struct shard *shard, UNUSED struct error *error)
{
	sink_add_zeros(&shard->sink, UINT64_C(2) * TAR_BLOCK);
	writer_add_index(shard, TAR_BLOCK, 0);
	return 0;
}

const struct shard_writer tar_writer = {
    .name = "tar",
    .struct_size = sizeof(struct shard),
    .max_file_size = UINT64_MAX,
    .add_file = tar_add_file,
    .add_empty_folder = tar_add_empty_folder,
    .finish = tar_finish,
};
