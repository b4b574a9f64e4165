/* A manifest either fails to parse, or lists as a tree of proper names. */
#include <assert.h>
#include <string.h>

#include "base/mem.h"
#include "source/web/manifest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void walk(const struct manifest *manifest, const char *folder, unsigned depth)
{
	struct autoindex listing = {0};

	manifest_list(manifest, folder, &listing);
	for (size_t i = 0; i < listing.count; i++) {
		const char *name = listing.items[i].name;
		AUTO_FREE char *path = mem_printf("%s%s%s", folder, *folder ? "/" : "", name);

		assert(*name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
		assert(!i || strcmp(listing.items[i - 1].name, name) < 0);
		if (listing.items[i].folder && depth)
			walk(manifest, path, depth - 1);
	}
	autoindex_free(&listing);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_URL struct url base = {0};
	struct manifest manifest = {0};
	struct error error;

	url_parse("http://host/data", &base);
	buffer_add(&manifest.text, data, size);
	if (manifest_parse(&manifest, &base, &error) == 0)
		walk(&manifest, "", 8);
	manifest_free(&manifest);
	return 0;
}
