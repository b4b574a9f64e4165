/* Finding one file's exact size and version. HEAD is tried first; where that is refused or tells no size, a
 * GET of the first byte; and where the server compresses or streams, the whole file is counted. */
#pragma once

#include "source/http/reader.h"

/* Zeroed, with `done` set, is ready; it can be used again from `done` on. */
struct http_stat {
	/* `entry` has no name. It is a folder if the server redirected to the path with a slash added. */
	void (*done)(struct http_stat *stat, int status, const char *why, struct source_entry *entry);
	bool skip_head;

	struct http_client *client;
	struct http_request request;
	uint64_t counted;
};

/* `path` stays alive until `done`. */
void http_stat_start(struct http_stat *stat, const struct http_reader *reader, const char *path,
                     uint64_t timeout);
/* Drops it without `done`, if it is pending, and frees what it holds. */
void http_stat_clear(struct http_stat *stat);
