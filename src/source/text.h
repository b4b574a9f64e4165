/* Text as people and servers save it. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Drops a byte order mark, turns UTF-16 into UTF-8, and ends lines with LF alone. False if the rest holds a
 * NUL, and so is no text. Afterwards text->data is not NULL. */
bool text_tidy(struct buffer *text);
/* Reads and tidies a file. -EILSEQ if it is no text. */
int text_read_file(const char *path, struct buffer *text);
/* Cuts spaces and tabs from the end, and returns what follows those at the start. */
char *text_trim(char *text);
/* A path that still holds after the process changes its folder. The caller frees it. */
char *text_absolute_path(const char *path);
