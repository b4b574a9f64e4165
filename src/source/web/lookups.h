/* Completing a folder's listing: asking the server about each file whose size and version the page or
 * manifest doesn't give, many at a time, and reporting the entries. */
#pragma once

#include "source/http/reader.h"
#include "source/web/autoindex.h"

/* Takes over `listing`, and completes `list`, which may be before it returns. In a manifest, a file that is
 * missing or of another size is a mistake; on a page it is a dangling link. */
void lookups_run(struct http_reader *reader, struct source_list *list, struct autoindex *listing,
                 bool from_manifest, uint64_t timeout);
