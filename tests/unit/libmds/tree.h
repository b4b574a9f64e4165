/* A small dataset in a temporary folder, for the suites of libmds. */
#pragma once

#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "libmds/mds.h"

struct tree {
	char root[64];
	struct mds_folder *folder;
};

/* `paths` ends with NULL. */
static inline struct tree tree_make(const char *const *paths)
{
	struct tree tree = {.root = "/tmp/mdsfs-libmds-XXXXXX"};
	char path[512];

	cr_assert(mkdtemp(tree.root));
	for (; *paths; paths++) {
		snprintf(path, sizeof(path), "%s/%s", tree.root, *paths);
		char *slash = strrchr(path, '/');
		*slash = '\0';
		cr_assert_eq(file_make_folders(path, 0700), 0);
		*slash = '/';
		cr_assert_eq(close(creat(path, 0600)), 0);
	}
	cr_assert_eq(mds_open(&tree.folder, tree.root, MDS_ANY_FOLDER), 0, "%s", mds_error());
	return tree;
}

static inline void tree_remove(struct tree *tree)
{
	mds_close(tree->folder);
	file_remove_tree(AT_FDCWD, tree->root);
}

#define TREE(name, ...)                                                                                      \
	__attribute__((cleanup(tree_remove))) struct tree name =                                             \
	    tree_make((const char *const[]){__VA_ARGS__, NULL})
