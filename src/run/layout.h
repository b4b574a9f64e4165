/* Where the files that a command needs are. They are found from this program's own path, so an installed tree
 * can be moved, and a build folder works without being installed. */
#pragma once

#include "base/error.h"

/* Absolute paths, which need not exist. */
struct layout {
	char *preload_library;
	char *sampler_library;
	char *python_startup; /* the folder with the hook's sitecustomize */
};

int layout_find(struct layout *layout, struct error *error);
void layout_free(struct layout *layout);
