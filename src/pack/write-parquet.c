/* Parquet with the columns `image`, `label` and `path`: plain, uncompressed, one page to a column chunk.
 * Row groups are small, since other readers fetch a whole one for a single row. The side index lies between
 * the last row group and the footer. */
#include <endian.h>
#include <string.h>

#include "archive/parquet/spec.h"
#include "archive/parquet/thrift.h"
#include "archive/varint.h"
#include "base/utf8.h"
#include "pack/writer.h"

#define GROUP_BYTES MIB

enum column {
	IMAGE,
	LABEL,
	PATH,
	COLUMNS
};

static const char *const column_names[COLUMNS] = {"image", "label", "path"};

struct parquet_shard {
	struct shard shard;
	struct thrift_writer header, groups;
	uint64_t group_count;

	/* The row group in hand. Its images are in the sink already. */
	uint64_t start, first_image, rows;
	struct buffer levels, labels, paths;
	uint64_t run; /* the last rows, all `labelled` or all not, which aren't in `levels` yet */
	bool labelled;
};

/* Its size is the same whatever the numbers. */
static const struct buffer *page_header(struct parquet_shard *p, uint64_t size)
{
	struct thrift_writer *w = &p->header;

	buffer_cut(&w->bytes, 0);
	thrift_add_number(w, HEADER_TYPE, THRIFT_I32, PARQUET_DATA_PAGE);
	thrift_add_wide_i32(w, HEADER_SIZE, (uint32_t)size);
	thrift_add_wide_i32(w, HEADER_STORED_SIZE, (uint32_t)size);
	thrift_begin_struct(w, HEADER_DATA);
	thrift_add_wide_i32(w, DATA_VALUES, (uint32_t)p->rows);
	thrift_add_number(w, DATA_ENCODING, THRIFT_I32, PARQUET_PLAIN);
	thrift_add_number(w, DATA_DEFINITION_ENCODING, THRIFT_I32, PARQUET_RLE);
	thrift_add_number(w, DATA_REPETITION_ENCODING, THRIFT_I32, PARQUET_RLE);
	thrift_end_struct(w);
	thrift_end_struct(w);
	return &w->bytes;
}

static void emit(struct parquet_shard *p, const struct buffer *bytes)
{
	sink_add(&p->shard.sink, bytes->data, bytes->size);
}

static void emit_length(struct parquet_shard *p, uint64_t length)
{
	uint32_t bytes = htole32((uint32_t)length);

	sink_add(&p->shard.sink, &bytes, sizeof(bytes));
}

static void describe_chunk(struct parquet_shard *p, enum column column, uint64_t start, uint64_t end)
{
	struct thrift_writer *w = &p->groups;

	thrift_begin_struct(w, THRIFT_ELEMENT);
	thrift_add_number(w, CHUNK_FILE_OFFSET, THRIFT_I64, 0);
	thrift_begin_struct(w, CHUNK_COLUMN);
	thrift_add_number(w, COLUMN_TYPE, THRIFT_I32, PARQUET_BYTE_ARRAY);
	thrift_begin_list(w, COLUMN_ENCODINGS, THRIFT_I32, 2);
	thrift_add_number(w, THRIFT_ELEMENT, THRIFT_I32, PARQUET_PLAIN);
	thrift_add_number(w, THRIFT_ELEMENT, THRIFT_I32, PARQUET_RLE);
	thrift_begin_list(w, COLUMN_PATH, THRIFT_BINARY, 1);
	thrift_add_text(w, THRIFT_ELEMENT, column_names[column]);
	thrift_add_number(w, COLUMN_COMPRESSION, THRIFT_I32, PARQUET_UNCOMPRESSED);
	thrift_add_number(w, COLUMN_VALUES, THRIFT_I64, (int64_t)p->rows);
	thrift_add_number(w, COLUMN_SIZE, THRIFT_I64, (int64_t)(end - start));
	thrift_add_number(w, COLUMN_STORED_SIZE, THRIFT_I64, (int64_t)(end - start));
	thrift_add_number(w, COLUMN_DATA_OFFSET, THRIFT_I64, (int64_t)start);
	thrift_end_struct(w);
	thrift_end_struct(w);
}

static void describe_group(struct parquet_shard *p, const uint64_t bounds[COLUMNS + 1])
{
	struct thrift_writer *w = &p->groups;

	thrift_begin_list(w, GROUP_CHUNKS, THRIFT_STRUCT, COLUMNS);
	for (enum column column = 0; column < COLUMNS; column++)
		describe_chunk(p, column, bounds[column], bounds[column + 1]);
	thrift_add_number(w, GROUP_SIZE, THRIFT_I64, (int64_t)(bounds[COLUMNS] - bounds[0]));
	thrift_add_number(w, GROUP_ROWS, THRIFT_I64, (int64_t)p->rows);
	thrift_end_struct(w);
	p->group_count++;
}

static void end_run(struct parquet_shard *p)
{
	if (p->run == 0)
		return;
	varint_add(&p->levels, p->run << 1);
	buffer_add_le(&p->levels, p->labelled, 1);
	p->run = 0;
}

