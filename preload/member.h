/* An archive's member as a descriptor, made from the cached archive without asking the server. */
#pragma once

#include "preload/mount.h"

/* A sealed memfd, open for writing; negative if the member isn't small, undecoded, cached and verified. */
int member_copy(const struct view *view, uint32_t node);
