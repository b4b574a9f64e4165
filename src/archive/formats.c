/* Every archive format and codec. */
#include "archive/format.h"

#include <errno.h>
#include <string.h>

#include "archive/archive.h"
#include "archive/records.h"
#include "archive/tar/tar.h"
#include "archive/zip/zip.h"

const struct archive_format *const archive_formats[] = {
    &tar_format, &zip_format, &parquet_format, &lmdb_format, &msgpack_format, &split_format, NULL,
};

static archive_decoder *const decoders[CODEC_COUNT] = {
    [CODEC_ZIP_STORED] = zip_decode,
    [CODEC_ZIP_DEFLATE] = zip_decode,
    [CODEC_PARQUET_SNAPPY] = parquet_decode_page,
    [CODEC_PARQUET_GZIP] = parquet_decode_page,
    [CODEC_PARQUET_ZSTD] = parquet_decode_page,
    [CODEC_LATIN1] = pickle_decode_latin1,
};

bool archive_name_ends_with(const char *name, const char *suffix)
{
	size_t length = strlen(name), suffix_length = strlen(suffix);

	return length >= suffix_length && strcasecmp(name + length - suffix_length, suffix) == 0;
}

const struct archive_format *archive_format_of(const char *name)
{
	for (size_t i = 0; archive_formats[i]; i++)
		if (archive_formats[i]->claims(name))
			return archive_formats[i];
	return NULL;
}

int archive_decode(const struct index_node *node, const void *in, void *out, struct error *error)
{
	if (node->codec >= CODEC_COUNT || !decoders[node->codec])
		return error_set(error, -ENOTSUP, "this mdsfs was built without the library that decodes it");
	return decoders[node->codec](node, in, out, error);
}
