/* Telling text from other bytes, for formats that mark which of the two a name is. */
#pragma once

#include <stddef.h>

/* How many of the first bytes are well-formed UTF-8. */
size_t utf8_prefix(const char *text, size_t length);
