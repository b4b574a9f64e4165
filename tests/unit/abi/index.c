#include <criterion/criterion.h>

#include "abi/index.h"

Test(index, a_damaged_tree_has_no_path)
{
	static const char names[INDEX_MAX_NAME] = "ab";
	static const struct index_node damaged[] = {
	    {.parent = 2, .name_length = INDEX_MAX_NAME}, /* its own parent: too long */
	    {.parent = 2},                                /* and with no name */
	    {.parent = 3, .name_length = 1},
	    {.parent = 1, .name = INDEX_MAX_NAME, .name_length = 1},
	};
	struct index_node nodes[] = {{0}, {.name_length = 1}, {.parent = 1, .name = 1, .name_length = 1}};
	struct index_header header = {.names_size = sizeof(names)};
	struct index index = {.header = &header, .nodes = nodes, .names = names, .count = 3};
	char path[INDEX_PATH_SIZE];

	cr_assert_eq(index_path(&index, 2, path), 3);
	cr_assert_str_eq(path, "a/b");
	for (size_t i = 0; i < ARRAY_SIZE(damaged); i++) {
		nodes[2] = damaged[i];
		cr_assert_eq(index_path(&index, 2, path), 0);
		cr_assert_str_eq(path, "");
	}
}
