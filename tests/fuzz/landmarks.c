#include "engine/prefetch/landmarks.h"

#include <stdlib.h>

#include "engine/prefetch/groups.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* As a reader of the first chunk of every `step`th group would. */
static void follow(const struct landmarks *chunks, size_t step)
{
	struct groups groups = {0};

	for (size_t i = 0; i < min_u64(chunks->count, 64); i += step * chunks->columns) {
		struct span run = {.start = chunks->starts[i], .end = chunks->starts[i] + 128 * KIB};

		groups_note_run(&groups, chunks, run);
		if (groups_window(chunks, run, MIB) > GIB + CACHE_BLOCK)
			abort();
		for (unsigned part = 0; span_length(groups_part(&groups, chunks, part));)
			part++;
	}
}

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
	for (size_t step = 1; chunks.columns && step <= 2; step++)
		follow(&chunks, step);
	free(chunks.starts);
	free(tensors.starts);
	return 0;
}
