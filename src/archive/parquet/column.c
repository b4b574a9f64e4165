#include "archive/parquet/column.h"

#include <errno.h>
#include <inttypes.h>

#include "archive/parquet/codec.h"
#include "archive/parquet/integers.h"
#include "archive/parquet/spec.h"
#include "archive/parquet/thrift.h"
#include "base/mem.h"

#define MAX_HEADER_SIZE (256 * MIB) /* statistics may quote two whole images */

struct header {
	int64_t type, encoding;
	uint64_t size, length, values;
	uint64_t repetitions_size, levels_size; /* in version 2, these come first and are never compressed */
	bool is_complete, is_compressed, has_crc, levels_are_runs;
	uint32_t crc;
};

/* A page's values, decoded. */
struct page {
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
	uint64_t page_offset, offset, end, rows_left;
	struct buffer decoded, dictionary_bytes;
	struct buffer dictionary; /* of struct parquet_cell */
};

/* The state of a data page's encoding. */
struct decoder {
	int64_t encoding;
	struct page page;
	struct parquet_runs indices;
	struct parquet_deltas deltas;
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

static int decode(struct chunk_reader *r, struct archive_extent *extent, bool is_served, struct page *page)
{
	const struct index_node node = {
	    .size = extent->size, .length = extent->length, .codec = extent->codec};
	const uint8_t *stored = page->data.at;

	buffer_cut(&r->decoded, 0);

	void *out = buffer_extend(&r->decoded, extent->size);
	*page = (struct page){.data = cursor_make(out, extent->size), .end = extent->size};
	if (parquet_decode_page(&node, stored, out, NULL) < 0)
		return damaged(r);
	extent->flags = INDEX_PAGE;
	return is_served ? archive_add_unit(r->scan, extent, &page->unit) : 0;
}

/* Reads what follows a header. `levels` is set only by a page of version 2. */
static int read_page(struct chunk_reader *r, const struct header *h, bool is_served, struct cursor *levels,
                     struct page *page)
{
	struct cursor stored;
	int status = reader_view(r->scan->reader, r->offset, h->length, &stored, r->scan->error);

	if (status < 0)
		return status;
	if (h->has_crc && !parquet_crc_matches(stored, h->crc))
		return damaged(r);
	r->offset += h->length;
	cursor_bytes(&stored, h->repetitions_size);
	*levels = cursor_slice(&stored, h->levels_size);

	uint64_t plain = h->length - stored.left;
	if (stored.failed || plain > h->size)
		return damaged(r);

	struct archive_extent extent = {
	    .offset = r->offset - stored.left, .length = stored.left, .size = h->size - plain};
	status = parquet_choose_codec(h->is_compressed ? r->chunk->compression : PARQUET_UNCOMPRESSED,
	                              &extent, r->scan->error);
	if (status < 0)
		return status;
	*page = (struct page){.data = cursor_slice(&stored, extent.length), .end = r->offset};
	return extent.codec == INDEX_RAW ? 0 : decode(r, &extent, is_served, page);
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
	struct cursor levels;
	struct page page = {0};

	if (r->dictionary.size > 0 || h->values > parquet_max_rows(r->scan) ||
	    (h->encoding != PARQUET_PLAIN && h->encoding != PARQUET_PLAIN_DICTIONARY))
		return damaged(r);

	int status = read_page(r, h, r->column->is_served, &levels, &page);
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

/* The bytes follow the last of their lengths. */
static void skip_lengths(struct decoder *d, uint64_t max)
{
	struct parquet_deltas lengths = d->deltas;

	for (uint64_t i = 0; i < max && lengths.left > 0 && !lengths.data.failed; i++)
		parquet_deltas_next(&lengths);
	d->page.data = lengths.data;
	if (lengths.left > 0)
		cursor_fail(&d->page.data);
}

static int open_decoder(const struct chunk_reader *r, const struct header *h, struct decoder *d)
{
	int64_t type = r->column->type;
	struct cursor data = d->page.data;

	if (uses_dictionary(d->encoding)) {
		d->indices.width = cursor_u8(&data);
		d->indices.data = data;
	} else if (d->encoding == PARQUET_DELTA_BINARY_PACKED &&
	           (type == PARQUET_INT32 || type == PARQUET_INT64)) {
		parquet_deltas_open(&d->deltas, data);
	} else if (d->encoding == PARQUET_DELTA_LENGTH_BYTE_ARRAY && type == PARQUET_BYTE_ARRAY) {
		parquet_deltas_open(&d->deltas, data);
		skip_lengths(d, h->values);
	} else if (d->encoding != PARQUET_PLAIN) {
		return error_set(r->scan->error, -ENOTSUP,
		                 "column '%s' has encoding number %" PRId64
		                 "; write it as plain or dictionary",
		                 r->column->name, d->encoding);
	}
	return 0;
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
	} else if (d->encoding == PARQUET_DELTA_LENGTH_BYTE_ARRAY) {
		*cell = take_bytes(&d->page, parquet_deltas_next(&d->deltas) & UINT32_MAX);
	} else {
		*cell = take_plain(r->column, &d->page);
	}
	return !d->page.data.failed && !d->deltas.data.failed;
}

static int read_data(struct chunk_reader *r, const struct header *h)
{
	unsigned present = r->column->max_definition;
	struct parquet_runs levels = {.width = present ? 32 - (unsigned)__builtin_clz(present) : 0};
	struct decoder d = {.encoding = h->encoding};

	if (h->values > r->rows_left)
		return damaged(r);
	r->rows_left -= h->values;

	int status =
	    read_page(r, h, r->column->is_served && !uses_dictionary(h->encoding), &levels.data, &d.page);
	if (status < 0)
		return status;
	if (h->type == PARQUET_DATA_PAGE && present > 0) {
		if (!h->levels_are_runs)
			return error_set(r->scan->error, -ENOTSUP,
			                 "column '%s' has obsolete bit-packed levels", r->column->name);
		levels.data = cursor_slice(&d.page.data, cursor_le(&d.page.data, 4));
	}
	status = open_decoder(r, h, &d);
	for (uint64_t i = 0; status == 0 && i < h->values; i++) {
		uint64_t level = present ? parquet_runs_next(&levels) : 0;
		struct parquet_cell cell = {.is_null = true};

		if (levels.data.failed || level > present || (level == present && !take_cell(r, &d, &cell)))
			return damaged(r);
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
	                         .rows_left = chunk->rows};
	int status = 0;

	while (status == 0 && r.rows_left > 0)
		status = read_next_page(&r);
	buffer_free(&r.decoded);
	buffer_free(&r.dictionary_bytes);
	buffer_free(&r.dictionary);
	return status;
}
