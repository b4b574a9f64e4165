#include "engine/prefetch/landmarks.h"

#include <jansson.h>
#include <string.h>

#include "archive/parquet/spec.h"
#include "archive/parquet/thrift.h"
#include "base/mem.h"

#define DIGITS "0123456789"
/* What gives a table's size: the first bytes of a .safetensors file, and the last of a Parquet file. */
#define FRAME 8
/* The second holds over 10,000 tensors or chunks, and is parsed on the loop's thread. */
#define USUAL_TABLE (64 * KIB)
#define MAX_TABLE (2 * MIB)

_Static_assert(FRAME + MAX_TABLE <= CACHE_WHOLE_MAX, "a large file holds either");

struct table_load {
	struct load load;
	enum landmarks_kind kind;
	uint64_t file_size;
	landmarks_done *done;
	void *context;
};

static bool is_named(const struct index *index, uint32_t node, const char *suffix)
{
	size_t length = index->nodes[node].name_length, size = strlen(suffix);

	return length > size && memcmp(index_name(index, node) + length - size, suffix, size) == 0;
}

enum landmarks_kind landmarks_kind(const struct index *index, uint32_t node)
{
	if (is_named(index, node, ".safetensors"))
		return LANDMARKS_TENSORS;
	return is_named(index, node, ".parquet") || is_named(index, node, ".parq") ||
	               is_named(index, node, ".pq")
	           ? LANDMARKS_CHUNKS
	           : LANDMARKS_NONE;
}

