/* Reading from a server that ignores Range, or compresses what it sends.
 *
 * A download from the start of the file serves every read that lies ahead of it, and then waits a little
 * for more. So going through a file in order costs one download, not one for each block.
 */
#pragma once

#include "source/http/reader.h"

#define HTTP_CHANGED "it has changed on the server"

/* Joins a download of the same file that hasn't yet passed the read's start. False if there is none. */
bool sequential_join(struct http_reader *reader, struct source_read *read);
/* Joins one, or starts one. */
void sequential_read(struct http_reader *reader, struct source_read *read);

/* The file's bytes from `position` are `data`: copies what falls in [start, end) into the read's buffer, and
 * returns how much that was. */
uint64_t sequential_copy(const struct source_read *read, uint64_t start, uint64_t end, uint64_t position,
                         const char *data, size_t size);
/* A failed request's status as a read's: a file that is gone or shorter has changed. */
int sequential_status(int status);
