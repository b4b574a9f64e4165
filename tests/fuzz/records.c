/* Parquet, LMDB or MessagePack, whichever FUZZ_FORMAT names: scanning, then decoding every member. */
#include "archive/records.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct archive_extraction extraction = {
	    .format = &FUZZ_FORMAT, .archive = {"fuzz", data, size}, .max_decoded = MIB};
	struct error error;

	archive_extract(&extraction, &error);
	return 0;
}
