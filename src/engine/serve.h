/* A request that a reader waits for. serve.c answers with bytes, and descriptor.c with a descriptor. */
#pragma once

#include "base/list.h"
#include "engine/engine.h"
#include "engine/range.h"
#include "stats/metrics.h"

struct engine_op {
	struct range range;
	uint32_t node, reader;
	uint64_t start;
	struct metrics_open open;
	engine_done *done; /* NULL once cancelled */
	void *context;
	bool starting, finished;

	/* For a large file's descriptor. */
	struct list link; /* in `waiting` or `parked` */
	uint64_t *budget, taken;
	unsigned passes;
	bool admitted, stepping, step_done;
};

/* Large files that are being opened as descriptors. Each has to be here whole, so they take turns. */
struct descriptors {
	struct list waiting, parked;
	unsigned running, calls;
	uint64_t up_at;        /* when the source was last seen to be up */
	uint64_t memory, disk; /* the sizes of those under way */
};

struct engine_op *op_new(struct engine *e, uint32_t node, uint32_t reader, engine_done *done, void *context);
/* Returns NULL, and frees it, if it has finished already. */
struct engine_op *op_started(struct engine_op *op);
/* Answers at once, with no op. Returns NULL. */
struct engine_op *op_refuse(int status, engine_done *done, void *context);
int op_check_file(const struct engine *e, uint32_t node);

/* Starts `range` in place of the op's last. */
void op_get(struct engine_op *op, struct range range);
/* The same, and tells the prefetcher of the open. A large file's outcome is that of its start. */
void op_begin_open(struct engine_op *op, struct range range);
void op_follow(struct engine_op *op, bool ready);
void op_note_wait(struct engine_op *op);
/* Logs a failed range, and gives the reader's errno. */
int op_status(const struct engine_op *op);

void op_finish(struct engine_op *op, struct engine_result result);
void op_finish_open(struct engine_op *op, int status, int fd, uint64_t bytes);

/* Gives back what a finishing op took. If that is true, descriptors_admit has work to do. */
bool descriptor_release(struct engine_op *op);
void descriptors_admit(struct engine *e);
