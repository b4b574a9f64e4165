#include "archive/parquet/prefixed.h"

#include <errno.h>
#include <string.h>

#include "base/mem.h"

/* The aux value, a stored format: from the lowest bit, the page's own codec, its size, and the bytes skipped.
 */
#define CODEC_BITS 8
#define SIZE_BITS 31
#define SKIPPED_BITS 25

void parquet_prefixed_open(struct parquet_prefixed *p, struct cursor data, uint64_t max_values)
{
	parquet_deltas_open(&p->prefixes, data);
	parquet_deltas_open(&p->suffixes, parquet_deltas_end(p->prefixes, max_values));
	p->bytes = parquet_deltas_end(p->suffixes, max_values);
	p->length = 0;
}

struct cursor parquet_prefixed_next(struct parquet_prefixed *p)
{
	uint64_t prefix = parquet_deltas_next(&p->prefixes) & UINT32_MAX;
	struct cursor suffix = cursor_slice(&p->bytes, parquet_deltas_next(&p->suffixes) & UINT32_MAX);

	if (prefix > p->length || p->prefixes.data.failed || p->suffixes.data.failed)
		cursor_fail(&p->bytes);
	p->length = prefix + suffix.left;
	return suffix;
}

uint64_t parquet_prefixed_join(struct parquet_prefixed p, uint8_t *out, uint64_t max)
{
	uint64_t size = 0;

	while (p.prefixes.left > 0 && !p.bytes.failed) {
		uint64_t previous = size - p.length;
		struct cursor suffix = parquet_prefixed_next(&p);

		if (suffix.failed || p.bytes.failed || p.length > max - size)
			return UINT64_MAX;
		if (out)
			memcpy(mempcpy(out + size, out + previous, p.length - suffix.left), suffix.at,
			       suffix.left);
		size += p.length;
	}
	return p.bytes.failed ? UINT64_MAX : size;
}

bool parquet_prefixed_describe(struct archive_extent *page, uint64_t skipped, uint64_t joined_size)
{
	page->aux = page->codec | page->size << CODEC_BITS | skipped << (CODEC_BITS + SIZE_BITS);
	page->codec = CODEC_PARQUET_PREFIXED;
	page->flags = INDEX_PAGE;
	page->size = joined_size;
	return skipped >> SKIPPED_BITS == 0;
}

int parquet_decode_prefixed(const struct index_node *node, const void *in, void *out, struct error *error)
{
	struct index_node page = {.length = node->length,
	                          .size = node->version >> CODEC_BITS & ((UINT64_C(1) << SIZE_BITS) - 1),
	                          .codec = (uint8_t)node->version};
	struct cursor data = cursor_make(in, node->length);
	AUTO_FREE void *decompressed = page.codec == INDEX_RAW ? NULL : mem_alloc(page.size);
	struct parquet_prefixed values;

	if (decompressed) {
		int status = parquet_decode_page(&page, in, decompressed, error);

		if (status < 0)
			return status;
		data = cursor_make(decompressed, page.size);
	}
	cursor_bytes(&data, node->version >> (CODEC_BITS + SIZE_BITS));
	parquet_prefixed_open(&values, data, INT32_MAX);
	if (parquet_prefixed_join(values, out, node->size) != node->size)
		return error_set(error, -EBADMSG, "a page is damaged");
	return 0;
}
