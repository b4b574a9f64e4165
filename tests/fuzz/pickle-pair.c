#include "archive/lmdb/pickle.h"
#include "base/mem.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct archive_sample sample = {0};
	struct archive_extent image;

	if (!pickle_read_pair(cursor_make(data, size), &sample, &image))
		return 0;
	if (image.offset > size || image.length > size - image.offset)
		abort();

	const struct index_node node = {.size = image.size, .length = image.length};
	AUTO_FREE void *decoded = mem_alloc(image.size + 1);
	if (image.codec == CODEC_LATIN1 &&
	    pickle_decode_latin1(&node, data + image.offset, decoded, NULL) < 0)
		abort();
	return 0;
}
