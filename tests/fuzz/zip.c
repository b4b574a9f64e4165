#include "archive/zip/zip.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct archive_extraction extraction = {
	    .format = &zip_format, .archive = {"x.zip", data, size}, .max_decoded = 32 * MIB};
	struct error error;

	archive_extract(&extraction, &error);
	return 0;
}
