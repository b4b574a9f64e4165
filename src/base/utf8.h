/* Telling UTF-8 from other bytes, and writing it. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* Takes one character. False if it isn't well-formed. */
bool utf8_take(struct cursor *c, uint32_t *code);
/* The same for the first of a string. Returns its length, or 0. */
size_t utf8_decode(const char *text, uint32_t *code);
/* How many of the first bytes are well-formed. */
size_t utf8_prefix(const char *text, size_t length);

void utf8_add(struct buffer *out, uint32_t code);
/* Adds a file's text, which is converted if it starts with a UTF-16 byte order mark, as PowerShell's does. */
void utf8_add_saved(struct buffer *out, const void *data, size_t size);
