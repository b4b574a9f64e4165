/* The sentence that goes with a failure. The code that knows the cause writes it, once; main prints it. */
#pragma once

#include "base/macros.h"

struct error {
	char text[1024];
};

/* Writes the sentence, with control characters made visible, and returns `code`, which is -errno.
 * `error` may be NULL, and its own text may be an argument. Allocates nothing. */
int error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);
