#include "engine/prefetch/landmarks.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is a Parquet file, or else a tensors' header. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor end = cursor_make(data, size), body = cursor_slice(&end, minus_u64(size, 8));

	cursor_bytes(&body, minus_u64(body.left, cursor_le(&end, 4)));
	struct landmarks chunks = landmarks_of_chunks(body, GIB);
	struct landmarks tensors = landmarks_of_tensors(cursor_make(data, size), 8);

	for (size_t i = 0; i < chunks.count; i++)
		if (landmarks_translate(&chunks, &chunks, chunks.starts[i] + 1, 0) != chunks.starts[i] + 1)
			abort();
	free(chunks.starts);
	free(tensors.starts);
	return 0;
}