static int compare_starts(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void add(struct buffer *starts, uint64_t start)
{
	buffer_add(starts, &start, sizeof(start));
}

struct tensor {
	struct span span;
	char layer[64]; /* its name, up to the end of the first number */
};

static int compare_layers(const void *first, const void *second)
{
	const struct tensor *a = first, *b = second;
	int order = strverscmp(a->layer, b->layer);

	return order ? order : compare_starts(&a->span.start, &b->span.start);
}

static void find_order(struct landmarks *t, struct tensor *all)
{
	qsort(all, t->count, sizeof(*all), compare_layers);
	for (const struct tensor *next = all; next < all + t->count; next++) {
		if (t->stretches && t->order[t->stretches - 1].end == next->span.start) {
			t->order[t->stretches - 1].end = next->span.end;
		} else if (t->stretches < ARRAY_SIZE(t->order)) {
			t->order[t->stretches++] = next->span;
		} else {
			t->stretches = 0;
			return;
		}
	}
}

struct landmarks landmarks_of_tensors(struct cursor header, uint64_t base)
{
	json_t *root = json_loadb((const char *)header.at, header.left, 0, NULL), *entry;
	struct landmarks t = {.starts = mem_zero(json_object_size(root) + 1, sizeof(*t.starts))};
	AUTO_FREE struct tensor *all = mem_zero(json_object_size(root) + 1, sizeof(*all));
	const char *name;

	json_object_foreach(root, name, entry)
	{
		size_t length = strcspn(name, DIGITS);
		json_int_t start, end;

		if (json_unpack(entry, "{s[II]}", "data_offsets", &start, &end) < 0 || start < 0 ||
		    end < start)
			continue;
		length += strspn(name + length, DIGITS);
		memcpy(all[t.count].layer, name, min_u64(length, sizeof(all->layer) - 1));
		all[t.count].span =
		    (struct span){.start = base + (uint64_t)start, .end = base + (uint64_t)end};
		t.starts[t.count++] = base + (uint64_t)start;
	}
	json_decref(root);
	find_order(&t, all);
	qsort(t.starts, t.count, sizeof(*t.starts), compare_starts);
	return t;
}

static void add_chunks(struct buffer *starts, struct thrift_value chunks, uint64_t end)
{
	struct thrift_struct chunk, column;

	while (chunks.number-- > 0 && thrift_read_struct(&chunks.bytes, &chunk) &&
	       thrift_open(&chunk.field[CHUNK_COLUMN], &column)) {
		uint64_t start = parquet_chunk_start((uint64_t)column.field[COLUMN_DATA_OFFSET].number,
		                                     (uint64_t)column.field[COLUMN_DICTIONARY_OFFSET].number);

		if (start && start < end)
			add(starts, start);
	}
}

struct landmarks landmarks_of_chunks(struct cursor footer, uint64_t offset)
{
	struct thrift_struct file, group;
	struct buffer starts = {0};

	if (!thrift_read_struct(&footer, &file))
		return (struct landmarks){0};
	struct thrift_value groups = file.field[FILE_ROW_GROUPS];
	size_t columns = 0;

	while (groups.number-- > 0 && thrift_read_struct(&groups.bytes, &group)) {
		size_t before = starts.size;

		add_chunks(&starts, group.field[GROUP_CHUNKS], offset);
		size_t added = (starts.size - before) / sizeof(uint64_t);
		columns = !before ? added : !added || added == columns ? columns : 0;
	}
	if (!starts.size)
		return (struct landmarks){0};
	add(&starts, offset);
	struct landmarks l = {(void *)starts.data, .count = starts.size / sizeof(*l.starts),
	                      .columns = columns};

	qsort(l.starts, l.count, sizeof(*l.starts), compare_starts);
	return l;
}

size_t landmarks_holding(const struct landmarks *l, uint64_t place)
{
	return LOWER_BOUND(i, l->count - 1, l->starts[i + 1] <= place);
}

uint64_t landmarks_translate(const struct landmarks *from, const struct landmarks *to, uint64_t place,
                             size_t further)
{
	size_t at = landmarks_holding(from, place);

	at +=
	    at + 1 < from->count && place > from->starts[at] + (from->starts[at + 1] - from->starts[at]) / 2;
	return minus_u64(to->starts[min_u64(at + further, to->count - 1)] + place, from->starts[at]);
}

static void table_loaded(struct load *load);

static void load_table(struct loader *loader, struct table_load like, uint32_t node, uint64_t length)
{
	struct table_load *t = mem_alloc(sizeof(*t));
	uint64_t offset = like.kind == LANDMARKS_TENSORS ? 0 : like.file_size - length;

	*t = like;
	t->load =
	    (struct load){.extent = {node, offset, length}, .data = mem_alloc(length), .done = table_loaded};
	loader_start(loader, &t->load);
}

static void table_loaded(struct load *load)
{
	AUTO_FREE struct table_load *t = container_of(load, struct table_load, load);
	AUTO_FREE uint8_t *data = load->data;
	struct cursor c = cursor_make(data, load->status == 0 ? load->extent.length : 0);
	struct landmarks found = {0};
	uint64_t size;

	free(load->why);
	if (t->kind == LANDMARKS_TENSORS) {
		size = cursor_le(&c, FRAME);
		if (size && size <= c.left)
			found = landmarks_of_tensors(cursor_slice(&c, size), FRAME + size);
	} else {
		struct cursor footer = cursor_slice(&c, minus_u64(c.left, FRAME));

		size = cursor_le(&c, FRAME - PARQUET_MAGIC_SIZE);
		if (size && cursor_bytes(&footer, minus_u64(footer.left, size)) && size == footer.left)
			found = landmarks_of_chunks(footer, t->file_size - FRAME - size);
	}
	if (load->extent.length == USUAL_TABLE && size > USUAL_TABLE - FRAME && size <= MAX_TABLE)
		load_table(load->loader, *t, load->extent.node, FRAME + size);
	else
		t->done(t->context, load->extent.node, found);
}

void landmarks_load(struct loader *loader, const struct index *index, uint32_t node, landmarks_done *done,
                    void *context)
{
	load_table(loader,
	           (struct table_load){.kind = landmarks_kind(index, node),
	                               .file_size = index->nodes[node].size,
	                               .done = done,
	                               .context = context},
	           node, USUAL_TABLE);
}
