/* ImageFolder's numbering: classes by name; within a class, folders by whole path (a, a-b, a/b); within a
 * folder, files by name. Whatever isn't a folder can be a sample, a dangling link too. */
#include <stdlib.h>
#include <string.h>

#include "libmds/internal.h"

#define IMAGE_EXTENSIONS ".jpg,.jpeg,.png,.ppm,.bmp,.pgm,.tif,.tiff,.webp"
#define SEPARATORS ", "

struct ending {
	const char *text;
	size_t length;
};

struct listing {
	struct mds_samples samples; /* first, so that the caller's pointer is ours */
	struct mds_array files, labels, offsets, paths, classes, class_names;

	/* Only while listing. */
	const struct index *index;
	size_t prefix; /* what to cut from a path from the root, to make it relative to the dataset */
	struct mds_array endings, folders, children;
};

static void split_endings(struct mds_array *endings, const char *list)
{
	for (list += strspn(list, SEPARATORS); *list; list += strspn(list, SEPARATORS)) {
		list += *list == '*';
		struct ending ending = {list, strcspn(list, SEPARATORS)};

		mds_array_add(endings, &ending, sizeof(ending));
		list += ending.length;
	}
}

/* Not strncasecmp, which follows the caller's locale. */
static bool same_but_for_case(const char *a, const char *b, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		int lower = a[i] | 0x20;

		if (a[i] != b[i] && !(lower >= 'a' && lower <= 'z' && lower == (b[i] | 0x20)))
			return false;
	}
	return true;
}

static bool is_sample(const struct listing *listing, uint32_t node)
{
	const struct ending *endings = listing->endings.data;
	const char *name = index_name(listing->index, node);
	size_t length = listing->index->nodes[node].name_length;

	for (size_t i = 0; i < listing->endings.size / sizeof(*endings); i++)
		if (endings[i].length <= length &&
		    same_but_for_case(name + length - endings[i].length, endings[i].text, endings[i].length))
			return true;
	return false;
}

static int by_name(const void *a, const void *b, void *context)
{
	const struct index *index = context;
	uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

	return mds_compare_names(index_name(index, x), index->nodes[x].name_length, index_name(index, y),
	                         index->nodes[y].name_length);
}

static int by_path(const void *a, const void *b, void *index)
{
	char x[INDEX_PATH_SIZE], y[INDEX_PATH_SIZE];
	size_t x_length = index_path(index, *(const uint32_t *)a, x);
	size_t y_length = index_path(index, *(const uint32_t *)b, y);

	return mds_compare_names(x, x_length, y, y_length);
}

static size_t node_count(const struct mds_array *nodes)
{
	return nodes->size / sizeof(uint32_t);
}

static uint32_t node_at(const struct mds_array *nodes, size_t i)
{
	return ((const uint32_t *)nodes->data)[i];
}

/* The index's own order, by bytes, is nearly always right already. */
static void sort_nodes(struct mds_array *array, const struct index *index,
                       int (*compare)(const void *, const void *, void *))
{
	uint32_t *nodes = array->data;

	for (size_t i = 1; i < node_count(array); i++) {
		if (compare(&nodes[i - 1], &nodes[i], (void *)index) > 0) {
			qsort_r(nodes, node_count(array), sizeof(*nodes), compare, (void *)index);
			return;
		}
	}
}

static void add_subfolders(struct mds_array *folders, const struct index *index, uint32_t folder)
{
	const uint32_t *children = index_children(index, folder);

	for (uint64_t i = 0; i < index->nodes[folder].size; i++)
		if (index->nodes[children[i]].kind == INDEX_FOLDER)
			mds_array_add(folders, &children[i], sizeof(uint32_t));
}

