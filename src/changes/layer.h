/* The server's part in the write layer: agreeing with other mounts that there are changes, and copying files
 * up. The rest is client/overlay.h, which the front ends call themselves. For the loop's thread, which this
 * never blocks.
 *
 * A mount with no changes never looks at the changes folder on a reader's behalf. Instead it leaves its name
 * in waiting/ and polls for files/. Whoever makes a change first makes files/, and then waits until waiting/
 * is empty. So what one node has written, no other can miss.
 */
#pragma once

#include "client/overlay.h"
#include "engine/engine.h"

struct layer;

struct layer_config {
	struct loop *loop;
	struct engine *engine;
	struct shared *shared;
	bool restarted; /* an earlier server served this mount */
	/* Runs on a pool thread once changes_state.present is set, before any change is made. */
	void (*forget)(void *context, const struct index *index);
	void *context;
};

/* Once for a mount, before it serves: fills in shared->changes, which may be left read-only. Blocks. `chosen`
 * is --changes-dir or NULL, and `identity` the source's. */
int layer_set_up(struct shared *shared, const char *chosen, const char *identity, struct error *error);

/* Blocks, unless `restarted`. */
struct layer *layer_new(const struct layer_config *config);
/* These turn the loop until nothing is under way, and take NULL. After the first, `forget` isn't called. By
 * the second, nobody may be waiting. */
void layer_stop(struct layer *layer);
void layer_free(struct layer *layer);
/* Before the loop turns, and after each refresh. The descriptor stays the caller's. */
int layer_set_index(struct layer *layer, int index_fd);
/* Good until the loop turns; or on any thread, whatever is refreshed, while the layer is retained. */
struct overlay layer_overlay(const struct layer *layer);
/* Any thread may call, but the first retain and the last release are the loop's. */
void layer_retain(struct layer *layer);
void layer_release(struct layer *layer);
/* The path in work/ for a file that was removed while it is open. Any thread may call. */
void layer_orphan_path(const struct layer *layer, uint64_t number, char path[PATH_MAX]);
/* Adds to changes_state.renamed. For one thread at a time, which may be any. */
void layer_note_renamed(struct layer *layer, uint64_t real_inode);

/* To stop waiting, remove the link; the work goes on. `done` never runs inside the call that began the wait.
 */
struct layer_wait {
	struct list link;
	void (*done)(struct layer_wait *wait, int status);
};

/* Sets changes_state.begun. */
void layer_begin(struct layer *layer, struct layer_wait *wait);

struct layer_copy {
	uint32_t node;
	uint64_t limit;       /* what lies beyond is left out */
	const char *relative; /* where the node shows; nothing is done if it no longer does */
	uint64_t orphan;      /* with no `relative`: the number for layer_orphan_path */
};

/* Copies a source file. The copy appears whole and synced, or not at all. */
void layer_copy(struct layer *layer, const struct layer_copy *copy, struct layer_wait *wait);
