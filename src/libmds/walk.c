/* A folder that is in no mount gets an index of its own, so that numbering and look-ups are written once.
 * Folders are listed in the order of their numbers, which keeps each one's children together. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libmds/internal.h"

struct walk {
	const char *root;
	struct mds_array nodes, listed, names;
};

static struct index as_index(const struct walk *walk)
{
	return (struct index){.nodes = walk->nodes.data,
	                      .listed = walk->listed.data,
	                      .names = walk->names.data,
	                      .count = (uint32_t)(walk->nodes.size / sizeof(struct index_node))};
}

static uint8_t kind_of(const char *folder, const struct dirent *entry)
{
	char path[PATH_MAX + NAME_MAX + 2];
	struct stat info;

	if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
		return entry->d_type == DT_DIR ? INDEX_FOLDER : INDEX_FILE;
	snprintf(path, sizeof(path), "%s/%s", folder, entry->d_name);
	if (stat(path, &info) < 0)
		return INDEX_BROKEN;
	return S_ISDIR(info.st_mode) ? INDEX_FOLDER : INDEX_FILE;
}

static int is_child(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

/* Keeps the folder's inode in `version` and its device in `length`, to know it if a link leads back to it. */
static bool is_inside_itself(struct index_node *nodes, uint32_t folder, const struct stat *info)
{
	nodes[folder].version = info->st_ino;
	nodes[folder].length = info->st_dev;
	for (uint32_t at = folder; at != INDEX_ROOT;) {
		at = nodes[at].parent;
		if (nodes[at].version == info->st_ino && nodes[at].length == info->st_dev)
			return true;
	}
	return false;
}

static void add_child(struct walk *walk, uint32_t folder, const char *name, uint8_t kind)
{
	uint32_t number = as_index(walk).count;
	struct index_node node = {.parent = folder,
	                          .name = (uint32_t)walk->names.size,
	                          .name_length = (uint8_t)strlen(name),
	                          .kind = kind};

	mds_array_add(&walk->nodes, &node, sizeof(node));
	mds_array_add(&walk->listed, &number, sizeof(number));
	mds_array_add(&walk->names, name, node.name_length);
}

static int list_folder(struct walk *walk, uint32_t folder)
{
	char inner[INDEX_PATH_SIZE], path[2 * PATH_MAX];
	struct index index = as_index(walk);
	struct index_node *nodes = walk->nodes.data;
	struct dirent **entries = NULL;
	struct stat info;

	size_t length = index_path(&index, folder, inner);
	snprintf(path, sizeof(path), "%s%s%s", walk->root, length ? "/" : "", inner);
	if (length + INDEX_MAX_NAME + 2 > INDEX_PATH_SIZE)
		return error_set(mds_last_error(), -ENAMETOOLONG, "folders are nested too deeply at %s",
		                 path);
	if (stat(path, &info) == 0 && is_inside_itself(nodes, folder, &info))
		return error_set(mds_last_error(), -ELOOP,
		                 "%s: this link leads to a folder that holds it; remove the link", path);
	int count = scandir(path, &entries, is_child, by_bytes);
	if (count < 0) {
		int cause = errno;

		return error_set(mds_last_error(), -cause, "%s: can't list it: %s", path, strerror(cause));
	}
	nodes[folder].offset = walk->listed.size / sizeof(uint32_t);
	nodes[folder].size = (uint64_t)count;
	for (int i = 0; i < count; i++) {
		add_child(walk, folder, entries[i]->d_name, kind_of(path, entries[i]));
		free(entries[i]);
	}
	free(entries);
	if (walk->nodes.failed || walk->listed.failed || walk->names.failed)
		return mds_out_of_memory();
	if (as_index(walk).count > INDEX_MAX_NODES || walk->names.size > UINT32_MAX)
		return error_set(mds_last_error(), -EFBIG, "%s: too many files for one dataset", walk->root);
	return 0;
}

int mds_walk(struct index *index, const char *path)
{
	struct walk walk = {.root = path};
	int status = 0;

	/* The root's name and its place among the listed are never read; they keep the arrays from being
	 * NULL. */
	add_child(&walk, INDEX_ROOT, ".", INDEX_FOLDER);
	if (walk.nodes.failed || walk.listed.failed || walk.names.failed)
		status = mds_out_of_memory();
	*index = as_index(&walk);
	for (uint32_t node = INDEX_ROOT; status == 0 && node < index->count; node++) {
		if (index->nodes[node].kind == INDEX_FOLDER)
			status = list_folder(&walk, node);
		*index = as_index(&walk);
	}
	if (status < 0)
		mds_walk_free(index);
	return status;
}

void mds_walk_free(struct index *index)
{
	free((void *)index->nodes);
	free((void *)index->listed);
	free((void *)index->names);
	*index = (struct index){0};
}
