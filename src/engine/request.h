/* How an open or a read is answered. engine.h says what each call does. */
#pragma once

#include "engine/engine.h"
#include "engine/prefetch/prefetch.h"

struct requests;

struct requests *requests_new(const struct context *c, const struct schedules *schedules,
                              struct residency *residency, struct loader *loader, struct prefetch *prefetch);

enum open_kind {
	OPEN_ONLY,
	OPEN_WITH_BYTES,
	OPEN_DESCRIPTOR,
};

struct engine_op *request_open(struct requests *r, uint32_t node, uint32_t reader, enum open_kind kind,
                               engine_done *done, void *context);
struct engine_op *request_read(struct requests *r, struct extent extent, uint32_t reader, engine_done *done,
                               void *context);
void request_cancel(struct engine_op *op);
bool request_is_cached(struct requests *r, uint32_t node);
uint64_t request_at_hand(struct requests *r, struct extent extent);

/* What was answered without the loop; see struct reads_entry. Either may name anything. */
void request_note_open(struct requests *r, uint32_t node, uint32_t reader, uint64_t now);
void request_note_read(struct requests *r, struct extent extent, uint32_t reader, uint64_t now);
