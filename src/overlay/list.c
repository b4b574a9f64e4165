/* A folder's own entries, merged with its origin's. */
#include <dirent.h>
#include <stdlib.h>

#include "overlay/internal.h"

struct merge {
	const struct overlay_entry *folder;
	struct overlay_listing *listing;
	size_t capacity;
};

/* Where the origin's child with this name is among the items, or 0. */
static size_t covered_place(const struct merge *merge, const char *name, size_t length)
{
	const struct index *index = merge->folder->overlay.index;
	uint32_t origin = merge->folder->node;

	if (origin == INDEX_NONE || index_child(index, origin, name, length) == INDEX_NONE)
		return 0;
	return WALK_DOTS + index_rank(index, origin, name, length);
}

static int hide(void *context, int folder UNUSED, const struct proc_name *record)
{
	const struct merge *merge = context;
	size_t place = covered_place(merge, record->name, strlen(record->name));

	if (place)
		merge->listing->items[place].inode = 0;
	return 0;
}

static int add_own(void *context, int folder UNUSED, const struct proc_name *record)
{
	struct merge *merge = context;
	struct overlay_listing *listing = merge->listing;
	size_t length = strlen(record->name);

	if (overlay_is_reserved(record->name, length))
		return 0;
	size_t place = covered_place(merge, record->name, length);
	if (place) {
		struct overlay_item *item = &listing->items[place];

		if (!item->inode || item->type != DT_DIR)
			item->inode = record->inode | OVERLAY_OWN_INODE;
		item->type = record->type;
		return 0;
	}
	if (listing->count == merge->capacity) {
		void *items = reallocarray(listing->items, merge->capacity *= 2, sizeof(*listing->items));

		if (!items)
			return -ENOMEM;
		listing->items = items;
	}
	char *name = strdup(record->name);
	if (!name)
		return -ENOMEM;
	listing->items[listing->count++] = (struct overlay_item){
	    .position = OVERLAY_FIRST_NEW + index_key_of_file(name, length, 0, 0).low % OVERLAY_FIRST_NEW,
	    .inode = record->inode | OVERLAY_OWN_INODE,
	    .name = name,
	    .length = (uint8_t)length,
	    .type = record->type};
	return 0;
}

static void add_origin(const struct overlay_entry *folder, struct overlay_listing *listing)
{
	const struct index *index = folder->overlay.index;
	struct walk_entry child;
	struct stat info;

	for (size_t at = 0; at < listing->count; at++) {
		walk_entry_at(index, folder->node == INDEX_NONE ? INDEX_ROOT : folder->node, at, &child);
		listing->items[at] =
		    (struct overlay_item){at, (uint64_t)child.node + 1, child.name, (uint8_t)child.length,
		                          IFTODT(walk_type(index, child.node))};
	}
	overlay_stat(folder, &info);
	if (folder->node == INDEX_NONE)
		listing->items[0].inode = listing->items[1].inode = info.st_ino;
}

static int by_position(const void *a, const void *b)
{
	const struct overlay_item *first = a, *second = b;

	return (first->position > second->position) - (first->position < second->position);
}

int overlay_list(const struct overlay_entry *folder, struct overlay_listing *listing)
{
	*listing = (struct overlay_listing){0};
	if (folder->type != S_IFDIR)
		return folder->type ? -ENOTDIR : -ENOENT;
	size_t children = folder->node == INDEX_NONE ? 0 : folder->overlay.index->nodes[folder->node].size;
	struct merge merge = {.folder = folder, .listing = listing, .capacity = WALK_DOTS + children};
	int status = 0;

	listing->items = calloc(merge.capacity, sizeof(*listing->items));
	if (!listing->items)
		return -ENOMEM;
	listing->count = merge.capacity;
	add_origin(folder, listing);
	/* A file whose copy comes or goes meanwhile must not seem to have been removed. */
	OVERLAY_GUARD(folder->overlay.state, folder->own && children ? F_RDLCK : F_UNLCK);
	if (folder->own && children)
		status = proc_each_name(AT_FDCWD, OVERLAY_INSIDE(folder, CHANGES_HIDDEN), hide, &merge);
	if (folder->own && status == 0)
		status = proc_each_name(AT_FDCWD, folder->path, add_own, &merge);
	size_t count = listing->count, fixed = WALK_DOTS + children;
	qsort(listing->items + fixed, count - fixed, sizeof(*listing->items), by_position);
	/* What is hidden has lost its inode number. */
	for (size_t at = listing->count = 0; at < count; at++)
		if (listing->items[at].inode)
			listing->items[listing->count++] = listing->items[at];
	if (status < 0)
		overlay_listing_free(listing);
	return status;
}

struct search {
	struct overlay_entry *entry;
	uint64_t inode;
};

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than a path can be long */
static bool descend_to(struct overlay_entry *entry, uint32_t node)
{
	const struct index *index = entry->overlay.index;

	return entry->node == node ||
	       (node != INDEX_ROOT && descend_to(entry, index->nodes[node].parent) &&
	        overlay_step(entry, index_name(index, node), index->nodes[node].name_length) == 0 &&
	        entry->node == node);
}

static int come_back(struct overlay_entry *entry, const struct overlay_entry *earlier)
{
	*entry = *earlier;
	entry->path[entry->length] = 0;
	return 0;
}

/* 1 if it is the search's entry or below that, and then that is the entry; with a `record`, that child. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int search_in(void *context, int folder UNUSED, const struct proc_name *record)
{
	const struct search *search = context;
	struct overlay_entry *entry = search->entry, parent = *entry;
	struct stat info;

	if (record && ((record->type != DT_DIR && record->type != DT_UNKNOWN) ||
	               overlay_step(entry, record->name, strlen(record->name)) < 0 || entry->type != S_IFDIR))
		return come_back(entry, &parent);
	struct overlay_entry here = *entry;
	overlay_stat(entry, &info);
	if (info.st_ino == search->inode ||
	    ((entry->renamed || !record) && search->inode <= entry->overlay.index->count &&
	     descend_to(entry, (uint32_t)search->inode - 1)))
		return 1;
	come_back(entry, &here);
	return proc_each_name(AT_FDCWD, entry->path, search_in, context) > 0 ? 1 : come_back(entry, &parent);
}

int overlay_locate(struct overlay_entry *entry, uint64_t inode)
{
	int status = overlay_find(entry, entry->overlay, entry->path, "");

	return status < 0 ? status : search_in(&(struct search){entry, inode}, -1, NULL) ? 0 : -ENOENT;
}

int overlay_find_node(struct overlay_entry *entry, struct overlay overlay, char path[PATH_MAX], uint32_t node)
{
	const struct index_node *record = &overlay.index->nodes[node];

	*entry = (struct overlay_entry){.overlay = overlay, .path = path};
	int status = overlay_locate(entry, (uint64_t)record->parent + 1);
	if (status == 0)
		status = overlay_step(entry, index_name(overlay.index, node), record->name_length);
	if (status < 0)
		return status == -ENOENT ? -ESTALE : status;
	return entry->covered == node && (entry->node == node || overlay_is_copy(entry)) ? 0 : -ESTALE;
}

size_t overlay_seek(const struct overlay_listing *listing, uint64_t position)
{
	return LOWER_BOUND(i, listing->count, listing->items[i].position < position);
}

void overlay_listing_free(struct overlay_listing *listing)
{
	for (size_t at = 0; at < listing->count; at++)
		if (listing->items[at].position >= OVERLAY_FIRST_NEW)
			free((char *)listing->items[at].name);
	free(listing->items);
	*listing = (struct overlay_listing){0};
}
