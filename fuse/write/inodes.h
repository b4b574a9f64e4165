/* What the kernel's inode numbers stand for on a writable mount.
 *
 * A node of the source is its number plus one, and needs a record only once it has been moved or copied up.
 * Whatever else is in the changes folder is given a new number and a record. Records are written through to a
 * file that outlives the server. For one thread at a time.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "abi/index.h"

struct inode {
	/* What the next server gets too. */
	uint64_t number;
	uint64_t parent; /* 0: it has lost its name */
	uint64_t real;   /* st_ino in the changes folder; 0 for a folder with an origin, or before a copy */
	mode_t type;
	char name[INDEX_MAX_NAME + 1];

	uint64_t place;   /* in the file */
	uint64_t lookups; /* that the kernel has yet to forget */
	bool uncounted;   /* `lookups` and `handles` may be too low */
	unsigned handles;
	int fd; /* or -1 */
	bool fd_writes;
	bool paged; /* nobody outside the mount had it open in a way that rules out the page cache */
};

struct inodes;

/* Loads the records in `fd`, which stays the caller's. */
struct inodes *inodes_new(int fd);
void inodes_free(struct inodes *inodes);

static inline bool inode_is_source(uint64_t number)
{
	return number <= INDEX_MAX_NODES;
}

/* NULL if there is no record. */
struct inode *inodes_get(const struct inodes *inodes, uint64_t number);
/* The latest to be given this `real`. */
struct inode *inodes_with_real(const struct inodes *inodes, uint64_t real);
/* Makes a record, with no name. Number 0 takes a new number. */
struct inode *inodes_add(struct inodes *inodes, uint64_t number, mode_t type);
/* Gets a node's record, or makes one with the name that it has in the source. */
struct inode *inodes_of_node(struct inodes *inodes, const struct index *index, uint32_t node);
/* Changes a record, and saves it. A NULL name stays as it is. */
void inodes_set(struct inodes *inodes, struct inode *inode, uint64_t parent, const char *name, uint64_t real);
/* Closes the one that it had. */
void inode_set_descriptor(struct inode *inode, int fd, bool writes);
void inodes_remove(struct inodes *inodes, struct inode *inode);
/* Writes the path from the root as the kernel believes it, at the end of `buffer`. NULL if there is none. */
const char *inodes_path(const struct inodes *inodes, const struct index *index, uint64_t number,
                        char buffer[PATH_MAX]);
