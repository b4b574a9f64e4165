#include "archive/zip/zip.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct archive_walk walk = {
	    .format = &zip_format, .archive = {"x.zip", data, size}, .max_decoded = 32 * MIB};
	struct error error;

	archive_walk(&walk, &error);
	return 0;
}
