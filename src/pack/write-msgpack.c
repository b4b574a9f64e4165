/* A stream of maps with `path`, `label` and `image`. */
#include <string.h>

#include "archive/msgpack/msgpack.h"
#include "base/utf8.h"
#include "pack/writer.h"

#define FIELDS 3

struct msgpack_shard {
	struct shard shard;
	struct buffer head;
	uint64_t count_offset; /* of the byte that says how many fields the last record has */
	uint8_t count_byte;
};

/* The header of a string or of bytes: each kind has three tags in a row, for lengths of 1, 2 and 4 bytes. */
static void add_length(struct buffer *b, enum msgpack_tag first, uint64_t length)
{
	unsigned step = (unsigned)(length > UINT8_MAX) + (length > UINT16_MAX);

	buffer_add_le(b, first + step, 1);
	buffer_add_be(b, length, 1U << step);
}

/* A name that isn't UTF-8 goes as bytes, since a decoder would refuse it as a string. */
static void add_text(struct buffer *b, const char *text, size_t length)
{
	if (utf8_prefix(text, length) < length)
		add_length(b, MSGPACK_BIN8, length);
	else if (length < 32)
		buffer_add_le(b, MSGPACK_FIXSTR + length, 1);
	else
		add_length(b, MSGPACK_STR8, length);
	buffer_add(b, text, length);
}

static void add_key(struct buffer *b, const char *key)
{
	add_text(b, key, strlen(key));
}

static void emit_head(struct msgpack_shard *m)
{
	sink_add(&m->shard.sink, m->head.data, m->head.size);
	buffer_cut(&m->head, 0);
}

/* Leaves all that comes before the image's value in `head`. */
static void begin_record(struct msgpack_shard *m, const char *path, size_t length, struct shard_label label)
{
	struct buffer *b = &m->head;

	if (m->shard.sink.offset == 0) {
		m->count_offset = MSGPACK_PACKED_COUNT_OFFSET;
		m->count_byte = FIELDS;
		buffer_add(b, MSGPACK_PACKED_START, MSGPACK_PACKED_START_SIZE);
	} else {
		m->count_offset = m->shard.sink.offset;
		m->count_byte = MSGPACK_FIXMAP + FIELDS;
		buffer_add_le(b, m->count_byte, 1);
		add_key(b, "path");
	}
	add_text(b, path, length);
	add_key(b, "label");
	if (label.text)
		add_text(b, label.text, label.length);
	else
		buffer_add_le(b, MSGPACK_NIL, 1);
	add_key(b, "image");
}

static int msgpack_add_file(struct shard *shard, const struct walk_file *file, struct shard_label label,
                            struct error *error)
{
	struct msgpack_shard *m = container_of(shard, struct msgpack_shard, shard);

	begin_record(m, file->path, file->path_length, label);
	add_length(&m->head, MSGPACK_BIN8, file->size);
	emit_head(m);
	return writer_copy_file(shard, file, error);
}

static int msgpack_finish(struct shard *shard, UNUSED struct error *error)
{
	struct msgpack_shard *m = container_of(shard, struct msgpack_shard, shard);

	/* With only empty folders to keep, the side index still needs a record to be in. */
	if (shard->files == 0) {
		begin_record(m, "", 0, (struct shard_label){0});
		buffer_add_le(&m->head, MSGPACK_NIL, 1);
	}
	add_key(&m->head, MSGPACK_INDEX_KEY);
	buffer_add_le(&m->head, MSGPACK_BIN8 + 2, 1);
	side_index_finish(&shard->index, shard->sink.offset + m->head.size + 4, 1, 0);
	buffer_add_be(&m->head, shard->index.bytes.size, 4);
	emit_head(m);
	sink_add(&shard->sink, shard->index.bytes.data, shard->index.bytes.size);
	m->count_byte++;
	sink_patch(&shard->sink, m->count_offset, &m->count_byte, 1);
	return 0;
}

static void msgpack_release(struct shard *shard)
{
	buffer_free(&container_of(shard, struct msgpack_shard, shard)->head);
}

const struct shard_writer msgpack_writer = {
    .name = "msgpack",
    .struct_size = sizeof(struct msgpack_shard),
    .max_file_size = UINT32_MAX,
    .add_file = msgpack_add_file,
    .add_empty_folder = writer_index_folder,
    .finish = msgpack_finish,
    .release = msgpack_release,
};
