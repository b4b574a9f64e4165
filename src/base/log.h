/* Lines for a person, on stderr, which in a daemon is its log file. Any thread may call. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

/* Writes "mdsfs: ", the text with control characters made visible, and a newline. */
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);

/* Sends stdout and stderr to the end of `path` (or nowhere, if it can't be opened) and starts each later line
 * with the time. Call before starting threads that log. */
void log_to_file(const char *path);
