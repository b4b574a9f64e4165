/* This process as the Python hook's copy; see abi/rehearsal.h. */
#pragma once

#include "abi/rehearsal.h"
#include "preload/mount.h"

/* A copy must change nothing. */
bool rehearsal_is_on(void);
/* What the copy wants in place of opening this file, or REHEARSAL_CARRY_ON. */
int rehearsal_open(const struct view *view, uint32_t node, int flags);
