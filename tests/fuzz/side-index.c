/* The input is tried as a whole side index, and as the entries of one with a sound checksum. */
#include <stdlib.h>
#include <string.h>

#include "archive/side-index.h"

#define START 100000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_all(const uint8_t *data, size_t size, uint64_t start)
{
	struct side_index_reader r;

	if (size < SIDE_INDEX_TRAILER_SIZE ||
	    side_index_locate(&r, data + size - SIDE_INDEX_TRAILER_SIZE, start + size, 0) < 0 ||
	    r.start < start || side_index_open(&r, data + (r.start - start)) < 0)
		return;
	while (side_index_next(&r) > 0)
		if (strlen(r.path) > r.path_length || (!r.is_folder && r.offset + r.size > r.start))
			abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct side_index_writer w = {0};

	read_all(data, size, 0);
	side_index_add_folder(&w, "first", strlen("first"));
	buffer_add(&w.bytes, data, size);
	w.count += size / 4;
	side_index_finish(&w, START, 1, 0);
	read_all((const uint8_t *)w.bytes.data, w.bytes.size, START);
	side_index_writer_free(&w);
	return 0;
}
