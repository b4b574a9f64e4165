#include "fuse/write/inodes.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "abi/walk.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "fuse/state.h"

#define SAVED_SIZE offsetof(struct inode, place)
/* Divides a page, so that a kill can't cut a record in two. */
#define STRIDE 512

_Static_assert(SAVED_SIZE <= STRIDE, "a record fits its place");

struct inodes {
	int fd;
	void *by_number, *by_real;
	uint64_t places, next_number;
	struct buffer free_places;
};

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int by_number(const void *a, const void *b)
{
	return compare(((const struct inode *)a)->number, ((const struct inode *)b)->number);
}

static int by_real(const void *a, const void *b)
{
	return compare(((const struct inode *)a)->real, ((const struct inode *)b)->real);
}

/* Takes the place of any equal. */
static void insert(struct inode *inode, void **tree, int (*order)(const void *, const void *))
{
	struct inode **place = tsearch(inode, tree, order);

	if (!place)
		abort(); /* out of memory: the next server carries on */
	*place = inode;
}

struct inodes *inodes_new(int fd)
{
	struct inodes *inodes = mem_new(struct inodes);
	struct inode saved = {.uncounted = true, .fd = -1};

	inodes->fd = fd;
	/* Numbers are given out more slowly than nanoseconds pass, so no server repeats another's. */
	inodes->next_number = 2 * (uint64_t)INDEX_MAX_NODES + clock_now();
	for (; file_read_at(fd, &saved, SAVED_SIZE, saved.place * STRIDE) == 0; saved.place++) {
		if (!saved.number) {
			buffer_add(&inodes->free_places, &saved.place, sizeof(saved.place));
			continue;
		}
		struct inode *inode = memcpy(mem_alloc(sizeof(saved)), &saved, sizeof(saved));

		insert(inode, &inodes->by_number, by_number);
		if (inode->real && (inode->parent || !inodes_with_real(inodes, inode->real)))
			insert(inode, &inodes->by_real, by_real);
	}
	inodes->places = saved.place;
	return inodes;
}

static void keep(void *inode UNUSED)
{
}

void inode_set_descriptor(struct inode *inode, int fd, bool writes)
{
	file_close_variable(&inode->fd);
	inode->fd = fd;
	inode->fd_writes = writes;
}

static void release(void *inode)
{
	inode_set_descriptor(inode, -1, false);
	free(inode);
}

void inodes_free(struct inodes *inodes)
{
	tdestroy(inodes->by_real, keep);
	tdestroy(inodes->by_number, release);
	buffer_free(&inodes->free_places);
	free(inodes);
}

struct inode *inodes_get(const struct inodes *inodes, uint64_t number)
{
	struct inode *const *found = tfind(&(struct inode){.number = number}, &inodes->by_number, by_number);

	return found ? *found : NULL;
}

struct inode *inodes_with_real(const struct inodes *inodes, uint64_t real)
{
	struct inode *const *found = tfind(&(struct inode){.real = real}, &inodes->by_real, by_real);

	return found ? *found : NULL;
}

struct inode *inodes_add(struct inodes *inodes, uint64_t number, mode_t type)
{
	struct inode *inode = mem_alloc(sizeof(*inode));
	struct buffer *free_places = &inodes->free_places;

	*inode = (struct inode){number ? number : inodes->next_number++, .type = type, .uncounted = number,
	                        .fd = -1};
	if (free_places->size) {
		size_t last = free_places->size - sizeof(inode->place);

		memcpy(&inode->place, free_places->data + last, sizeof(inode->place));
		buffer_cut(free_places, last);
	} else {
		inode->place = inodes->places++;
	}
	insert(inode, &inodes->by_number, by_number);
	return inode;
}

struct inode *inodes_of_node(struct inodes *inodes, const struct index *index, uint32_t node)
{
	struct inode *inode = inodes_get(inodes, inode_of(node));

	if (inode)
		return inode;
	inode = inodes_add(inodes, inode_of(node), walk_type(index, node));
	inode->parent = inode_of(index->nodes[node].parent);
	memcpy(inode->name, index_name(index, node), index->nodes[node].name_length);
	return inode;
}

void inodes_set(struct inodes *inodes, struct inode *inode, uint64_t parent, const char *name, uint64_t real)
{
	if (inodes_with_real(inodes, inode->real) == inode)
		tdelete(inode, &inodes->by_real, by_real);
	inode->parent = parent;
	inode->real = real;
	if (name)
		snprintf(inode->name, sizeof(inode->name), "%s", name);
	if (real)
		insert(inode, &inodes->by_real, by_real);
	file_write_at(inodes->fd, inode, SAVED_SIZE, inode->place * STRIDE);
}

void inodes_remove(struct inodes *inodes, struct inode *inode)
{
	tdelete(inode, &inodes->by_number, by_number);
	inode->number = 0;
	inodes_set(inodes, inode, 0, NULL, 0);
	buffer_add(&inodes->free_places, &inode->place, sizeof(inode->place));
	release(inode);
}

const char *inodes_path(const struct inodes *inodes, const struct index *index, uint64_t number,
                        char buffer[PATH_MAX])
{
	char *start = buffer + PATH_MAX - 1;

	for (*start = '\0'; number != FUSE_ROOT_ID;) {
		const struct inode *inode = inodes_get(inodes, number);
		uint32_t node = node_of(number);

		if (inode ? !inode->parent : number - FUSE_ROOT_ID >= index->count)
			return NULL;
		size_t length = inode ? strlen(inode->name) : index->nodes[node].name_length;
		if (length >= (size_t)(start - buffer))
			return NULL;
		start = memcpy(start - length, inode ? inode->name : index_name(index, node), length);
		*--start = '/';
		number = inode ? inode->parent : inode_of(index->nodes[node].parent);
	}
	return start;
}
