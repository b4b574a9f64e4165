#include "archive/parquet/column.h"

#include <errno.h>
#include <inttypes.h>

#include "archive/decompressor.h"
#include "archive/parquet/codec.h"
#include "archive/parquet/prefixed.h"
#include "archive/parquet/spec.h"
#include "archive/parquet/thrift.h"
#include "base/mem.h"

#define MAX_HEADER_SIZE (256 * MIB) /* statistics may quote two whole images */
#define MAX_PREFIXED_RATIO 1000000

struct header {
	int64_t type, encoding;
	uint64_t size, length, values;
	uint64_t repetitions_size, levels_size; /* in version 2, these come first and are never compressed */
	bool is_complete, is_compressed, has_crc, levels_are_runs, repetitions_are_runs;
	uint32_t crc;
};

/* A page's values, decoded. */
struct page {
	struct archive_extent extent;           /* as stored */
	struct cursor repetitions, definitions; /* the levels; read_page sets them only in version 2 */
	struct cursor data;
	uint32_t unit;
	uint64_t end; /* the offset of the end of `data`, in the file or the unit */
};

struct chunk_reader {
	struct archive_scan *scan;
	const struct parquet_chunk *chunk;
	const struct parquet_column *column;
	parquet_visitor *visit;
	void *context;
	uint64_t page_offset, offset, end, values_left;
	struct buffer decoded, joined, dictionary_bytes;
	struct buffer dictionary; /* of struct parquet_cell */
};

/* The state of a data page's encoding. */
struct decoder {
	int64_t encoding;
	struct page page;
	struct parquet_runs indices;
	struct parquet_deltas deltas;
	struct parquet_prefixed prefixed;
	uint64_t taken; /* values so far */
};

static int damaged(const struct chunk_reader *r)
{
	return error_set(r->scan->error, -EBADMSG, "the page of column '%s' at byte %" PRIu64 " is damaged",
	                 r->column->name, r->page_offset);
}

static bool parse_header(struct cursor *c, struct header *h)
{
	struct thrift_struct outer, inner;

	if (!thrift_read_struct(c, &outer))
		return false;
	*h = (struct header){.type = outer.field[HEADER_TYPE].number,
	                     .size = (uint64_t)outer.field[HEADER_SIZE].number,
	                     .length = (uint64_t)outer.field[HEADER_STORED_SIZE].number,
	                     .has_crc = outer.field[HEADER_CRC].type != THRIFT_ABSENT,
	                     .crc = (uint32_t)outer.field[HEADER_CRC].number,
	                     .is_compressed = true};
	if (h->type == PARQUET_DATA_PAGE_V2) {
		thrift_open(&outer.field[HEADER_DATA_V2], &inner);
		h->encoding = inner.field[DATA_V2_ENCODING].number;
		h->levels_size = (uint64_t)inner.field[DATA_V2_DEFINITION_SIZE].number;
		h->repetitions_size = (uint64_t)inner.field[DATA_V2_REPETITION_SIZE].number;
		h->is_compressed = inner.field[DATA_V2_IS_COMPRESSED].type != THRIFT_FALSE;
	} else {
		thrift_open(&outer.field[h->type == PARQUET_DATA_PAGE ? HEADER_DATA : HEADER_DICTIONARY],
		            &inner);
		h->encoding = inner.field[DATA_ENCODING].number;
		h->levels_are_runs = inner.field[DATA_DEFINITION_ENCODING].number == PARQUET_RLE;
		h->repetitions_are_runs = inner.field[DATA_REPETITION_ENCODING].number == PARQUET_RLE;
	}
	h->values = (uint64_t)inner.field[DATA_VALUES].number;
	h->is_complete = inner.field[DATA_VALUES].type != THRIFT_ABSENT;
	return true;
}

/* A header doesn't say how long it is. */
static int read_header(struct chunk_reader *r, struct header *h)
{
	uint64_t max = min_u64(r->end - r->offset, MAX_HEADER_SIZE);

	r->page_offset = r->offset;
	for (uint64_t guess = 256;; guess *= 16) {
		uint64_t size = min_u64(guess, max);
		struct cursor view;
		int status = reader_view(r->scan->reader, r->offset, size, &view, r->scan->error);

		if (status < 0)
			return status;
		if (parse_header(&view, h)) {
			r->offset += size - view.left;
			return !h->is_complete || h->length > r->end - r->offset ? damaged(r) : 0;
		}
		if (size == max)
			return damaged(r);
	}
}

