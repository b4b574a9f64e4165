/* One rehearsal of one sample: what it may read, and the list of what it tried to. */
#pragma once

#include "libmds/rehearsal/file.h"
#include "libmds/rehearsal/rehearsal.h"

/* The lock guards all of the sandbox's state. False if this thread has it already: then the call or the
 * fault that is being handled is our own. */
bool mds_trace_lock(void);
/* Raises STOP_SIGNAL if the rehearsal has come to its end meanwhile. */
void mds_trace_unlock(void);

/* In each new process of the sandbox. The first shares the trace and what is allowed with its children. */
bool mds_trace_prepare(void);
extern _Atomic enum rehearsal_mode mds_trace_mode;

/* Of this thread's stack, as in rehearsal_access. */
int64_t mds_trace_depth(uintptr_t stack);

/* Notes an access, and says what comes of it. What follows a miss may come of the zeros or the error, and is
 * left out, but for more pages by the call that missed, which is copying the sample, and for other threads'
 * reads of other files. */
enum rehearsal_outcome mds_trace_note(const struct file *file, uint64_t offset, uint64_t length,
                                      int64_t depth, enum rehearsal_outcome if_absent, bool is_page);