static void add_files(struct listing *listing, uint32_t folder, uint32_t label)
{
	const struct index *index = listing->index;
	const uint32_t *children = index_children(index, folder);
	char path[INDEX_PATH_SIZE + INDEX_MAX_NAME + 1];
	size_t length = index_path(index, folder, path);

	path[length++] = '/';
	listing->children.size = 0;
	for (uint64_t i = 0; i < index->nodes[folder].size; i++)
		if (index->nodes[children[i]].kind != INDEX_FOLDER && is_sample(listing, children[i]))
			mds_array_add(&listing->children, &children[i], sizeof(uint32_t));
	sort_nodes(&listing->children, index, by_name);
	mds_array_add(&listing->files, listing->children.data, listing->children.size);
	for (size_t i = 0; i < node_count(&listing->children); i++) {
		uint32_t file = node_at(&listing->children, i);
		size_t name_length = index->nodes[file].name_length;

		memcpy(path + length, index_name(index, file), name_length);
		path[length + name_length] = '\0';
		mds_array_add(&listing->paths, path + listing->prefix,
		              length - listing->prefix + name_length + 1);
		mds_array_add(&listing->offsets, &(uint64_t){listing->paths.size}, sizeof(uint64_t));
		mds_array_add(&listing->labels, &label, sizeof(label));
	}
}

static void add_class(struct listing *listing, uint32_t class, uint32_t label)
{
	const struct index *index = listing->index;
	struct mds_array *folders = &listing->folders;

	mds_array_add(&listing->class_names, index_name(index, class), index->nodes[class].name_length);
	mds_array_add(&listing->class_names, "", 1);
	folders->size = 0;
	mds_array_add(folders, &class, sizeof(class));
	for (size_t i = 0; i < node_count(folders); i++)
		add_subfolders(folders, index, node_at(folders, i));
	sort_nodes(folders, index, by_path);
	for (size_t i = 0; i < node_count(folders); i++)
		add_files(listing, node_at(folders, i), label);
}

/* The arrays have stopped moving, so now there can be pointers into them. */
static void expose(struct listing *listing, size_t class_count)
{
	const char *name = listing->class_names.data;

	for (size_t i = 0; i < class_count && !listing->class_names.failed; i++, name += strlen(name) + 1)
		mds_array_add(&listing->classes, (const void *)&name, sizeof(name));
	listing->samples = (struct mds_samples){.count = node_count(&listing->files),
	                                        .files = listing->files.data,
	                                        .labels = listing->labels.data,
	                                        .offsets = listing->offsets.data,
	                                        .paths = listing->paths.data,
	                                        .class_count = class_count,
	                                        .classes = listing->classes.data};
}

int mds_samples_list(struct mds_samples **samples, struct mds_folder *folder, const char *extensions)
{
	struct listing *listing = calloc(1, sizeof(*listing));
	struct mds_array classes = {0};

	*samples = NULL;
	if (!listing)
		return mds_out_of_memory();
	listing->index = mds_current_index(folder);
	listing->prefix = *folder->from_root ? strlen(folder->from_root) + 1 : 0;
	split_endings(&listing->endings, extensions ? extensions : IMAGE_EXTENSIONS);
	mds_array_add(&listing->offsets, &(uint64_t){0}, sizeof(uint64_t));
	/* The children of a folder that a refresh removed are out of date. */
	if (!(listing->index->nodes[folder->client.node].flags & INDEX_UNLISTED))
		add_subfolders(&classes, listing->index, folder->client.node);
	sort_nodes(&classes, listing->index, by_name);
	for (uint32_t label = 0; label < node_count(&classes); label++)
		add_class(listing, node_at(&classes, label), label);
	expose(listing, node_count(&classes));

	bool failed = classes.failed || listing->endings.failed || listing->folders.failed ||
	              listing->children.failed || listing->files.failed || listing->labels.failed ||
	              listing->offsets.failed || listing->paths.failed || listing->classes.failed ||
	              listing->class_names.failed;
	free(classes.data);
	free(listing->endings.data);
	free(listing->folders.data);
	free(listing->children.data);
	if (failed) {
		mds_samples_free(&listing->samples);
		return mds_out_of_memory();
	}
	*samples = &listing->samples;
	return 0;
}

void mds_samples_free(struct mds_samples *samples)
{
	struct listing *listing = (struct listing *)samples;

	if (!listing)
		return;
	free(listing->files.data);
	free(listing->labels.data);
	free(listing->offsets.data);
	free(listing->paths.data);
	free(listing->classes.data);
	free(listing->class_names.data);
	free(listing);
}
