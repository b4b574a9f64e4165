/* Reading JSON objects whose interesting members are strings and numbers. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* Reads one object. The member called names[i] goes into values[i], as text, which is left empty if the
 * member is missing, null, or nested. Fails the cursor on bad JSON. */
void json_record_read(struct cursor *in, const char *const names[], struct buffer values[], size_t count);
/* Skips white space, and then `mark` if that is next. */
bool json_record_accept(struct cursor *in, char mark);
