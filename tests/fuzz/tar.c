#include "archive/tar/tar.h"

#include <stdio.h>
#include <string.h>

#include "base/mem.h"

/* Or no change to a header would get past its checksum. */
static void mend_checksum(uint8_t *block)
{
	unsigned sum = 0;

	memset(block + 148, ' ', 8);
	for (size_t i = 0; i < 512; i++)
		sum += block[i];
	snprintf((char *)block + 148, 8, "%06o", sum);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE uint8_t *copy = memcpy(mem_alloc(size + !size), data, size);
	struct archive_extraction extraction = {
	    .format = &tar_format, .archive = {"x.tar", copy, size}, .max_decoded = 4 * MIB};
	struct error error;

	for (size_t at = 0; at + 512 <= size; at += 512)
		if (memcmp(copy + at + 257, "ustar", 5) == 0)
			mend_checksum(copy + at);
	archive_extract(&extraction, &error);
	return 0;
}