static int decompress(struct chunk_reader *r, bool is_served, struct page *page)
{
	struct archive_extent *extent = &page->extent;
	const struct index_node node = {
	    .size = extent->size, .length = extent->length, .codec = extent->codec};
	const uint8_t *stored = page->data.at;

	buffer_cut(&r->decoded, 0);

	void *out = buffer_extend(&r->decoded, extent->size);
	page->data = cursor_make(out, extent->size);
	page->end = extent->size;
	if (parquet_decode_page(&node, stored, out, NULL) < 0)
		return damaged(r);
	extent->flags = INDEX_PAGE;
	return is_served ? archive_add_unit(r->scan, extent, &page->unit) : 0;
}

/* Reads what follows a header. */
static int read_page(struct chunk_reader *r, const struct header *h, bool is_served, struct page *page)
{
	struct cursor stored;
	int status = reader_view(r->scan->reader, r->offset, h->length, &stored, r->scan->error);

	if (status < 0)
		return status;
	if (h->has_crc && crc32_add(0, stored) != h->crc)
		return damaged(r);
	r->offset += h->length;
	page->repetitions = cursor_slice(&stored, h->repetitions_size);
	page->definitions = cursor_slice(&stored, h->levels_size);

	uint64_t plain = h->length - stored.left;
	if (stored.failed || plain > h->size)
		return damaged(r);
	page->extent = (struct archive_extent){
	    .offset = r->offset - stored.left, .length = stored.left, .size = h->size - plain};
	status = parquet_choose_codec(h->is_compressed ? r->chunk->compression : PARQUET_UNCOMPRESSED,
	                              &page->extent, r->scan->error);
	if (status < 0)
		return status;
	page->data = cursor_slice(&stored, page->extent.length);
	page->end = r->offset;
	return page->extent.codec == INDEX_RAW ? 0 : decompress(r, is_served, page);
}

static struct parquet_cell take_bytes(struct page *page, uint64_t size)
{
	struct parquet_cell cell = {.unit = page->unit, .offset = page->end - page->data.left};

	cell.bytes = cursor_slice(&page->data, size);
	return cell;
}

static struct parquet_cell integer_cell(const struct parquet_column *column, uint64_t bits)
{
	if (column->type == PARQUET_INT64)
		return (struct parquet_cell){.number = (int64_t)bits};
	bits &= UINT32_MAX;
	return (struct parquet_cell){.number = column->is_unsigned ? (int64_t)bits : records_signed(bits, 4)};
}

static struct parquet_cell take_plain(const struct parquet_column *column, struct page *page)
{
	if (column->type == PARQUET_BYTE_ARRAY)
		return take_bytes(page, cursor_le(&page->data, 4));
	if (column->type == PARQUET_FIXED_BYTE_ARRAY)
		return take_bytes(page, (uint64_t)column->fixed_size);
	return integer_cell(column, cursor_le(&page->data, column->type == PARQUET_INT64 ? 8 : 4));
}

static int read_dictionary(struct chunk_reader *r, const struct header *h)
{
	struct page page = {0};

	if (r->dictionary.size > 0 || h->values > parquet_max_rows(r->scan) ||
	    (h->encoding != PARQUET_PLAIN && h->encoding != PARQUET_PLAIN_DICTIONARY))
		return damaged(r);

	int status = read_page(r, h, r->column->is_served, &page);
	if (status < 0)
		return status;

	/* The entries must outlive this page. */
	buffer_free(&r->dictionary_bytes);
	if (page.data.at == (const uint8_t *)r->decoded.data) {
		r->dictionary_bytes = r->decoded;
		r->decoded = (struct buffer){0};
	} else {
		buffer_add(&r->dictionary_bytes, page.data.at, page.data.left);
		page.data = cursor_make(r->dictionary_bytes.data, page.data.left);
	}
	for (uint64_t i = 0; i < h->values && !page.data.failed; i++) {
		struct parquet_cell cell = take_plain(r->column, &page);

		buffer_add(&r->dictionary, &cell, sizeof(cell));
	}
	return page.data.failed ? damaged(r) : 0;
}

