/* AWS's answers in XML: a page of ListObjectsV2, an error, and single values. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

struct s3_object {
	char *key; /* decoded */
	uint64_t size, version;
	int64_t modified; /* seconds since 1970 */
	bool archived;    /* its storage class must be restored before it can be read */
};

/* Zeroed is empty. */
struct s3_page {
	struct s3_object *objects; /* in the order sent; a common prefix is a key that ends in a slash */
	size_t count, capacity;
	char *token; /* NextContinuationToken, or NULL */
	bool truncated;
};

/* Returns 0 or -EPROTO. The caller frees the page either way. */
int s3_page_parse(const struct buffer *xml, struct s3_page *page);
void s3_page_free(struct s3_page *page);

/* A field that the answer lacks is empty. */
struct s3_error {
	char code[64], message[768], region[32];
};

void s3_error_parse(const struct buffer *xml, struct s3_error *error);

/* The text of the last element whose path ends so, as in "/Error/Code"; or NULL. The caller frees it. */
char *s3_xml_text(const struct buffer *xml, const char *ending);
