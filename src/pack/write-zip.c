/* Zip with stored members, and zip64 where a number needs it. The central directory is its side index. */
#include "pack/writer.h"

#ifdef HAVE_ZLIB

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <zlib.h>

#include "archive/zip/zip.h"
#include "base/mem.h"
#include "base/utf8.h"

#define LOCAL_CRC_OFFSET 14
#define VERSION_PLAIN 20
#define VERSION_ZIP64 45
#define MADE_ON_UNIX (3 << 8 | VERSION_ZIP64)
#define FLAG_UTF8 0x800
#define DATE (20 << 9 | 1 << 5 | 1) /* 2000-01-01 */
#define DOS_FOLDER 0x10

struct zip_shard {
	struct shard shard;
	struct buffer local, central;
	uint64_t entries;
};

struct entry {
	const char *name;
	size_t length;
	uint64_t size, offset;
	uint32_t crc, attributes;
};

static bool is_wide(const struct entry *e)
{
	return e->size >= UINT32_MAX || e->offset >= UINT32_MAX;
}

/* The fields that the two kinds of header share. */
static void add_common(struct buffer *b, const struct entry *e, unsigned wide_fields)
{
	buffer_add_le(b, is_wide(e) ? VERSION_ZIP64 : VERSION_PLAIN, 2);
	buffer_add_le(b, utf8_prefix(e->name, e->length) == e->length ? FLAG_UTF8 : 0, 2);
	buffer_add_le(b, 0, 4); /* stored, at midnight */
	buffer_add_le(b, DATE, 2);
	buffer_add_le(b, e->crc, 4);
	buffer_add_le(b, wide_fields ? UINT32_MAX : e->size, 4);
	buffer_add_le(b, wide_fields ? UINT32_MAX : e->size, 4);
	buffer_add_le(b, e->length, 2);
	buffer_add_le(b, wide_fields ? 4 + 8 * wide_fields : 0, 2);
}

static void add_name_and_extra(struct buffer *b, const struct entry *e, unsigned wide_fields)
{
	const uint64_t fields[] = {e->size, e->size, e->offset};

	buffer_add(b, e->name, e->length);
	if (wide_fields == 0)
		return;
	buffer_add_le(b, 1, 2);
	buffer_add_le(b, UINT64_C(8) * wide_fields, 2);
	for (unsigned i = 0; i < wide_fields; i++)
		buffer_add_le(b, fields[i], 8);
}

static void add_local(struct zip_shard *z, struct entry *e)
{
	unsigned wide_fields = e->size >= UINT32_MAX ? 2 : 0;

	e->offset = z->shard.sink.offset;
	buffer_cut(&z->local, 0);
	buffer_add_le(&z->local, ZIP_LOCAL_SIGNATURE, 4);
	add_common(&z->local, e, wide_fields);
	add_name_and_extra(&z->local, e, wide_fields);
	sink_add(&z->shard.sink, z->local.data, z->local.size);
}

static void add_central(struct zip_shard *z, const struct entry *e)
{
	unsigned wide_fields = is_wide(e) ? 3 : 0;
	struct buffer *b = &z->central;

	buffer_add_le(b, ZIP_ENTRY_SIGNATURE, 4);
	buffer_add_le(b, MADE_ON_UNIX, 2);
	add_common(b, e, wide_fields);
	buffer_add_le(b, 0, 6); /* no comment, the first disk, binary */
	buffer_add_le(b, e->attributes, 4);
	buffer_add_le(b, wide_fields ? UINT32_MAX : e->offset, 4);
	add_name_and_extra(b, e, wide_fields);
	z->entries++;
	z->shard.held_back = b->size;
}

static void update_crc(void *context, const void *data, size_t size)
{
	struct entry *e = context;

	e->crc = (uint32_t)crc32_z(e->crc, data, size);
}

