#include "scan/fan-out.h"

#include <errno.h>
#include <search.h>
#include <string.h>

#include "archive/limits.h"

static int compare_real_paths(const void *a, const void *b)
{
	return strcmp(((const struct tree_folder *)a)->real_path, ((const struct tree_folder *)b)->real_path);
}

bool fan_out_defers(struct fan_out *fan_out, struct tree_folder *folder)
{
	struct tree_folder **first =
	    fan_out->is_weighed ? NULL : tsearch(folder, &fan_out->targets, compare_real_paths);

	if (!first || *first == folder)
		return false;
	folder->same_as = *first;
	buffer_add(&fan_out->deferred, &folder, sizeof(void *));
	return true;
}

/* A loop, or a chain that is too deep, is cut off here and refused by the listing. */
static double weigh(struct tree_folder *folder, unsigned depth)
{
	if (folder->same_as)
		folder = folder->same_as;
	if (folder->weight > 0 || depth > INDEX_MAX_DEPTH)
		return folder->weight;
	folder->weight = 1.0 + folder->file_count;
	for (size_t i = 0; i < folder->folders.size / sizeof(void *); i++) {
		double inner = weigh(((struct tree_folder **)folder->folders.data)[i], depth + 1);

		folder->weight += inner;
	}
	return folder->weight;
}

int fan_out_release(struct fan_out *fan_out, struct tree *tree, struct buffer *waiting, struct error *error)
{
	if (fan_out->is_weighed || fan_out->deferred.size == 0)
		return 0;
	fan_out->is_weighed = true;
	if (exceeds_fan_out((double)(tree->file_count + tree->folder_count), weigh(tree->root, 0))) {
		const struct tree_folder *link = *(struct tree_folder **)fan_out->deferred.data;

		return error_set(error, -EFBIG, "%s: " MAX_FAN_OUT_TEXT "; use --exclude on links such as %s",
		                 tree->source_name, tree_location(tree, link, NULL, 0).text);
	}
	buffer_add(waiting, fan_out->deferred.data, fan_out->deferred.size);
	return 0;
}

static void leave_to_tree(void *folder UNUSED)
{
}

void fan_out_free(struct fan_out *fan_out)
{
	tdestroy(fan_out->targets, leave_to_tree);
	fan_out->targets = NULL;
	buffer_free(&fan_out->deferred);
}
