/* Every archive format and codec. */
#include "archive/format.h"

#include "archive/records.h"
#include "archive/split.h"
#include "archive/tar/tar.h"
#include "archive/zip/zip.h"

const struct archive_format *const archive_formats[] = {
    &tar_format, &zip_format, &parquet_format, &lmdb_format, &msgpack_format, &split_format, NULL,
};

archive_decoder *const archive_decoders[CODEC_COUNT] = {
    [CODEC_ZIP_STORED] = zip_decode,
    [CODEC_ZIP_DEFLATE] = zip_decode,
    [CODEC_PARQUET_SNAPPY] = parquet_decode_page,
    [CODEC_PARQUET_GZIP] = parquet_decode_page,
    [CODEC_PARQUET_ZSTD] = parquet_decode_page,
    [CODEC_LATIN1] = pickle_decode_latin1,
};
