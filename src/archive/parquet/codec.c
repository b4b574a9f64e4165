#include "archive/parquet/codec.h"

#include <errno.h>
#ifdef HAVE_SNAPPY
#include <snappy-c.h>
#endif
#ifdef HAVE_BROTLI
#include <brotli/decode.h>
#endif
#ifdef HAVE_LZ4
#include <lz4.h>
#endif
#ifdef HAVE_ZSTD
#include <zstd.h>
#endif

#include "archive/decompressor.h"
#include "archive/parquet/spec.h"
#include "base/units.h"

/* True only if the input gives exactly `size` bytes. Both sizes are INDEX_MAX_DECODED at most. */
typedef bool page_decompressor(const void *in, size_t length, void *out, size_t size);

#ifdef HAVE_SNAPPY
static bool decompress_snappy(const void *in, size_t length, void *out, size_t size)
{
	size_t got = size;

	return snappy_uncompress(in, length, out, &got) == SNAPPY_OK && got == size;
}
#else
#define decompress_snappy NULL
#endif

#ifdef HAVE_ZLIB
static bool decompress_gzip(const void *in, size_t length, void *out, size_t size)
{
	return decompress_whole(&gzip_decompressor, &(struct index_node){.size = size, .length = length}, in,
	                        out, NULL) == 0;
}
#else
#define decompress_gzip NULL
#endif

#ifdef HAVE_BROTLI
static bool decompress_brotli(const void *in, size_t length, void *out, size_t size)
{
	size_t got = size;

	return BrotliDecoderDecompress(length, in, &got, out) == BROTLI_DECODER_RESULT_SUCCESS && got == size;
}
#else
#define decompress_brotli NULL
#endif

#ifdef HAVE_LZ4
static bool decompress_lz4_raw(const void *in, size_t length, void *out, size_t size)
{
	return LZ4_decompress_safe(in, out, (int)length, (int)size) == (int)size;
}

/* Hadoop puts two sizes before each block. Other writers gave a bare block the same number. */
static bool decompress_lz4(const void *in, size_t length, void *out, size_t size)
{
	struct cursor blocks = cursor_make(in, length);
	size_t done = 0;

	while (blocks.left) {
		uint64_t block_size = cursor_be(&blocks, 4);
		struct cursor block = cursor_slice(&blocks, cursor_be(&blocks, 4));

		if (blocks.failed || block_size > size - done ||
		    !decompress_lz4_raw(block.at, block.left, (char *)out + done, block_size))
			return decompress_lz4_raw(in, length, out, size);
		done += block_size;
	}
	return done == size;
}
#else
#define decompress_lz4_raw NULL
#define decompress_lz4 NULL
#endif

#ifdef HAVE_ZSTD
static bool decompress_zstd(const void *in, size_t length, void *out, size_t size)
{
	return ZSTD_decompress(out, size, in, length) == size;
}
#else
#define decompress_zstd NULL
#endif

static const struct compression {
	const char *name;
	uint8_t codec;       /* INDEX_RAW for those that no build reads */
	uint32_t best_ratio; /* that the method can reach: a page that claims more is damaged */
	page_decompressor *decompress;
} compressions[] = {
    [PARQUET_SNAPPY] = {"snappy", CODEC_PARQUET_SNAPPY, 32, decompress_snappy},
    [PARQUET_GZIP] = {"gzip", CODEC_PARQUET_GZIP, 1100, decompress_gzip},
    [PARQUET_ZSTD] = {"zstd", CODEC_PARQUET_ZSTD, 40000, decompress_zstd},
    [PARQUET_LZO] = {.name = "LZO"},
    [PARQUET_BROTLI] = {"Brotli", CODEC_PARQUET_BROTLI, 2000000, decompress_brotli},
    [PARQUET_LZ4] = {"LZ4", CODEC_PARQUET_LZ4, 256, decompress_lz4},
    [PARQUET_LZ4_RAW] = {"LZ4", CODEC_PARQUET_LZ4_RAW, 256, decompress_lz4_raw},
};

static int unavailable(const struct compression *c, struct error *error)
{
	if (c->codec != INDEX_RAW)
		return error_set(error, -ENOTSUP,
		                 "it is compressed with %s, which this mdsfs was built without", c->name);
	return error_set(error, -ENOTSUP, "it is compressed with %s; write it with snappy, zstd or none",
	                 c->name);
}

int parquet_choose_codec(int64_t compression, struct archive_extent *page, struct error *error)
{
	if (page->size > INDEX_MAX_DECODED || page->length > INDEX_MAX_DECODED)
		return error_set(
		    error, -EFBIG, "it has a page of %s, and the limit is %s; write smaller row groups",
		    units_size(max_u64(page->size, page->length)).text, units_size(INDEX_MAX_DECODED).text);
	if (compression == PARQUET_UNCOMPRESSED || page->size == 0) {
		page->size = compression == PARQUET_UNCOMPRESSED ? page->length : 0;
		page->length = page->size;
		page->codec = INDEX_RAW;
		return 0;
	}
	if ((uint64_t)compression >= ARRAY_SIZE(compressions))
		return error_set(error, -ENOTSUP, "its compression is unknown");

	const struct compression *c = &compressions[compression];
	if (!c->decompress)
		return unavailable(c, error);
	if (page->size > page->length * c->best_ratio)
		return error_set(error, -EBADMSG, "a page is damaged: it claims a size that %s can't reach",
		                 c->name);
	page->codec = c->codec;
	return 0;
}

int parquet_decode_page(const struct index_node *node, const void *in, void *out, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(compressions); i++) {
		const struct compression *c = &compressions[i];

		if (c->codec != node->codec)
			continue;
		if (!c->decompress)
			return unavailable(c, error);
		if (c->decompress(in, node->length, out, node->size))
			return 0;
	}
	return error_set(error, -EBADMSG, "a compressed page is damaged");
}
