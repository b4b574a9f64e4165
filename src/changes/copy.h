/* Copying one source file into the changes folder, for layer.c. */
#pragma once

#include "changes/layer.h"

struct copy_config {
	struct loop *loop;
	struct engine *engine;
	struct overlay overlay;
	const char *temporary, *orphan; /* paths; the second only with no layer_copy.relative */
};

/* Joins one of `copies` if it is the same, or else starts one, which is on that list until it ends. */
void copy_start(struct list *copies, const struct copy_config *config, const struct layer_copy *what,
                struct layer_wait *wait);
/* Each fails at its next step. */
void copy_abandon_all(struct list *copies);

/* Empties the list. Whoever waits again meanwhile stays on it. */
void layer_wake(struct list *waits, int status);
