/* The cache folder, which all of a user's datasets share:
 *
 *   v1/lock               held while any dataset's usage changes
 *   v1/DATASET/source     SOURCE, for people
 *   v1/DATASET/usage      its disk use (see ledger.h)
 *   v1/DATASET/lock       read-locked by each mount; write-locked by whoever takes its objects away
 *   v1/DATASET/index-HASH a saved index
 *   v1/DATASET/a/KEY...   objects (see entry.h)
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

#define FOLDER_DATASET_NAME_SIZE 17

/* Opens, and with `create` makes, the "v1" folder under `folder`, or under the default if that is NULL.
 * Returns its descriptor, or -errno; either way `path` is set. */
int folder_open(const char *folder, bool create, char path[PATH_MAX], struct error *error);

void folder_dataset_name(const char *identity, char name[FOLDER_DATASET_NAME_SIZE]);
/* Calls `visit` with each dataset's name and a descriptor of its folder. */
void folder_each_dataset(int root, void (*visit)(void *context, const char *name, int dataset),
                         void *context);

/* Returns a descriptor that holds the dataset's lock, or -errno: -EAGAIN if `exclusive` and a mount has it.
 */
int folder_lock_dataset(int dataset, bool exclusive);
/* Whether a mount holds the dataset's lock, other than through `own_lock` (which may be -1). */
bool folder_dataset_in_use(int dataset, int own_lock);
