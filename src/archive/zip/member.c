/* Decoding one member of a zip. */
#include <errno.h>
#include <string.h>
#ifdef HAVE_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

#include "archive/zip/zip.h"

int zip_data_offset(const struct index_node *node, struct cursor header, uint64_t *offset,
                    struct error *error)
{
	uint64_t signature = cursor_le(&header, 4);

	cursor_bytes(&header, 22);
	*offset = ZIP_LOCAL_HEADER + cursor_le(&header, 2);
	*offset += cursor_le(&header, 2);
	if (header.failed || signature != ZIP_LOCAL_SIGNATURE || *offset > node->length ||
	    (node->codec == CODEC_ZIP_STORED && node->size > node->length - *offset))
		return error_set(error, -EBADMSG, "its header in the zip is damaged");
	return 0;
}

int zip_check_crc(const struct index_node *node, uint32_t crc, struct error *error)
{
	return crc == node->version ? 0 : error_set(error, -EBADMSG, "its CRC is wrong: the zip is damaged");
}

#ifdef HAVE_ZLIB
static int inflate_exactly(struct cursor in, void *out, uint64_t size, struct error *error)
{
	uint8_t nowhere;
	z_stream zlib = {.next_in = in.at, .avail_in = (uInt)in.left, .avail_out = (uInt)size};

	zlib.next_out = size ? out : &nowhere;
	if (inflateInit2(&zlib, -MAX_WBITS) != Z_OK)
		return error_set(error, -ENOMEM, "out of memory");
	bool exact = inflate(&zlib, Z_FINISH) == Z_STREAM_END && zlib.avail_out == 0;
	inflateEnd(&zlib);
	return exact ? 0 : error_set(error, -EBADMSG, "its compressed data in the zip is damaged");
}

int zip_decode(const struct index_node *node, const void *in, void *out, struct error *error)
{
	struct cursor stored = cursor_make(in, node->length);
	uint64_t offset;
	int status = zip_data_offset(node, stored, &offset, error);

	if (status < 0)
		return status;
	cursor_bytes(&stored, offset);
	if (node->codec == CODEC_ZIP_DEFLATE)
		status = inflate_exactly(stored, out, node->size, error);
	else if (node->size)
		memcpy(out, stored.at, node->size);
	return status < 0 ? status : zip_check_crc(node, (uint32_t)crc32_z(0, out, node->size), error);
}
#else
int zip_decode(const struct index_node *node UNUSED, const void *in UNUSED, void *out UNUSED,
               struct error *error)
{
	return error_set(error, -ENOTSUP, "this mdsfs was built without zlib");
}
#endif
