/* The input is tried as the names in a listing, as a segment, and as a table's entries under a sound
 * checksum. Whatever table passes must lead only to reads inside its segment. */
#include <stdlib.h>
#include <string.h>

#include "base/cursor.h"
#include "source/tier/layout.h"
#include "source/tier/segment.h"

#define ENTRY_SIZE 16

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_names(const struct buffer *names)
{
	AUTO_BUFFER struct buffer objects = {0};

	layout_parse(names, &objects);
	layout_for_each (object, &objects) {
		struct tier_path path = layout_path("", object);

		if (!memmem(names->data, names->size + 1, path.text, strlen(path.text) + 1))
			abort();
	}
}

static void try_table(const struct buffer *table, uint64_t pieces_size, const struct buffer *stored)
{
	static char out[SEGMENT_WINDOW];
	AUTO_BUFFER struct buffer pieces = {0};

	if (segment_parse_table(table->data, table->size, pieces_size + table->size, &pieces) < 0)
		return;
	for (size_t at = 0; at < pieces.size; at += sizeof(struct segment_piece)) {
		const struct segment_piece *piece = (const void *)(pieces.data + at);
		struct segment_span half = {piece->start + piece->length / 2,
		                            piece->length - piece->length / 2};
		struct segment_span span = segment_locate(piece, half);

		if (span.offset + span.length > pieces_size || span.length < half.length ||
		    segment_extract(piece, (struct segment_key){0}, half, stored, out) == 0)
			abort();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer input = {0}, table = {0};
	struct segment_builder builder = {.pieces = (uint32_t)(size / ENTRY_SIZE)};
	struct cursor c = cursor_make(data, size);
	uint64_t pieces_size = 0;

	buffer_add(&input, data, size);
	try_names(&input);
	try_table(&input, size, &input);
	segment_is_intact(&input, size / 2);

	buffer_add(&builder.entries, data, size - size % ENTRY_SIZE);
	segment_finish(&builder, &table);
	while (cursor_bytes(&c, ENTRY_SIZE - 4)) {
		uint64_t length = cursor_le(&c, 4);

		pieces_size += length + divide_up(length, SEGMENT_BLOCK) * 8;
	}
	try_table(&table, pieces_size, &input);
	return 0;
}
