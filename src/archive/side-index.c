#include "archive/side-index.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "archive/varint.h"

#define MAGIC "mdsfside"
#define MAGIC_SIZE 8
#define FORMAT_VERSION 1
#define UNSUMMED_SIZE 24 /* the checksum, the version and the last magic */

struct trailer {
	uint64_t count, start, end, stamp, checksum, version;
	bool has_magic;
};

static void begin(struct side_index_writer *w)
{
	if (w->bytes.size == 0)
		buffer_add(&w->bytes, MAGIC, MAGIC_SIZE);
}

static void add_path(struct side_index_writer *w, const char *path, size_t length)
{
	size_t shared = 0;

	while (shared < length && shared < w->last_path.size && path[shared] == w->last_path.data[shared])
		shared++;
	begin(w);
	varint_add(&w->bytes, shared);
	varint_add(&w->bytes, length - shared);
	buffer_add(&w->bytes, path + shared, length - shared);
	buffer_cut(&w->last_path, shared);
	buffer_add(&w->last_path, path + shared, length - shared);
	w->count++;
}

void side_index_add_file(struct side_index_writer *w, const char *path, size_t length, uint64_t offset,
                         uint64_t size)
{
	add_path(w, path, length);
	varint_add(&w->bytes, size + 1);
	varint_add_signed(&w->bytes, (int64_t)(offset - w->last_end));
	w->last_end = offset + size;
}

void side_index_add_folder(struct side_index_writer *w, const char *path, size_t length)
{
	add_path(w, path, length);
	varint_add(&w->bytes, 0);
}

void side_index_finish(struct side_index_writer *w, uint64_t start, uint64_t alignment, uint64_t stamp)
{
	struct buffer *b = &w->bytes;

	begin(w);
	while ((b->size + SIDE_INDEX_TRAILER_SIZE) % alignment)
		buffer_add_le(b, 0, 1);

	uint64_t end = start + b->size + SIDE_INDEX_TRAILER_SIZE;
	buffer_add_le(b, w->count, 8);
	buffer_add_le(b, start, 8);
	buffer_add_le(b, end, 8);
	buffer_add_le(b, stamp, 8);
	buffer_add_le(b, XXH3_64bits(b->data, b->size), 8);
	buffer_add_le(b, FORMAT_VERSION, 8);
	buffer_add(b, MAGIC, MAGIC_SIZE);
}

void side_index_writer_free(struct side_index_writer *w)
{
	buffer_free(&w->bytes);
	buffer_free(&w->last_path);
}

static struct trailer read_trailer(struct cursor c)
{
	struct trailer t;

	t.count = cursor_le(&c, 8);
	t.start = cursor_le(&c, 8);
	t.end = cursor_le(&c, 8);
	t.stamp = cursor_le(&c, 8);
	t.checksum = cursor_le(&c, 8);
	t.version = cursor_le(&c, 8);

	const uint8_t *magic = cursor_bytes(&c, MAGIC_SIZE);
	t.has_magic = magic && memcmp(magic, MAGIC, MAGIC_SIZE) == 0;
	return t;
}

int side_index_locate(struct side_index_reader *r, const void *trailer, uint64_t end, uint64_t stamp)
{
	struct trailer t = read_trailer(cursor_make(trailer, SIDE_INDEX_TRAILER_SIZE));

	if (!t.has_magic)
		return -ENOENT;
	if (t.version != FORMAT_VERSION)
		return -EPROTONOSUPPORT;
	if (t.end != end || t.stamp != stamp || t.start > end ||
	    end - t.start < MAGIC_SIZE + SIDE_INDEX_TRAILER_SIZE || end - t.start > SIDE_INDEX_MAX_SIZE)
		return -ESTALE;
	*r = (struct side_index_reader){.start = t.start, .end = end};
	return 0;
}

int side_index_open(struct side_index_reader *r, const void *bytes)
{
	size_t size = r->end - r->start;
	struct cursor c = cursor_make(bytes, size);

	cursor_bytes(&c, MAGIC_SIZE);
	r->entries = cursor_slice(&c, size - MAGIC_SIZE - SIDE_INDEX_TRAILER_SIZE);

	struct trailer t = read_trailer(c);
	r->left = t.count;
	return t.checksum == XXH3_64bits(bytes, size - UNSUMMED_SIZE) ? 0 : -EBADMSG;
}

int side_index_next(struct side_index_reader *r)
{
	struct cursor *c = &r->entries;

	if (r->left == 0)
		return 0;
	r->left--;

	uint64_t shared = varint_read(c);
	uint64_t added = varint_read(c);
	const uint8_t *ending = cursor_bytes(c, added);
	uint64_t kind = varint_read(c);
	if (c->failed || shared > r->path_length || shared + added >= sizeof(r->path))
		return -EBADMSG;
	memcpy(r->path + shared, ending, added);
	r->path_length = shared + added;
	r->path[r->path_length] = '\0';
	r->is_folder = kind == 0;
	if (r->is_folder)
		return 1;
	r->offset += r->size + (uint64_t)varint_read_signed(c);
	r->size = kind - 1;
	return c->failed || r->offset > r->start || r->size > r->start - r->offset ? -EBADMSG : 1;
}