static void end_group(struct parquet_shard *p)
{
	struct sink *sink = &p->shard.sink;
	uint64_t bounds[COLUMNS + 1] = {[IMAGE] = p->start, [LABEL] = sink->offset};
	const struct buffer *header = page_header(p, sink->offset - p->first_image);

	sink_patch(sink, p->start, header->data, header->size);

	end_run(p);
	emit(p, page_header(p, sizeof(uint32_t) + p->levels.size + p->labels.size));
	emit_length(p, p->levels.size);
	emit(p, &p->levels);
	emit(p, &p->labels);

	bounds[PATH] = sink->offset;
	emit(p, page_header(p, p->paths.size));
	emit(p, &p->paths);

	bounds[COLUMNS] = sink->offset;
	describe_group(p, bounds);
	buffer_cut(&p->levels, 0);
	buffer_cut(&p->labels, 0);
	buffer_cut(&p->paths, 0);
	p->rows = 0;
}

/* Readers refuse a string that isn't UTF-8, so other bytes become %XX. The side index has the real name. */
static void add_string(struct buffer *column, const char *text, size_t length)
{
	size_t start = column->size;

	buffer_add_le(column, 0, sizeof(uint32_t));
	for (size_t at = 0; at < length;) {
		size_t good = utf8_prefix(text + at, length - at);

		buffer_add(column, text + at, good);
		at += good;
		if (at < length)
			buffer_printf(column, "%%%02X", (uint8_t)text[at++]);
	}

	uint32_t size = htole32((uint32_t)(column->size - start - sizeof(size)));
	memcpy(column->data + start, &size, sizeof(size));
}

static void add_label(struct parquet_shard *p, struct shard_label label)
{
	if (p->labelled != (label.text != NULL))
		end_run(p);
	p->labelled = label.text != NULL;
	p->run++;
	if (label.text)
		add_string(&p->labels, label.text, label.length);
}

static int parquet_begin(struct shard *shard, UNUSED struct error *error)
{
	sink_add(&shard->sink, PARQUET_MAGIC, PARQUET_MAGIC_SIZE);
	return 0;
}

static int parquet_add_file(struct shard *shard, const struct walk_file *file, struct shard_label label,
                            struct error *error)
{
	struct parquet_shard *p = container_of(shard, struct parquet_shard, shard);

	if (p->rows > 0 && shard->sink.offset - p->start + p->paths.size >= GROUP_BYTES)
		end_group(p);
	if (p->rows == 0) {
		p->start = shard->sink.offset;
		emit(p, page_header(p, 0));
		p->first_image = shard->sink.offset;
	}
	p->rows++;
	add_label(p, label);
	add_string(&p->paths, file->path, file->path_length);
	shard->held_back = p->labels.size + p->paths.size + p->groups.bytes.size;
	emit_length(p, file->size);
	return writer_copy_file(shard, file, error);
}

static void describe_schema(struct thrift_writer *w)
{
	thrift_begin_list(w, FILE_SCHEMA, THRIFT_STRUCT, 1 + COLUMNS);
	thrift_begin_struct(w, THRIFT_ELEMENT);
	thrift_add_text(w, SCHEMA_NAME, "schema");
	thrift_add_number(w, SCHEMA_CHILDREN, THRIFT_I32, COLUMNS);
	thrift_end_struct(w);
	for (enum column column = 0; column < COLUMNS; column++) {
		thrift_begin_struct(w, THRIFT_ELEMENT);
		thrift_add_number(w, SCHEMA_TYPE, THRIFT_I32, PARQUET_BYTE_ARRAY);
		thrift_add_number(w, SCHEMA_REPETITION, THRIFT_I32,
		                  column == LABEL ? PARQUET_OPTIONAL : PARQUET_REQUIRED);
		thrift_add_text(w, SCHEMA_NAME, column_names[column]);
		if (column != IMAGE)
			thrift_add_number(w, SCHEMA_CONVERTED_TYPE, THRIFT_I32, PARQUET_UTF8);
		thrift_end_struct(w);
	}
}

static int parquet_finish(struct shard *shard, UNUSED struct error *error)
{
	struct parquet_shard *p = container_of(shard, struct parquet_shard, shard);
	struct thrift_writer footer = {0};

	if (p->rows > 0)
		end_group(p);
	writer_add_index(shard, 1, 0);

	thrift_add_number(&footer, FILE_VERSION, THRIFT_I32, 1);
	describe_schema(&footer);
	thrift_add_number(&footer, FILE_ROWS, THRIFT_I64, (int64_t)shard->files);
	thrift_begin_list(&footer, FILE_ROW_GROUPS, THRIFT_STRUCT, p->group_count);
	buffer_add(&footer.bytes, p->groups.bytes.data, p->groups.bytes.size);
	thrift_add_text(&footer, FILE_CREATED_BY, "mdsfs");
	thrift_end_struct(&footer);
	emit(p, &footer.bytes);
	emit_length(p, footer.bytes.size);
	sink_add(&shard->sink, PARQUET_MAGIC, PARQUET_MAGIC_SIZE);
	buffer_free(&footer.bytes);
	return 0;
}

static void parquet_release(struct shard *shard)
{
	struct parquet_shard *p = container_of(shard, struct parquet_shard, shard);

	buffer_free(&p->header.bytes);
	buffer_free(&p->groups.bytes);
	buffer_free(&p->levels);
	buffer_free(&p->labels);
	buffer_free(&p->paths);
}

const struct shard_writer parquet_writer = {
    .name = "parquet",
    .struct_size = sizeof(struct parquet_shard),
    .max_file_size = GIB,
    .begin = parquet_begin,
    .add_file = parquet_add_file,
    .add_empty_folder = writer_index_folder,
    .finish = parquet_finish,
    .release = parquet_release,
};
