/* What the files of libmds share. Like them it stays clear of base/mem.h, which ends the process. */
#pragma once

#include "abi/schedule.h"
#include "client/client.h"
#include "libmds/mds.h"

struct mds_folder {
	/* For a folder in no mount, `shared` is NULL and `index` is from mds_walk. */
	struct client client;
	char real_path[PATH_MAX];        /* absolute, with no links */
	char from_root[INDEX_PATH_SIZE]; /* its path in the index */
	char mount_point[PATH_MAX];
};

struct mds_schedule {
	struct mds_folder *folder;
	struct schedule *shared;
	uint64_t capacity;
	bool of_ranges;
	int fd; /* -1 once it is published */
};

/* This thread's sentence. */
struct error *mds_last_error(void);
int mds_out_of_memory(void);
int mds_check_rank(uint32_t rank, uint32_t world_size);

/* Moves to the mount's current index, if a refresh replaced it. Pointers into the old one go stale. */
const struct index *mds_current_index(struct mds_folder *folder);

/* Lists an ordinary folder into an index in private memory, which has only names and kinds. */
int mds_walk(struct index *index, const char *path);
void mds_walk_free(struct index *index);

/* An array that grows. Zeroed is empty; free `data`. Running out of memory sets `failed`, which stays set. */
struct mds_array {
	void *data;
	size_t size, capacity; /* in bytes */
	bool failed;
};

void mds_array_add(struct mds_array *array, const void *data, size_t size);

/* Orders names as Python orders os.fsdecode of them: by code point, with each byte that isn't part of valid
 * UTF-8 standing for U+DC00 plus its value. */
int mds_compare_names(const char *a, size_t a_length, const char *b, size_t b_length);
