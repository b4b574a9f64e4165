/* The back ends that source.c chooses from. */
#pragma once

#include "source/source.h"

extern const struct source_type folder_source, sftp_source, http_source, s3_source;

/* The length of "scheme" in "scheme://...", or 0 if `address` is not a URL. */
size_t source_scheme_length(const char *address);

/* As with scp: a colon before any slash makes it `host:path`. */
bool source_names_host(const char *address);
