#include "archive/stream.h"

#include <errno.h>
#include <string.h>
#ifdef HAVE_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif
#ifdef HAVE_ZSTD
#include <zstd.h>
#include <zstd_errors.h>
#endif

#include "archive/zip/zip.h"
#include "base/mem.h"
#include "base/units.h"
#include "cache/cache.h"

#define WINDOW (16 * CACHE_BLOCK)
/* Twice what deflate can reach. Only runs of one byte pack tighter, and no dataset is a gibibyte of those. */
#define BOMB_RATIO 2000

struct stream {
	struct reader reader;
	struct stream_config config;
	/* Decodes some of `in` onto the end of the window. Returns 1 if the data may end there, 0, or -errno.
	 */
	int (*step)(struct stream *stream, struct cursor *in);
	uint64_t stored_at, stored_end;
	bool may_end, ended;
	uint64_t copy;      /* in the cache */
	struct buffer sums; /* of uint64_t: for the blocks staged there */
	uint64_t offset;    /* of the window */
	size_t filled;
	uint8_t *window;
#ifdef HAVE_ZLIB
	z_stream zlib;
	uint32_t crc;
#endif
#ifdef HAVE_ZSTD
	ZSTD_DStream *zstd;
#endif
};

#ifdef HAVE_ZLIB
static bool is_zip(const struct stream *s)
{
	return s->config.node.codec == CODEC_ZIP_STORED || s->config.node.codec == CODEC_ZIP_DEFLATE;
}

static int step_copy(struct stream *s, struct cursor *in)
{
	size_t size = min_u64(in->left, WINDOW - s->filled);

	memcpy(s->window + s->filled, cursor_bytes(in, size), size);
	s->filled += size;
	return 1;
}

static int step_zlib(struct stream *s, struct cursor *in)
{
	/* A zip member is followed by its descriptor; a gzip member by another, or by padding. */
	if (s->may_end) {
		while (in->left && (is_zip(s) || in->at[0] == 0))
			cursor_u8(in);
		if (in->left == 0)
			return 1;
		inflateReset(&s->zlib);
	}
	s->zlib.next_in = in->at;
	s->zlib.avail_in = (uInt)min_u64(in->left, GIB);
	s->zlib.next_out = s->window + s->filled;
	s->zlib.avail_out = (uInt)(WINDOW - s->filled);
	int result = inflate(&s->zlib, Z_NO_FLUSH);
	cursor_bytes(in, (uint64_t)(s->zlib.next_in - in->at));
	s->filled = WINDOW - s->zlib.avail_out;
	if (result == Z_OK || result == Z_BUF_ERROR)
		return 0;
	return result == Z_STREAM_END ? 1 : -EBADMSG;
}

static int start_zlib(struct stream *s, int window_bits, struct error *error)
{
	s->step = step_zlib;
	return inflateInit2(&s->zlib, window_bits) == Z_OK ? 0 : error_set(error, -ENOMEM, "out of memory");
}

static int start_zip(struct stream *s, struct error *error)
{
	const struct index_node *node = &s->config.node;
	struct cursor header;
	uint64_t skipped = 0;
	int status = reader_view(s->config.stored, node->offset, ZIP_LOCAL_HEADER, &header, error);

	if (status == 0)
		status = zip_data_offset(node, header, &skipped, error);
	if (status < 0)
		return status;
	s->stored_at += skipped;
	if (node->codec == CODEC_ZIP_DEFLATE)
		return start_zlib(s, -MAX_WBITS, error);
	s->stored_end = s->stored_at + node->size;
	s->step = step_copy;
	return 0;
}
#endif

#ifdef HAVE_ZSTD
static int step_zstd(struct stream *s, struct cursor *in)
{
	ZSTD_inBuffer input = {in->at, in->left, 0};
	ZSTD_outBuffer output = {s->window, WINDOW, s->filled};

	if (s->may_end && in->left == 0)
		return 1;
	size_t result = ZSTD_decompressStream(s->zstd, &output, &input);
	cursor_bytes(in, input.pos);
	s->filled = output.pos;
	if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge)
		return -EFBIG;
	return ZSTD_isError(result) ? -EBADMSG : result == 0;
}

static int start_zstd(struct stream *s, struct error *error)
{
	s->step = step_zstd;
	s->zstd = ZSTD_createDStream();
	if (!s->zstd)
		return error_set(error, -ENOMEM, "out of memory");
	ZSTD_DCtx_setParameter(s->zstd, ZSTD_d_windowLogMax, 30); /* for zstd --long=30 */
	return 0;
}
#endif

static int fill_window(struct stream *s, struct error *error)
{
	while (s->filled < WINDOW && !s->ended) {
		struct cursor in = cursor_make(NULL, 0);
		int status = s->stored_at < s->stored_end
		                 ? reader_piece(s->config.stored, s->stored_at, &in, error)
		                 : 0;

		if (status < 0)
			return status;
		in = cursor_slice(&in, min_u64(in.left, s->stored_end - s->stored_at));
		size_t offered = in.left, filled = s->filled;
		status = s->step(s, &in);
		if (status == -EFBIG)
			return error_set(
			    error, status,
			    "it takes over 1 GiB of memory to decompress; use zstd --long=30 or less");
		if (status < 0)
			return error_set(error, status, "its compressed data is damaged");
		s->may_end = status;
		s->stored_at += offered - in.left;
		if (offered == 0 && s->filled == filled && !s->may_end)
			return error_set(error, -EBADMSG, "it is cut short");
		s->ended = offered == 0 && s->may_end;
	}
	return 0;
}

