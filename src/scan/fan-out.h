/* Links to folders that hold links to folders can make a small tree list as billions of files. So a listing
 * follows only the first link to each folder, weighs what the others would add, and then follows those. */
#pragma once

#include "scan/tree.h"

/* Zeroed is empty. */
struct fan_out {
	void *targets;          /* a search tree of the folders that first links made, by real path */
	struct buffer deferred; /* of struct tree_folder * */
	bool is_weighed;
};

/* Takes a new folder that a link made. True if it is to be listed only after fan_out_release. */
bool fan_out_defers(struct fan_out *fan_out, struct tree_folder *folder);
/* Once all else is listed: adds the deferred folders to `waiting`, or fails with -EFBIG. */
int fan_out_release(struct fan_out *fan_out, struct tree *tree, struct buffer *waiting, struct error *error);
void fan_out_free(struct fan_out *fan_out); /* what it holds */
