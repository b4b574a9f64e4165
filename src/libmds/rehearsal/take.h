/* One run of one sample: what it may read, and the list of what it tried to. */
#pragma once

#include "libmds/rehearsal/file.h"
#include "libmds/rehearsal/rehearsal.h"

/* The lock guards all of the rehearsal's state. False if this thread has it already: then the call or the
 * fault that is being handled is our own. */
bool mds_take_lock(void);
/* Raises STOP_SIGNAL if there was a miss meanwhile. */
void mds_take_unlock(void);

/* Must come before a fork, for the child to share what is allowed. Returns 0 or -errno. */
int mds_take_prepare(void);
bool mds_take_is_allowed(const struct file *file, uint64_t offset, uint64_t length);

/* Depths are measured from `stack`. */
void mds_take_begin(enum rehearsal_mode mode, uintptr_t stack, int64_t last_depth, size_t last_count);
enum rehearsal_mode mds_take_mode(void);
size_t mds_take_end(const struct rehearsal_access **accesses);

/* Each notes an access. What follows a miss may come of the zeros or the error, and is left out, but for more
 * pages by the caller that missed: it is copying the sample. */
void mds_take_note_call(const struct file *file, uint64_t offset, uint64_t length, uintptr_t stack,
                        bool missed);
void mds_take_note_page(const struct file *file, uint64_t offset, uint64_t length, uintptr_t stack,
                        bool missed);
