/* What a web server sends: header lines, redirect targets, and folder listings in HTML and JSON. */
#include <assert.h>
#include <string.h>

#include "source/web/autoindex.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer text = {0};
	AUTO_URL struct url base = {0};
	AUTO_URL struct url target = {0};
	struct http_response response = {.code = 403};
	struct autoindex listing = {0};

	buffer_add(&text, data, size);
	http_response_add(&response, text.data, size);
	url_parse(text.data, &target);
	url_parse("http://host/data/", &base);
	if (autoindex_parse(text.data, &base, &listing, NULL) == 0)
		for (size_t i = 0; i < listing.count; i++) {
			const char *name = listing.items[i].name;

			assert(*name && !strchr(name, '/') && strcmp(name, ".") != 0 &&
			       strcmp(name, "..") != 0);
		}
	autoindex_free(&listing);
	return 0;
}
