/* Watched mappings: private memory with no access, whose pages are filled as a take touches them. All but
 * mds_mapping_catch_faults need the take's lock. */
#pragma once

#include "libmds/rehearsal/file.h"

int mds_mapping_catch_faults(void);
/* As mmap, of whose flags it takes MAP_FIXED. The file must be kept. Returns the address or -errno. */
long mds_mapping_add(void *start, size_t length, int flags, const struct file *file, uint64_t offset);
/* These addresses are about to be used for something else. */
void mds_mapping_forget(const void *start, size_t length);
/* Empties the pages that were touched, so that the next take is seen touching them too. */
void mds_mapping_reset(void);
