#include "archive/parquet/codec.h"

#include <errno.h>
#ifdef HAVE_SNAPPY
#include <snappy-c.h>
#endif
#ifdef HAVE_ZLIB
#include <zlib.h>
#endif
#ifdef HAVE_ZSTD
#include <zstd.h>
#endif

#include "archive/parquet/spec.h"
#include "base/units.h"

/* True only if the input gives exactly `size` bytes. Both sizes are INDEX_MAX_DECODED at most. */
typedef bool decompressor(const void *in, size_t length, void *out, size_t size);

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
	z_stream z = {
	    .next_in = (Bytef *)in, .avail_in = (uInt)length, .next_out = out, .avail_out = (uInt)size};
	int result = inflateInit2(&z, MAX_WBITS + 32); /* with either gzip's header or zlib's */

	/* A page may be several gzip members. */
	while (result == Z_OK && (result = inflate(&z, Z_FINISH)) == Z_STREAM_END && z.avail_in > 0)
		result = inflateReset(&z);
	inflateEnd(&z);
	return result == Z_STREAM_END && z.avail_out == 0;
}

bool parquet_crc_matches(struct cursor page, uint32_t crc)
{
	return crc32_z(0, page.at, page.left) == crc;
}
#else
#define decompress_gzip NULL

bool parquet_crc_matches(UNUSED struct cursor page, UNUSED uint32_t crc)
{
	return true;
}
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
	decompressor *decompress;
} compressions[] = {
    [PARQUET_SNAPPY] = {"snappy", CODEC_PARQUET_SNAPPY, 32, decompress_snappy},
    [PARQUET_GZIP] = {"gzip", CODEC_PARQUET_GZIP, 1100, decompress_gzip},
    [PARQUET_ZSTD] = {"zstd", CODEC_PARQUET_ZSTD, 40000, decompress_zstd},
    [PARQUET_LZO] = {.name = "LZO"},
    [PARQUET_BROTLI] = {.name = "Brotli"},
    [PARQUET_LZ4] = {.name = "LZ4"},
    [PARQUET_LZ4_RAW] = {.name = "LZ4"},
};

static int unavailable(const struct compression *c, struct error *error)
{
	if (c->codec != INDEX_RAW)
		return error_set(error, -ENOTSUP,
		                 "it is compressed with %s, which this mdsfs was built without", c->name);
	return error_set(error, -ENOTSUP,
	                 "it is compressed with %s; write it with snappy, zstd, gzip or none", c->name);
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
