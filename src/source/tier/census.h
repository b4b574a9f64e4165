/* A listing of the whole tier. */
#pragma once

#include "source/tier/storage.h"

struct census_dataset {
	char name[TIER_DATASET_SIZE];
	struct buffer objects; /* from layout_parse */
	uint64_t size, segments;
	uint64_t last_used; /* as an object's time */
};

struct census {
	struct storage *storage;
	const char *skip; /* a dataset to leave out, or NULL */
	void (*done)(struct census *census, int status);

	/* Results. */
	struct buffer root;              /* the objects there */
	uint64_t limit;                  /* the newest that is recorded, or the default */
	struct census_dataset *datasets; /* the least recently used first */
	size_t count;

	size_t listed;
};

/* The caller has zeroed it and filled in the first part. Replaces earlier results. */
void census_take(struct census *census);
void census_clear(struct census *census);
