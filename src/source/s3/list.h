/* Listing one folder of a bucket.
 *
 * Each page names the next, so a long listing is a chain of round trips. A folder that turns out to be long
 * and flat is therefore cut into ranges of names, guessed from the names seen so far, and those are listed
 * side by side. The ranges cover every possible name, so a bad guess costs only a request.
 */
#pragma once

#include "source/http/reader.h"
#include "source/s3/bucket.h"

void s3_list_folder(struct http_reader *reader, struct bucket *bucket, struct source_list *list);
/* Stops at the first key. Reports no entry, and completes with -ENODATA if there is none under SOURCE. */
void s3_list_check(struct http_reader *reader, struct bucket *bucket, struct source_list *list);
