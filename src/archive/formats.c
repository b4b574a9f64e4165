/* Every archive format and codec. */
#include "archive/format.h"

#include "archive/tar.h"
#include "archive/zip.h"

const struct archive_format *const archive_formats[] = {
    &tar_format,
    &zip_format,
    NULL,
};

archive_decoder *const archive_decoders[CODEC_COUNT] = {
    [CODEC_ZIP_STORED] = zip_decode,
    [CODEC_ZIP_DEFLATE] = zip_decode,
};

const struct archive_side_index *const archive_side_index = NULL;
