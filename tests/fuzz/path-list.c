#include <stdlib.h>

#include "libmds/internal.h"
#include "libmds/path-list.h"

/* A dataset that holds the one file a/b. */
static struct mds_folder folder = {
    .client.index = {.nodes =
                         (const struct index_node[]){
                             {.kind = INDEX_FOLDER, .size = 1},
                             {.kind = INDEX_FOLDER, .size = 1, .offset = 1, .name_length = 1},
                             {.parent = 1, .name = 1, .name_length = 1}},
                     .listed = (const uint32_t[]){1, 2},
                     .names = "ab",
                     .count = 3},
    .real_path = "/d",
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *left = (const char *)data, *right = left + size / 2;

	for (int null = 0; null < 2; null++) {
		AUTO_BUFFER struct buffer files = {0};
		struct error error;

		if (path_list_parse(&files, &folder, data, size, "list", null, &error) == 0 &&
		    files.size == 0)
			abort();
	}
	if (mds_compare_names(left, size / 2, right, size / 2) !=
	    -mds_compare_names(right, size / 2, left, size / 2))
		abort();
	return 0;
}
