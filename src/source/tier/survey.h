/* A listing of the whole tier. */
#pragma once

#include "source/tier/storage.h"

struct survey_dataset {
	char name[TIER_DATASET_SIZE];
	struct buffer objects; /* from layout_parse */
	uint64_t size, segments;
	uint64_t last_used; /* as an object's time */
};

struct survey {
	struct storage *storage;
	const char *skip; /* a dataset to leave out, or NULL */
	void (*done)(struct survey *survey, int status);

	/* Results. */
	struct buffer root;              /* the objects there */
	uint64_t limit;                  /* the newest that is recorded, or the default */
	struct survey_dataset *datasets; /* the least recently used first */
	size_t count;

	size_t listed;
};

/* The caller has zeroed it and filled in the first part. Replaces earlier results. */
void survey_take(struct survey *survey);
void survey_clear(struct survey *survey);
