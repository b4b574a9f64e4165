#include "archive/lmdb/tree.h"

#include <errno.h>
#include <inttypes.h>

#include "base/mem.h"

#define MAGIC 0xbeefc0de
#define DATA_VERSION 1
#define PAGE_HEADER_SIZE 16
#define DATABASE_SIZE 48
#define META_SIZE (PAGE_HEADER_SIZE + 24 + 2 * DATABASE_SIZE + 16)
#define MAX_DEPTH 32
#define BATCH_PAGES 1024 /* fetched at once */

#define PAGE_BRANCH 1
#define PAGE_LEAF 2
#define PAGE_KINDS 0x6f
#define NODE_BIG_DATA 1 /* any other flag marks a database inside this one */
#define DATABASE_DUPLICATES 4

struct tree {
	struct reader *reader;
	const struct lmdb_meta *meta;
	struct error *error;
	lmdb_visitor *visit;
	void *context;
	bool at_leaves;
	struct buffer below;   /* the next level's page numbers */
	struct buffer records; /* of the leaf in hand */
	uint64_t entries;
};

struct node {
	uint64_t low, flags; /* in a branch, these two are the child's page number */
	struct cursor key, rest;
};

static int read_one_meta(struct reader *reader, uint64_t offset, struct lmdb_meta *meta, struct error *error)
{
	uint8_t bytes[META_SIZE] = {0};
	struct cursor c = cursor_make(bytes, sizeof(bytes));
	int status = reader_read(reader, offset, bytes, sizeof(bytes), error);

	if (status < 0)
		return status;
	cursor_bytes(&c, PAGE_HEADER_SIZE);
	if (cursor_le(&c, 4) != MAGIC)
		return error_set(error, -EBADMSG,
		                 "it is damaged, or isn't an LMDB from a 64-bit little-endian machine");
	if (cursor_le(&c, 4) != DATA_VERSION)
		return error_set(error, -ENOTSUP, "it is in a version of LMDB's format other than %d",
		                 DATA_VERSION);
	cursor_bytes(&c, 16); /* the map's address and size */
	meta->page_size = cursor_le(&c, 4);
	cursor_bytes(&c, DATABASE_SIZE); /* the rest of the free list's record, and the next one's padding */
	meta->flags = cursor_le(&c, 2);
	meta->depth = cursor_le(&c, 2);
	cursor_bytes(&c, 24); /* how many pages there are of each kind */
	meta->entries = cursor_le(&c, 8);
	meta->root = cursor_le(&c, 8);
	meta->last_page = cursor_le(&c, 8);
	meta->transaction = cursor_le(&c, 8);
	if (meta->page_size < 256 || meta->page_size > 64 * KIB || meta->depth > MAX_DEPTH ||
	    meta->last_page > INT64_MAX / meta->page_size)
		return error_set(error, -EBADMSG, "its meta page is damaged");
	return 0;
}

int lmdb_read_meta(struct reader *reader, struct lmdb_meta *meta, struct error *error)
{
	struct lmdb_meta other = {0};
	int status = read_one_meta(reader, 0, meta, error);

	if (status == 0)
		status = read_one_meta(reader, meta->page_size, &other, error);
	if (status == 0 && other.transaction > meta->transaction)
		*meta = other;
	return status;
}

static int damaged(const struct tree *t, uint64_t page)
{
	return error_set(t->error, -EBADMSG, "page %" PRIu64 " is damaged", page);
}

static struct node read_node(struct cursor page, uint64_t offset)
{
	struct node node;

	cursor_bytes(&page, offset);
	node.low = cursor_le(&page, 4);
	node.flags = cursor_le(&page, 2);
	node.key = cursor_slice(&page, cursor_le(&page, 2));
	node.rest = page;
	return node;
}

static int add_child(struct tree *t, uint64_t number, const struct node *node)
{
	uint64_t child = node->low | node->flags << 32;

	if (node->rest.failed || child > t->meta->last_page ||
	    t->below.size / sizeof(child) > t->reader->size / t->meta->page_size)
		return damaged(t, number);
	buffer_add(&t->below, &child, sizeof(child));
	return 0;
}

static int add_record(struct tree *t, uint64_t number, struct node *node)
{
	uint64_t page_size = t->meta->page_size;
	struct lmdb_record record = {.key = node->key, .size = node->low};

	if (node->flags == NODE_BIG_DATA) {
		uint64_t first = cursor_le(&node->rest, 8);

		if (first > t->meta->last_page)
			return damaged(t, number);
		record.offset = first * page_size + PAGE_HEADER_SIZE;
	} else if (node->flags == 0) {
		record.offset = (number + 1) * page_size - node->rest.left;
		record.value = cursor_bytes(&node->rest, record.size);
	} else {
		return error_set(t->error, -ENOTSUP,
		                 "it holds named databases; only the main one can be read");
	}
	if (node->rest.failed)
		return damaged(t, number);
	if (record.offset + record.size > t->reader->size)
		return error_set(t->error, -EBADMSG, "it is cut short");
	buffer_add(&t->records, &record, sizeof(record));
	return 0;
}

