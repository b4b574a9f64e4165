/* The shared tier's objects as files. Every call blocks, and any number of threads may call at once.
 *
 * The root is DIR/v1-user-UID, which only that user can enter, or DIR/v1-group-GID. It is checked whenever
 * it is opened, so another user can't put theirs in its place; and made again if it has been deleted.
 */
#pragma once

#include <sys/types.h>

#include "source/tier/storage.h"

#define FILES_PRIVATE ((gid_t)-1)

struct files;

struct files *files_new(const char *folder, gid_t group);
void files_free(struct files *files);
/* Carries out a request. On failure `why` is set. */
int files_run(struct files *files, struct storage_request *request, struct error *why);
/* Closes the segments that are kept open. */
void files_rest(struct files *files);