static bool uses_dictionary(int64_t encoding)
{
	return encoding == PARQUET_PLAIN_DICTIONARY || encoding == PARQUET_RLE_DICTIONARY;
}

/* Leaves the page's values, end to end, as its data. */
static int join_prefixed(struct chunk_reader *r, const struct header *h, struct decoder *d)
{
	struct page *page = &d->page;
	uint64_t skipped = page->extent.size - page->data.left;

	if (page->data.left == 0)
		return 0; /* all are null */
	parquet_prefixed_open(&d->prefixed, page->data, h->values);

	uint64_t max = min_u64(INDEX_MAX_DECODED, page->extent.length * MAX_PREFIXED_RATIO);
	uint64_t size = parquet_prefixed_join(d->prefixed, NULL, max);
	if (size > max || !parquet_prefixed_describe(&page->extent, skipped, size))
		return error_set(r->scan->error, -EBADMSG,
		                 "the page of column '%s' at byte %" PRIu64
		                 " is damaged, or holds over 1 GiB",
		                 r->column->name, r->page_offset);
	buffer_cut(&r->joined, 0);
	parquet_prefixed_join(d->prefixed, buffer_extend(&r->joined, size), size);
	page->data = cursor_make(r->joined.data, size);
	page->end = size;
	return r->column->is_served && size ? archive_add_unit(r->scan, &page->extent, &page->unit) : 0;
}

static int open_decoder(struct chunk_reader *r, const struct header *h, struct decoder *d)
{
	int64_t type = r->column->type;
	bool is_integer = type == PARQUET_INT32 || type == PARQUET_INT64;
	struct cursor data = d->page.data;

	if (uses_dictionary(d->encoding)) {
		d->indices.width = cursor_u8(&data);
		d->indices.data = data;
	} else if (d->encoding == PARQUET_DELTA_BINARY_PACKED && is_integer) {
		parquet_deltas_open(&d->deltas, data);
	} else if (d->encoding == PARQUET_DELTA_LENGTH_BYTE_ARRAY && type == PARQUET_BYTE_ARRAY) {
		parquet_deltas_open(&d->deltas, data);
		d->page.data = parquet_deltas_end(d->deltas, h->values);
	} else if (d->encoding == PARQUET_DELTA_BYTE_ARRAY && !is_integer) {
		return join_prefixed(r, h, d);
	} else if (d->encoding != PARQUET_PLAIN &&
	           !(d->encoding == PARQUET_BYTE_STREAM_SPLIT && is_integer)) {
		return error_set(r->scan->error, -ENOTSUP,
		                 "column '%s' has encoding number %" PRId64
		                 "; write it as plain or dictionary",
		                 r->column->name, d->encoding);
	}
	return 0;
}

/* All the values' first bytes come first, then their second bytes, and so on. */
static uint64_t take_split(struct decoder *d, unsigned width)
{
	uint64_t count = d->page.data.left / width, bits = 0;

	if (d->taken >= count)
		cursor_fail(&d->page.data);
	for (unsigned i = 0; i < width; i++) {
		struct cursor byte = d->page.data;

		cursor_bytes(&byte, i * count + d->taken);
		bits |= (uint64_t)cursor_u8(&byte) << 8 * i;
	}
	return bits;
}