static int zip_add_file(struct shard *shard, const struct walk_file *file, UNUSED struct shard_label label,
                        struct error *error)
{
	struct zip_shard *z = container_of(shard, struct zip_shard, shard);
	struct entry e = {.name = file->path,
	                  .length = file->path_length,
	                  .size = file->size,
	                  .attributes = (uint32_t)(S_IFREG | 0644) << 16};

	if (strncmp(e.name, "__MACOSX/", strlen("__MACOSX/")) == 0 || strstr(e.name, "/__MACOSX/"))
		return error_set(error, -ENOTSUP,
		                 "%s/%s: a mount hides __MACOSX in a zip; remove that folder, or use tar",
		                 file->root, file->path);
	add_local(z, &e);

	int status = sink_add_file(&shard->sink, file, update_crc, &e, error);
	uint32_t crc = htole32(e.crc);
	sink_patch(&shard->sink, e.offset + LOCAL_CRC_OFFSET, &crc, sizeof(crc));
	add_central(z, &e);
	return status;
}

static void zip_add_empty_folder(struct shard *shard, const char *path)
{
	struct zip_shard *z = container_of(shard, struct zip_shard, shard);
	AUTO_FREE char *name = mem_printf("%s/", path);
	struct entry e = {.name = name,
	                  .length = strlen(name),
	                  .attributes = (uint32_t)(S_IFDIR | 0755) << 16 | DOS_FOLDER};

	add_local(z, &e);
	add_central(z, &e);
}

static void add_zip64_end(struct buffer *b, uint64_t entries, uint64_t size, uint64_t start)
{
	buffer_add_le(b, ZIP_END64_SIGNATURE, 4);
	buffer_add_le(b, 44, 8); /* the rest of this record */
	buffer_add_le(b, MADE_ON_UNIX, 2);
	buffer_add_le(b, VERSION_ZIP64, 2);
	buffer_add_le(b, 0, 8); /* the first disk, twice */
	buffer_add_le(b, entries, 8);
	buffer_add_le(b, entries, 8);
	buffer_add_le(b, size, 8);
	buffer_add_le(b, start, 8);

	buffer_add_le(b, ZIP_LOCATOR_SIGNATURE, 4);
	buffer_add_le(b, 0, 4);
	buffer_add_le(b, start + size, 8);
	buffer_add_le(b, 1, 4); /* disks */
}

static int zip_finish(struct shard *shard, UNUSED struct error *error)
{
	struct zip_shard *z = container_of(shard, struct zip_shard, shard);
	struct buffer *b = &z->central;
	uint64_t start = shard->sink.offset;
	uint64_t size = b->size;

	if (z->entries >= UINT16_MAX || start + size >= UINT32_MAX)
		add_zip64_end(b, z->entries, size, start);
	buffer_add_le(b, ZIP_END_SIGNATURE, 4);
	buffer_add_le(b, 0, 4); /* the first disk, twice */
	buffer_add_le(b, min_u64(z->entries, UINT16_MAX), 2);
	buffer_add_le(b, min_u64(z->entries, UINT16_MAX), 2);
	buffer_add_le(b, min_u64(size, UINT32_MAX), 4);
	buffer_add_le(b, min_u64(start, UINT32_MAX), 4);
	buffer_add_le(b, 0, 2); /* no comment */
	sink_add(&shard->sink, b->data, b->size);
	return 0;
}

static void zip_release(struct shard *shard)
{
	struct zip_shard *z = container_of(shard, struct zip_shard, shard);

	buffer_free(&z->local);
	buffer_free(&z->central);
}

const struct shard_writer zip_writer = {
    .name = "zip",
    .struct_size = sizeof(struct zip_shard),
    .max_file_size = UINT64_MAX,
    .add_file = zip_add_file,
    .add_empty_folder = zip_add_empty_folder,
    .finish = zip_finish,
    .release = zip_release,
};

#else

const struct shard_writer zip_writer = {.name = "zip", .lacks = "zlib"};

#endif
