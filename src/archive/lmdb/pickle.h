/* Reading a Python pickle of (bytes, label) as data. Nothing in it is imported, called or run. */
#pragma once

#include "archive/records.h"

/* Takes protocols 2 to 5; a tuple or a list; and a label that is an int, a str, bytes, None or a NumPy
 * integer. Sets the sample's label, which points into the pickle, and its extension; and `*image`, whose
 * offset is within the pickle. Returns false for anything else. */
bool pickle_read_pair(struct cursor pickle, struct archive_sample *sample, struct archive_extent *image);
