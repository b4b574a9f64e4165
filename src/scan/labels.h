/* ImageFolder numbers the classes by sorting their folders' names. For rows with integer labels, that gives
 * the labels back only if they run from 0 with no gap. */
#pragma once

#include "scan/tree.h"

/* Takes a folder that is named for its rows' label. */
void labels_note_class(struct tree_folder *folder);
/* Logs each folder whose targets would differ from its labels, and splits that spell one label two ways. */
void labels_warn(const struct tree *tree);
