/* What an LMDB's records mean: paths with raw values, or row numbers with pickled (bytes, label) pairs. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "archive/lmdb/pickle.h"
#include "archive/lmdb/tree.h"
#include "base/mem.h"

#define MAX_ROW_DIGITS 18
#define CAFFE_PREFIX_DIGITS 8

enum layout {
	LAYOUT_UNKNOWN,
	LAYOUT_PATHS,
	LAYOUT_ROWS,
};

/* A value that has to be read before it can be added. */
struct row {
	uint64_t number, offset, size;
};

struct database {
	struct archive_scan *scan;
	enum layout layout;
	struct buffer rows;    /* those whose values are still to be read */
	uint64_t caffe_offset; /* of a value whose key is in Caffe's style, or 0 */
};

/* Takes up to `most` leading digits, and returns how many there were. */
static size_t take_digits(struct cursor *key, size_t max, uint64_t *number)
{
	size_t digits = 0;

	for (*number = 0; digits < max && key->left > 0 && isdigit(*key->at); digits++)
		*number = *number * 10 + (cursor_u8(key) - (unsigned)'0');
	return digits;
}

static bool is_row_key(struct cursor key, uint64_t *number)
{
	return take_digits(&key, MAX_ROW_DIGITS, number) > 0 && key.left == 0;
}

/* What the usual conversion scripts store beside the rows. */
static bool is_bookkeeping(struct cursor key)
{
	static const char *const names[] = {"__len__", "__keys__", "length", "num_samples", "num-samples"};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (records_text_is(key, names[i]))
			return true;
	return false;
}

/* One leaf decides, so that the file is read only once. A key that then doesn't fit is an error. */
static enum layout guess_layout(const struct lmdb_record *records, size_t count)
{
	uint64_t number;

	for (size_t i = 0; i < count; i++)
		if (!is_row_key(records[i].key, &number) && !is_bookkeeping(records[i].key))
			return LAYOUT_PATHS;
	return LAYOUT_ROWS;
}

static int add_row(struct archive_scan *scan, const struct row *row, struct cursor value)
{
	struct archive_sample sample = {.row = row->number, .extension = records_extension(value)};
	struct archive_extent image = records_raw_extent(0, row->size);

	if (strcmp(sample.extension, RECORDS_UNKNOWN_EXTENSION) == 0 &&
	    !pickle_read_pair(value, &sample, &image))
		return error_set(scan->error, -ENOTSUP,
		                 "the value of key %" PRIu64
		                 " is neither an image nor a pickled (bytes, label) pair",
		                 row->number);
	image.offset += row->offset;
	return archive_add_sample(scan, &sample, &image);
}

static int take_row(struct database *d, const struct lmdb_record *record)
{
	struct row row = {.offset = record->offset, .size = record->size};

	if (is_bookkeeping(record->key))
		return 0;
	if (!is_row_key(record->key, &row.number))
		return error_set(d->scan->error, -ENOTSUP,
		                 "its layout is unknown: it has row numbers, and the key '%.*s'",
		                 (int)min_u64(record->key.left, 100), record->key.at);
	if (record->value)
		return add_row(d->scan, &row, cursor_make(record->value, record->size));
	buffer_add(&d->rows, &row, sizeof(row));
	return 0;
}

static int take_path(struct database *d, const struct lmdb_record *record)
{
	struct archive_extent extent = records_raw_extent(record->offset, record->size);
	struct cursor key = record->key;
	uint64_t number;

	if (record->size >= 2 && take_digits(&key, CAFFE_PREFIX_DIGITS, &number) == CAFFE_PREFIX_DIGITS &&
	    cursor_u8(&key) == '_')
		d->caffe_offset = record->offset;
	return archive_add_file(d->scan, (const char *)record->key.at, record->key.left, &extent,
	                        d->scan->mtime);
}

static int take_leaf(void *context, const struct lmdb_record *records, size_t count)
{
	struct database *d = context;
	int status = 0;

	if (d->layout == LAYOUT_UNKNOWN)
		d->layout = guess_layout(records, count);
	for (size_t i = 0; status == 0 && i < count; i++)
		status = d->layout == LAYOUT_ROWS ? take_row(d, &records[i]) : take_path(d, &records[i]);
	return status;
}

static int compare_offsets(const void *a, const void *b)
{
	const struct row *first = a;
	const struct row *second = b;

	return (first->offset > second->offset) - (first->offset < second->offset);
}

/* A label follows its image, so this goes through the whole file. */
static int add_large_rows(const struct database *d)
{
	struct row *rows = (struct row *)(void *)d->rows.data;
	size_t count = d->rows.size / sizeof(*rows);
	int status = 0;

	if (count > 0)
		qsort(rows, count, sizeof(*rows), compare_offsets);
	for (size_t i = 0; status == 0 && i < count; i++) {
		struct cursor value;

		status = reader_view(d->scan->reader, rows[i].offset, rows[i].size, &value, d->scan->error);
		if (status == 0)
			status = add_row(d->scan, &rows[i], value);
	}
	return status;
}

/* Caffe's keys end in ".JPEG", but its values are protobuf messages, which start with the channel count. */
static int refuse_caffe(const struct database *d)
{
	uint8_t start[2];
	int status = reader_read(d->scan->reader, d->caffe_offset, start, sizeof(start), d->scan->error);

	if (status == 0 && start[0] == 0x08 && start[1] <= 4)
		return error_set(d->scan->error, -ENOTSUP,
		                 "it holds Caffe's Datum records, which can't be read");
	return status;
}

static int lmdb_scan(struct archive_scan *scan)
{
	struct database d = {.scan = scan};
	struct lmdb_meta meta = {0};
	int status = lmdb_read_meta(scan->reader, &meta, scan->error);

	if (status == 0)
		status = records_load_side_index(scan, scan->reader->size, meta.transaction);
	if (status < 0 || status == RECORDS_LOADED)
		return status < 0 ? status : 0;
	status = lmdb_walk(scan->reader, &meta, take_leaf, &d, scan->error);
	if (status == 0)
		status = d.caffe_offset ? refuse_caffe(&d) : add_large_rows(&d);
	buffer_free(&d.rows);
	return status;
}

static bool lmdb_hides(const char *name)
{
	return strcmp(name, "lock.mdb") == 0 || archive_name_ends_with(name, ".lmdb-lock") ||
	       archive_name_ends_with(name, ".mdb-lock");
}

static bool lmdb_claims(const char *name)
{
	return !lmdb_hides(name) &&
	       (archive_name_ends_with(name, ".lmdb") || archive_name_ends_with(name, ".mdb"));
}

const struct archive_format lmdb_format = {.name = "lmdb",
                                           .claims = lmdb_claims,
                                           .folder_file = "data.mdb",
                                           .hides = lmdb_hides,
                                           .has_rows = true,
                                           .scan = lmdb_scan};
