/* Deflate64, which neither zlib nor libarchive reads. libunarr does, but only from a whole zip that is in
 * memory or in a file; so the member is first copied into a zip of its own. */
#include "archive/decompressor.h"

#ifdef HAVE_UNARR
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unarr.h>

#include "archive/zip/zip.h"
#include "base/file.h"
#include "base/spool.h"

struct deflate64 {
	struct decompressor d;
	void *zip;
	size_t zip_size;
	ar_stream *stream;
	ar_archive *archive;
	uint64_t left;
};

static void add_zeros(struct buffer *out, size_t count)
{
	memset(buffer_extend(out, count), 0, count);
}

/* What a local header and a directory entry share. The sizes are in the zip64 field. */
static void add_fields(struct buffer *out, const struct index_node *node)
{
	buffer_add_le(out, 45, 4); /* the version needed, and no flags */
	buffer_add_le(out, ZIP_METHOD_DEFLATE64, 2);
	add_zeros(out, 4);
	buffer_add_le(out, node->version, 4);
	buffer_add_le(out, UINT64_MAX, 8);
	buffer_add_le(out, 1, 2);
	buffer_add_le(out, 20, 2);
}

static void add_name_and_sizes(struct buffer *out, const struct index_node *node)
{
	buffer_add_text(out, "x");
	buffer_add_le(out, ZIP_EXTRA_ZIP64, 2);
	buffer_add_le(out, 16, 2);
	buffer_add_le(out, node->size, 8);
	buffer_add_le(out, node->length, 8);
}

/* The directory comes first, so that no offset needs zip64. Returns where in `out` the data belongs. */
static size_t describe(struct buffer *out, const struct index_node *node)
{
	const size_t directory_size = 46 + 1 + 20;

	buffer_add_le(out, ZIP_ENTRY_SIGNATURE, 6);
	add_fields(out, node);
	add_zeros(out, 10);
	buffer_add_le(out, directory_size, 4);
	add_name_and_sizes(out, node);

	buffer_add_le(out, ZIP_LOCAL_SIGNATURE, 4);
	add_fields(out, node);
	add_name_and_sizes(out, node);

	size_t data_offset = out->size;
	add_zeros(out, 20); /* or the data might end like a zip64 locator */
	buffer_add_le(out, ZIP_END_SIGNATURE, 8);
	buffer_add_le(out, 1, 2);
	buffer_add_le(out, 1, 2);
	buffer_add_le(out, directory_size, 4);
	add_zeros(out, 6);
	return data_offset;
}

static int cant_copy(int status, struct error *error)
{
	return error_set(error, -EIO,
	                 "can't copy it to decompress it: %s; set TMPDIR to a folder with more space",
	                 strerror(-status));
}

static int write_zip(struct deflate64 *z, int fd, struct error *error)
{
	AUTO_BUFFER struct buffer frame = {0};
	size_t head = describe(&frame, &z->d.node);
	int status = file_write_at(fd, frame.data, head, 0);
	struct cursor piece;

	for (z->zip_size = head; status == 0 && z->d.at < z->d.end; z->zip_size += piece.left) {
		int failure = decompressor_peek(&z->d, &piece, error);

		if (failure < 0 || piece.left == 0)
			return failure < 0 ? failure : decompressor_cut_short(error);
		status = file_write_at(fd, piece.at, piece.left, z->zip_size);
		z->d.at += piece.left;
	}
	if (status == 0)
		status = file_write_at(fd, frame.data + head, frame.size - head, z->zip_size);
	z->zip_size += frame.size - head;
	return status < 0 ? cant_copy(status, error) : 0;
}

static int deflate64_open(struct decompressor *d, struct error *error)
{
	struct deflate64 *z = container_of(d, struct deflate64, d);
	AUTO_CLOSE int fd =
	    d->node.flags & INDEX_STREAMED ? spool_open_file() : memfd_create("mdsfs-deflate64", MFD_CLOEXEC);
	int status = fd < 0 ? cant_copy(-errno, error) : write_zip(z, fd, error);

	if (status < 0)
		return status;
	void *zip = mmap(NULL, z->zip_size, PROT_READ, MAP_SHARED, fd, 0);
	if (zip == MAP_FAILED)
		return error_set(error, -ENOMEM, "out of memory");
	z->zip = zip;
	z->left = d->node.size;
	z->stream = ar_open_memory(zip, z->zip_size);
	z->archive = z->stream ? ar_open_zip_archive(z->stream, false) : NULL;
	return z->archive && ar_parse_entry(z->archive) ? 0 : decompressor_damaged(error);
}

static ssize_t deflate64_read(struct decompressor *d, uint8_t *out, size_t size, struct error *error)
{
	struct deflate64 *z = container_of(d, struct deflate64, d);

	size = min_u64(size, z->left);
	z->left -= size;
	return size && !ar_entry_uncompress(z->archive, out, size) ? decompressor_damaged(error)
	                                                           : (ssize_t)size;
}

static void deflate64_close(struct decompressor *d)
{
	struct deflate64 *z = container_of(d, struct deflate64, d);

	if (z->archive)
		ar_close_archive(z->archive);
	if (z->stream)
		ar_close(z->stream);
	if (z->zip)
		munmap(z->zip, z->zip_size);
}

const struct decompressor_type deflate64_decompressor = {NULL, sizeof(struct deflate64), deflate64_open,
                                                         deflate64_read, deflate64_close};
#else
const struct decompressor_type deflate64_decompressor = {.lacks = "libunarr"};
#endif
