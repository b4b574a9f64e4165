/* What a forked process still shares with its parent: descriptors and mappings. It must have one thread. */
#pragma once

#include <stdbool.h>

/* Gives it files and memory of its own, but for the mounts' and the mapping at `spared`. False on failure. */
bool mds_inherited_cut_off(void *spared);
/* Has reads caught in the large files of mounts that it has open or mapped. Returns the same. */
bool mds_inherited_watch(void);