static int take_page(struct tree *t, uint64_t number, struct cursor page)
{
	struct cursor c = page;
	uint64_t own_number = cursor_le(&c, 8);
	uint64_t flags = cursor_le(&c, 4) >> 16;
	uint64_t offsets_end = cursor_le(&c, 4) & 0xffff;
	struct cursor offsets = cursor_slice(&c, offsets_end - PAGE_HEADER_SIZE);
	size_t count = offsets.left / 2;

	if (own_number != number || (flags & PAGE_KINDS) != (t->at_leaves ? PAGE_LEAF : PAGE_BRANCH) ||
	    count == 0)
		return damaged(t, number);
	buffer_cut(&t->records, 0);
	for (size_t i = 0; i < count; i++) {
		struct node node = read_node(page, cursor_le(&offsets, 2));
		int status = t->at_leaves ? add_record(t, number, &node) : add_child(t, number, &node);

		if (status < 0)
			return status;
	}
	if (!t->at_leaves)
		return 0;
	t->entries += count;
	return t->visit(t->context, (const struct lmdb_record *)(void *)t->records.data, count);
}

/* For pages that are a small part of the file. */
static int fetch_pages(struct tree *t, const uint64_t *numbers, size_t count)
{
	uint64_t page_size = t->meta->page_size;
	size_t max = min_u64(count, BATCH_PAGES);
	AUTO_FREE char *pages = mem_alloc(max * page_size);
	AUTO_FREE struct reader_range *ranges = mem_zero(max, sizeof(*ranges));
	int status = 0;

	for (size_t done = 0; status == 0 && done < count; done += max) {
		size_t batch = min_u64(max, count - done);

		for (size_t i = 0; i < batch; i++)
			ranges[i] = (struct reader_range){numbers[done + i] * page_size, page_size,
			                                  pages + i * page_size};
		status = reader_read_ranges(t->reader, ranges, batch, t->error);
		for (size_t i = 0; status == 0 && i < batch; i++)
			status = take_page(t, numbers[done + i], cursor_make(ranges[i].data, page_size));
	}
	return status;
}

/* For leaves that hold the samples themselves, and so are worth keeping in the cache. */
static int stream_pages(struct tree *t, const uint64_t *numbers, size_t count)
{
	uint64_t page_size = t->meta->page_size;
	int status = 0;

	for (size_t i = 0; status == 0 && i < count; i++) {
		struct cursor page;

		status = reader_view(t->reader, numbers[i] * page_size, page_size, &page, t->error);
		if (status == 0)
			status = take_page(t, numbers[i], page);
	}
	return status;
}

static int compare_numbers(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a;
	uint64_t second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

/* A level at a time, so that the round trips number the tree's depth and not its pages. */
static int take_level(struct tree *t)
{
	AUTO_BUFFER struct buffer level = t->below;
	uint64_t *numbers = (uint64_t *)(void *)level.data;
	size_t count = level.size / sizeof(*numbers);

	t->below = (struct buffer){0};
	if (!numbers)
		return damaged(t, t->meta->root);
	qsort(numbers, count, sizeof(*numbers), compare_numbers);
	for (size_t i = 1; i < count; i++)
		if (numbers[i] == numbers[i - 1])
			return damaged(t, numbers[i]);
	if (t->at_leaves && count > t->meta->last_page / 8)
		return stream_pages(t, numbers, count);
	return fetch_pages(t, numbers, count);
}

int lmdb_walk(struct reader *reader, const struct lmdb_meta *meta, lmdb_visitor *visit, void *context,
              struct error *error)
{
	struct tree t = {.reader = reader, .meta = meta, .error = error, .visit = visit, .context = context};
	int status = 0;

	if (meta->flags & DATABASE_DUPLICATES)
		return error_set(error, -ENOTSUP, "it allows several values for a key, which can't be read");
	if (meta->depth > 0 && meta->root > meta->last_page)
		return damaged(&t, 0);
	buffer_add(&t.below, &meta->root, sizeof(meta->root));
	for (uint64_t depth = 1; status == 0 && depth <= meta->depth; depth++) {
		t.at_leaves = depth == meta->depth;
		status = take_level(&t);
	}
	buffer_free(&t.below);
	buffer_free(&t.records);
	if (status == 0 && t.entries != meta->entries)
		return error_set(error, -EBADMSG,
		                 "it is damaged: %" PRIu64 " records were found, not %" PRIu64, t.entries,
		                 meta->entries);
	return status;
}