static bool take_cell(const struct chunk_reader *r, struct decoder *d, struct parquet_cell *cell)
{
	if (uses_dictionary(d->encoding)) {
		uint64_t index = parquet_runs_next(&d->indices);

		if (d->indices.data.failed || index >= r->dictionary.size / sizeof(*cell))
			return false;
		*cell = ((const struct parquet_cell *)(void *)r->dictionary.data)[index];
	} else if (d->encoding == PARQUET_DELTA_BINARY_PACKED) {
		*cell = integer_cell(r->column, parquet_deltas_next(&d->deltas));
	} else if (d->encoding == PARQUET_BYTE_STREAM_SPLIT) {
		*cell = integer_cell(r->column, take_split(d, r->column->type == PARQUET_INT64 ? 8 : 4));
	} else if (d->encoding == PARQUET_DELTA_LENGTH_BYTE_ARRAY) {
		*cell = take_bytes(&d->page, parquet_deltas_next(&d->deltas) & UINT32_MAX);
	} else if (d->encoding == PARQUET_DELTA_BYTE_ARRAY) {
		parquet_prefixed_next(&d->prefixed);
		*cell = take_bytes(&d->page, d->prefixed.length);
	} else {
		*cell = take_plain(r->column, &d->page);
	}
	d->taken++;
	return !d->page.data.failed && !d->deltas.data.failed && !d->prefixed.bytes.failed;
}

/* In version 1 they are the next of the page's data, behind their length. */
static struct parquet_runs open_levels(const struct header *h, unsigned max, struct cursor apart,
                                       struct page *page)
{
	if (max == 0)
		return (struct parquet_runs){0};
	if (h->type == PARQUET_DATA_PAGE)
		apart = cursor_slice(&page->data, cursor_le(&page->data, 4));
	return (struct parquet_runs){.data = apart, .width = 32 - (unsigned)__builtin_clz(max)};
}

static int read_data(struct chunk_reader *r, const struct header *h)
{
	const struct parquet_column *column = r->column;
	unsigned present = column->max_definition;
	struct decoder d = {.encoding = h->encoding};
	bool holds_values = !uses_dictionary(h->encoding) && h->encoding != PARQUET_DELTA_BYTE_ARRAY;

	if (h->values > r->values_left)
		return damaged(r);
	r->values_left -= h->values;
	if (h->type == PARQUET_DATA_PAGE &&
	    ((present && !h->levels_are_runs) || (column->max_repetition && !h->repetitions_are_runs)))
		return error_set(r->scan->error, -ENOTSUP, "column '%s' has obsolete bit-packed levels",
		                 column->name);

	int status = read_page(r, h, column->is_served && holds_values, &d.page);
	if (status < 0)
		return status;
	struct parquet_runs repetitions = open_levels(h, column->max_repetition, d.page.repetitions, &d.page);
	struct parquet_runs definitions = open_levels(h, present, d.page.definitions, &d.page);
	status = open_decoder(r, h, &d);
	for (uint64_t i = 0; status == 0 && i < h->values; i++) {
		uint64_t repetition = column->max_repetition ? parquet_runs_next(&repetitions) : 0;
		uint64_t level = present ? parquet_runs_next(&definitions) : 0;
		struct parquet_cell cell = {.is_null = true};

		if (repetitions.data.failed || definitions.data.failed || level > present ||
		    (level == present && !take_cell(r, &d, &cell)))
			return damaged(r);
		cell.starts_row = repetition == 0;
		cell.is_no_item = level < column->item_definition;
		status = r->visit(r->context, &cell);
	}
	return status;
}

static int read_next_page(struct chunk_reader *r)
{
	struct header h = {0};
	int status = read_header(r, &h);

	if (status < 0)
		return status;
	if (h.type == PARQUET_DICTIONARY_PAGE)
		return read_dictionary(r, &h);
	if (h.type == PARQUET_DATA_PAGE || h.type == PARQUET_DATA_PAGE_V2)
		return read_data(r, &h);
	return damaged(r);
}

int parquet_read_chunk(struct archive_scan *scan, const struct parquet_chunk *chunk, parquet_visitor *visit,
                       void *context)
{
	struct chunk_reader r = {.scan = scan,
	                         .chunk = chunk,
	                         .column = chunk->column,
	                         .visit = visit,
	                         .context = context,
	                         .offset = chunk->offset,
	                         .end = chunk->offset + chunk->length,
	                         .values_left = chunk->values};
	int status = 0;

	while (status == 0 && r.values_left > 0)
		status = read_next_page(&r);
	buffer_free(&r.decoded);
	buffer_free(&r.joined);
	buffer_free(&r.dictionary_bytes);
	buffer_free(&r.dictionary);
	return status;
}
