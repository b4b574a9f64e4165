/* Where the parts of a large file begin, by its own table of them: the tensors of a .safetensors file, or the
 * column chunks of a Parquet file and then its footer. They are only a hint, and may be anything. */
#pragma once

#include "base/cursor.h"
#include "engine/loader/loader.h"
#include "engine/prefetch/spans.h"

/* Reads come in whole pages, so they begin and end up to this far from where a landmark puts them. */
#define LANDMARKS_PAGES (8 * KIB)

/* Zeroed is none. */
struct landmarks {
	uint64_t *starts; /* ascending, for the owner to free */
	size_t count;
	size_t columns; /* the chunks in each row group; 0 unless all have as many */
	/* The stretches of a checkpoint, with its layers in the order of their numbers. None if they are too
	 * many. */
	struct span order[32];
	size_t stretches;
};

enum landmarks_kind {
	LANDMARKS_NONE,
	LANDMARKS_TENSORS,
	LANDMARKS_CHUNKS,
};

/* By the file's name. */
enum landmarks_kind landmarks_kind(const struct index *index, uint32_t node);

/* Of a large file that has a kind. `done` gets none if the table is damaged or can't be read, and may run
 * inside this call. */
typedef void landmarks_done(void *context, uint32_t node, struct landmarks landmarks);
void landmarks_load(struct loader *loader, const struct index *index, uint32_t node, landmarks_done *done,
                    void *context);

/* `header` is the JSON, which lies just before `base`. */
struct landmarks landmarks_of_tensors(struct cursor header, uint64_t base);
/* `footer` begins at `offset`. */
struct landmarks landmarks_of_chunks(struct cursor footer, uint64_t offset);

/* The last one at or before `place`, or else the first. There must be some. */
size_t landmarks_holding(const struct landmarks *l, uint64_t place);
/* The place in `to` that lies as far from the same landmark, or from the one so many `further` on; from its
 * last if it has no such. Both must have some. */
uint64_t landmarks_translate(const struct landmarks *from, const struct landmarks *to, uint64_t place,
                             size_t further);
