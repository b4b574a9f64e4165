/* Every archive format and codec. */
#include "archive/format.h"

#include <errno.h>
#include <string.h>

#include "archive/archive.h"
#include "archive/decompressor.h"
#include "archive/records.h"

const struct archive_format *const archive_formats[] = {
    &tar_format,     &zip_format,   &parquet_format, &lmdb_format,
    &msgpack_format, &split_format, &foreign_format, NULL,
};

/* Each has one of the two. */
static const struct codec {
	const struct decompressor_type *decompressor;
	archive_decoder *decode;
} codecs[CODEC_COUNT] = {
    [CODEC_GZIP] = {.decompressor = &gzip_decompressor},
    [CODEC_ZSTD] = {.decompressor = &zstd_decompressor},
    [CODEC_BZIP2] = {.decompressor = &libarchive_decompressor},
    [CODEC_XZ] = {.decompressor = &libarchive_decompressor},
    [CODEC_LZ4] = {.decompressor = &libarchive_decompressor},
    [CODEC_TAR_SPARSE] = {.decompressor = &libarchive_decompressor},
    [CODEC_ZIP_STORED] = {.decompressor = &zip_decompressor},
    [CODEC_ZIP_DEFLATE] = {.decompressor = &zip_decompressor},
    [CODEC_ZIP_DEFLATE64] = {.decompressor = &zip_decompressor},
    [CODEC_PARQUET_SNAPPY] = {.decode = parquet_decode_page},
    [CODEC_PARQUET_GZIP] = {.decode = parquet_decode_page},
    [CODEC_PARQUET_ZSTD] = {.decode = parquet_decode_page},
    [CODEC_PARQUET_BROTLI] = {.decode = parquet_decode_page},
    [CODEC_PARQUET_LZ4] = {.decode = parquet_decode_page},
    [CODEC_PARQUET_LZ4_RAW] = {.decode = parquet_decode_page},
    [CODEC_PARQUET_PREFIXED] = {.decode = parquet_decode_prefixed},
    [CODEC_LATIN1] = {.decode = pickle_decode_latin1},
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

const struct decompressor_type *archive_decompressor_of(uint8_t codec)
{
	return codec < CODEC_COUNT ? codecs[codec].decompressor : NULL;
}

int archive_decode(const struct index_node *node, const void *in, void *out, struct error *error)
{
	if (archive_decompressor_of(node->codec))
		return decompress_whole(codecs[node->codec].decompressor, node, in, out, error);
	if (node->codec >= CODEC_COUNT || !codecs[node->codec].decode)
		return error_set(error, -ENOTSUP,
		                 "it was listed by a later mdsfs, and this one can't decode it");
	return codecs[node->codec].decode(node, in, out, error);
}

bool archive_known_crc(const struct index_node *member, uint32_t *crc)
{
	*crc = (uint32_t)member->version;
	return member->codec == INDEX_RAW ? member->version & ARCHIVE_HAS_CRC
	                                  : archive_decompressor_of(member->codec) == &zip_decompressor;
}

const char *archive_extension(const char *name)
{
	const char *ending = name + strlen(name);

	while (ending > name && !(*ending == '.' && archive_format_of(ending)))
		ending--;
	return ending;
}
