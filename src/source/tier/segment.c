#include "source/tier/segment.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "base/cursor.h"

#define MAGIC "mdsfsseg"
#define MAGIC_SIZE (sizeof(MAGIC) - 1)
#define CHECKSUM_SIZE 8
#define ENTRY_SIZE 16
#define PIECES_CHECKSUM_AT (MAGIC_SIZE + 4 + 4)
#define EMPTY_TABLE_SIZE (PIECES_CHECKSUM_AT + CHECKSUM_SIZE + CHECKSUM_SIZE)
#define STORED_BLOCK (SEGMENT_BLOCK + CHECKSUM_SIZE)

struct segment_key segment_key(uint64_t dataset, const char *path, uint64_t size, uint64_t version)
{
	XXH128_hash_t name = XXH3_128bits(path, strlen(path));
	const uint64_t fields[] = {name.high64, name.low64, dataset, size, version};
	XXH128_hash_t hash = XXH3_128bits(fields, sizeof(fields));

	return (struct segment_key){hash.high64, hash.low64};
}

static uint64_t hash_place(struct segment_key key, uint64_t offset)
{
	const uint64_t fields[] = {key.high, key.low, offset};

	return XXH3_64bits(fields, sizeof(fields));
}

uint64_t segment_window(struct segment_key key, uint64_t offset)
{
	return hash_place(key, offset - offset % SEGMENT_WINDOW);
}

static uint64_t block_checksum(struct segment_key key, uint64_t offset, const void *data, uint64_t size)
{
	const uint64_t fields[] = {key.high, key.low, offset, XXH3_64bits(data, size)};

	return XXH3_64bits(fields, sizeof(fields));
}

static uint64_t stored_size(uint64_t length)
{
	return length + divide_up(length, SEGMENT_BLOCK) * CHECKSUM_SIZE;
}

uint64_t segment_add(struct segment_builder *builder, struct segment_key key, struct segment_span range,
                     const void *data)
{
	uint64_t start = range.offset % SEGMENT_WINDOW;
	uint64_t length = min_u64(range.length, SEGMENT_WINDOW - start);

	for (uint64_t at = 0; at < length; at += SEGMENT_BLOCK) {
		const char *block = (const char *)data + at;
		uint64_t size = min_u64(SEGMENT_BLOCK, length - at);

		buffer_add(&builder->data, block, size);
		buffer_add_le(&builder->data, block_checksum(key, range.offset + at, block, size),
		              CHECKSUM_SIZE);
	}
	buffer_add_le(&builder->entries, segment_window(key, range.offset), 8);
	buffer_add_le(&builder->entries, start, 4);
	buffer_add_le(&builder->entries, length, 4);
	builder->pieces++;
	return length;
}

uint64_t segment_finish(struct segment_builder *builder, struct buffer *out)
{
	size_t table = builder->data.size;

	*out = builder->data;
	buffer_add(out, MAGIC, MAGIC_SIZE);
	buffer_add_le(out, SEGMENT_VERSION, 4);
	buffer_add_le(out, builder->pieces, 4);
	buffer_add_le(out, XXH3_64bits(out->data, table), CHECKSUM_SIZE);
	buffer_add(out, builder->entries.data, builder->entries.size);
	buffer_add_le(out, XXH3_64bits(out->data + table, out->size - table), CHECKSUM_SIZE);
	buffer_free(&builder->entries);
	*builder = (struct segment_builder){0};
	return out->size - table;
}

bool segment_sizes_are_valid(uint64_t size, uint64_t table_size)
{
	return size <= SEGMENT_MAX_SIZE && table_size <= size && table_size >= EMPTY_TABLE_SIZE &&
	       table_size <= EMPTY_TABLE_SIZE + (uint64_t)SEGMENT_MAX_PIECES * ENTRY_SIZE;
}

int segment_parse_table(const void *table, uint64_t table_size, uint64_t size, struct buffer *pieces)
{
	struct cursor c = cursor_make(table, table_size);
	const uint8_t *magic = cursor_bytes(&c, MAGIC_SIZE);
	uint64_t version = cursor_le(&c, 4);
	uint64_t count = cursor_le(&c, 4);

	cursor_bytes(&c, CHECKSUM_SIZE);
	struct cursor entries = cursor_slice(&c, count * ENTRY_SIZE);
	uint64_t checksum = cursor_le(&c, CHECKSUM_SIZE), position = 0;

	if (c.failed || c.left || !segment_sizes_are_valid(size, table_size) ||
	    memcmp(magic, MAGIC, MAGIC_SIZE) != 0 || version != SEGMENT_VERSION ||
	    checksum != XXH3_64bits(table, table_size - CHECKSUM_SIZE))
		return -EBADMSG;
	while (entries.left) {
		struct segment_piece piece = {.position = (uint32_t)position};

		piece.window = cursor_le(&entries, 8);
		piece.start = (uint32_t)cursor_le(&entries, 4);
		piece.length = (uint32_t)cursor_le(&entries, 4);
		if (!piece.length || (uint64_t)piece.start + piece.length > SEGMENT_WINDOW)
			return -EBADMSG;
		position += stored_size(piece.length);
		buffer_add(pieces, &piece, sizeof(piece));
	}
	return position == size - table_size ? 0 : -EBADMSG;
}

bool segment_is_intact(const struct buffer *segment, uint64_t table_size)
{
	AUTO_BUFFER struct buffer pieces = {0};

	if (!segment_sizes_are_valid(segment->size, table_size))
		return false;
	size_t table = segment->size - table_size;
	struct cursor c = cursor_make(segment->data + table, table_size);

	cursor_bytes(&c, PIECES_CHECKSUM_AT);
	return cursor_le(&c, CHECKSUM_SIZE) == XXH3_64bits(segment->data, table) &&
	       segment_parse_table(segment->data + table, table_size, segment->size, &pieces) == 0;
}

struct segment_span segment_locate(const struct segment_piece *piece, struct segment_span range)
{
	uint64_t within = range.offset % SEGMENT_WINDOW - piece->start;
	uint64_t from = within / SEGMENT_BLOCK * STORED_BLOCK;
	uint64_t to = divide_up(within + range.length, SEGMENT_BLOCK) * STORED_BLOCK;

	return (struct segment_span){piece->position + from, min_u64(to, stored_size(piece->length)) - from};
}

int segment_extract(const struct segment_piece *piece, struct segment_key key, struct segment_span range,
                    const struct buffer *stored, void *out)
{
	struct cursor c = cursor_make(stored->data, stored->size);
	uint64_t first = range.offset - range.offset % SEGMENT_WINDOW + piece->start;
	uint64_t end = range.offset + range.length;

	for (uint64_t at = range.offset - (range.offset - first) % SEGMENT_BLOCK; at < end;
	     at += SEGMENT_BLOCK) {
		uint64_t size = min_u64(SEGMENT_BLOCK, first + piece->length - at);
		const uint8_t *block = cursor_bytes(&c, size);
		uint64_t checksum = cursor_le(&c, CHECKSUM_SIZE), from = max_u64(at, range.offset);

		if (c.failed || checksum != block_checksum(key, at, block, size))
			return -EBADMSG;
		memcpy((char *)out + (from - range.offset), block + (from - at),
		       min_u64(at + size, end) - from);
	}
	return 0;
}
