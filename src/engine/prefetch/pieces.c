#include "engine/prefetch/pieces.h"

#include "engine/loader/loader.h"

bool pieces_next(struct pieces *p, const struct index *index, uint32_t (*next)(void *context), void *context,
                 struct extent *piece, uint64_t *files)
{
	while (p->rest.length < LOADER_SEGMENT) {
		uint32_t file = p->peeked ? p->peeked : next(context);

		p->peeked = 0;
		if (file == INDEX_NONE)
			break;
		struct extent extent = object_extent(index, file);
		uint64_t end = p->rest.offset + p->rest.length;
		if (!p->files) {
			p->rest = extent;
		} else if (extent.node == p->rest.node && extent.offset >= p->rest.offset &&
		           extent.offset <= end + CACHE_BLOCK) {
			p->rest.length = max_u64(end, extent.offset + extent.length) - p->rest.offset;
		} else {
			p->peeked = file;
			break;
		}
		p->files++;
	}
	if (!p->files)
		return false;
	*piece = p->rest;
	if (object_is_sparse(&index->nodes[piece->node]))
		piece->length = min_u64(piece->length, LOADER_SEGMENT - piece->offset % LOADER_SEGMENT);
	p->rest.offset += piece->length;
	p->rest.length -= piece->length;
	*files = p->rest.length ? 0 : p->files;
	p->files -= *files;
	return true;
}