static int check_window(struct stream *s, struct error *error)
{
	const struct index_node *node = &s->config.node;
	uint64_t size = s->offset + s->filled;

	if (node->size != STREAM_UNKNOWN && (size > node->size || (s->ended && size < node->size)))
		return error_set(error, -EBADMSG, "it doesn't decode to its listed size");
	if (size > GIB && size / BOMB_RATIO > s->stored_at - node->offset)
		return error_set(error, -EFBIG, "it grows more than %d times when unpacked, like a size bomb",
		                 BOMB_RATIO);
#ifdef HAVE_ZLIB
	if (is_zip(s)) {
		s->crc = (uint32_t)crc32_z(s->crc, s->window, s->filled);
		if (size == node->size)
			return zip_check_crc(node, s->crc, error);
	}
#endif
	return 0;
}

static int no_space(const struct stream *s, struct error *error)
{
	return error_set(error, -ENOSPC,
	                 "it can't be read by range, and unpacked it doesn't fit in the cache (%s); raise "
	                 "--cache-size, or repack it with `mdsfs pack`",
	                 units_size(cache_usage(s->config.cache).limit).text);
}

/* The checksum comes last, so no block may be served before the stream has ended well. */
static int keep_window(struct stream *s, struct error *error)
{
	struct cache *cache = s->config.cache;
	int status = 0;

	if (cache && s->filled) {
		uint64_t *sums = buffer_extend(&s->sums, divide_up(s->filled, CACHE_BLOCK) * sizeof(*sums));

		status =
		    cache_stage_blocks(cache, s->config.key, &s->copy, s->offset, s->window, s->filled, sums);
	}
	if (status == 0 && s->ended && s->copy)
		status = cache_publish_blocks(cache, s->config.key, s->copy,
		                              (const uint64_t *)(void *)s->sums.data,
		                              s->sums.size / sizeof(uint64_t));
	if (status == -ENOSPC)
		return no_space(s, error);
	if (status < 0)
		return error_set(error, status,
		                 "it must be unpacked into the cache, which can't be written: %s",
		                 strerror(-status));
	return 0;
}

static int stream_piece(struct reader *reader, uint64_t offset, struct cursor *piece, struct error *error)
{
	struct stream *s = container_of(reader, struct stream, reader);

	if (offset < s->offset)
		return error_set(error, -ESPIPE, "a compressed stream can't be read backwards");
	while (offset - s->offset >= s->filled && !s->ended) {
		s->offset += s->filled;
		s->filled = 0;
		int status = fill_window(s, error);
		if (status == 0)
			status = check_window(s, error);
		if (status == 0)
			status = keep_window(s, error);
		if (status < 0) {
			s->ended = false;
			return status;
		}
	}
	*piece = cursor_make(s->window, s->filled);
	cursor_bytes(piece, min_u64(offset - s->offset, s->filled));
	return 0;
}

static int stream_ranges(struct reader *reader UNUSED, const struct reader_range *ranges UNUSED,
                         size_t count UNUSED, struct error *error)
{
	return error_set(error, -ESPIPE, "a compressed stream can't be read by range");
}

static void stream_close(struct reader *reader)
{
	struct stream *s = container_of(reader, struct stream, reader);

	if (s->copy && !s->ended)
		cache_remove(s->config.cache, s->config.key);
#ifdef HAVE_ZLIB
	inflateEnd(&s->zlib);
#endif
#ifdef HAVE_ZSTD
	ZSTD_freeDStream(s->zstd);
#endif
	buffer_free(&s->sums);
	free(s->window);
	free(s);
}

static int start(struct stream *s, struct error *error)
{
	const struct index_node *node = &s->config.node;
	uint64_t least_size = node->size == STREAM_UNKNOWN ? node->length : node->size;

	if (s->config.cache && least_size > cache_usage(s->config.cache).limit)
		return no_space(s, error);
#ifdef HAVE_ZLIB
	if (node->codec == CODEC_GZIP)
		return start_zlib(s, MAX_WBITS + 16, error);
	if (is_zip(s))
		return start_zip(s, error);
#endif
#ifdef HAVE_ZSTD
	if (node->codec == CODEC_ZSTD)
		return start_zstd(s, error);
#endif
	return error_set(error, -ENOTSUP, "this mdsfs was built without %s",
	                 node->codec == CODEC_ZSTD ? "zstd" : "zlib");
}

int stream_open(const struct stream_config *config, struct reader **stream, struct error *error)
{
	static const struct reader_type type = {stream_piece, stream_ranges, stream_close};
	struct stream *s = mem_new(struct stream);

	s->reader = (struct reader){.type = &type, .size = STREAM_UNKNOWN};
	s->config = *config;
	s->stored_at = config->node.offset;
	s->stored_end = config->node.offset + config->node.length;
	s->window = mem_alloc(WINDOW);
	config->stored->transient = true; /* the decoded bytes are what is read again */
	int status = start(s, error);
	if (status < 0)
		stream_close(&s->reader);
	else
		*stream = &s->reader;
	return status;
}

int stream_finish(struct reader *stream, uint64_t *size, struct buffer *out, struct error *error)
{
	struct cursor piece;
	int status;

	while ((status = reader_piece(stream, *size, &piece, error)) == 0 && piece.left) {
		*size += piece.left;
		if (out)
			buffer_add(out, piece.at, piece.left);
	}
	return status;
}
