/* Parquet, LMDB or MessagePack, whichever FUZZ_FORMAT names: scanning, then decoding every member. */
#include "archive/records.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct archive_walk walk = {
	    .format = &FUZZ_FORMAT, .archive = {"fuzz", data, size}, .max_decoded = MIB};
	struct error error;

	archive_walk(&walk, &error);
	return 0;
}
