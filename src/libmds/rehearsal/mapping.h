/* Mappings that are filled a page at a time, as they fault. All need the trace's lock. */
#pragma once

#include "libmds/rehearsal/file.h"

/* After a fault, in a read that goes on to `end` if that isn't NULL. False if it is in none of them. */
bool mds_mapping_fill(char *address, const char *end, int64_t depth);
/* Maps private memory with no access, whose pages show in the trace and get the file's bytes when they are
 * touched. As mmap, of whose flags it takes MAP_FIXED. Returns the address or -errno. */
long mds_mapping_watch(void *start, size_t length, int flags, const struct file *file, uint64_t offset);
/* Keeps what is written to this shared mapping from other processes. False on failure. */
bool mds_mapping_unshare(char *start, size_t length);
/* These addresses are about to be used for something else. */
void mds_mapping_forget(const void *start, size_t length);
/* Completes the trace, and empties the watched pages, so that the next rehearsal is seen touching them too.
 */
void mds_mapping_reset(void);
