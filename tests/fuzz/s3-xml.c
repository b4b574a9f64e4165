/* S3's listings and errors. */
#include <assert.h>

#include "source/s3/xml.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer xml = {0};
	struct s3_page page = {0};
	struct s3_error error;

	buffer_add(&xml, data, size);
	s3_error_parse(&xml, &error);
	if (s3_page_parse(&xml, &page) == 0)
		for (size_t i = 0; i < page.count; i++)
			assert(*page.objects[i].key && page.objects[i].size <= INT64_MAX);
	s3_page_free(&page);
	return 0;
}
