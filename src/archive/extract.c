#include <errno.h>

#include "archive/archive.h"
#include "archive/members.h"
#include "archive/stream.h"

#define SPOOL_MEMORY (16 * MIB)

struct extractor {
	struct archive_extraction *extraction;
	struct members members;
	struct member_visitor visitor;
	uint32_t unit; /* the one in `unit_bytes` */
	struct buffer unit_bytes, member_bytes;
};

static int decode_stream(struct extractor *x, const struct index_node *node, struct buffer *out)
{
	struct stream_config config = {.stored = x->members.scan.reader, .node = *node};
	struct reader *stream = NULL;
	uint64_t size = 0;
	int status = stream_open(&config, &stream, x->members.scan.error);

	if (status == 0)
		status = stream_finish(stream, &size, out, x->members.scan.error);
	reader_close(stream);
	return status;
}

static int decode(struct extractor *x, const struct archive_extent *extent, const char *container,
                  struct buffer *out)
{
	struct index_node node = member_node(extent, 0);

	if (x->extraction->max_decoded && node.size > x->extraction->max_decoded)
		return error_set(x->members.scan.error, -EFBIG, "it is too large to check in memory");
	buffer_cut(out, 0);
	if (node.flags & INDEX_STREAMED)
		return decode_stream(x, &node, out);
	if (node.codec != INDEX_RAW)
		return archive_decode(&node, container + node.offset, buffer_extend(out, node.size),
		                      x->members.scan.error);
	buffer_add(out, container + node.offset, node.size);
	return 0;
}

static int find_contents(struct extractor *x, const struct archive_extent *extent, const char **contents)
{
	const struct archive_extent *units = (const struct archive_extent *)x->members.units.data;
	const char *container = x->extraction->archive.data;
	int status = 0;

	if (extent->unit && extent->unit != x->unit) {
		buffer_extend(&x->unit_bytes, 0);
		status = decode(x, &units[extent->unit - 1], container, &x->unit_bytes);
		x->unit = extent->unit;
	}
	if (status < 0)
		return status;
	if (extent->unit)
		container = x->unit_bytes.data;
	*contents = container + extent->offset;
	if (extent->codec != INDEX_RAW) {
		buffer_extend(&x->member_bytes, 0);
		status = decode(x, extent, container, &x->member_bytes);
		*contents = x->member_bytes.data;
	}
	return status;
}

static int visit(struct member_visitor *visitor, const char *path, enum index_kind kind,
                 const struct member *member)
{
	struct extractor *x = container_of(visitor, struct extractor, visitor);
	struct error *error = x->members.scan.error;
	const char *contents = NULL;
	int status = kind == INDEX_FILE ? find_contents(x, &member->extent, &contents) : 0;

	if (status < 0)
		return error ? error_set(error, status, "%.300s: %s", path, error->text) : status;
	return x->extraction->visit
	           ? x->extraction->visit(x->extraction, path, kind, contents, member->extent.size)
	           : 0;
}

int archive_extract(struct archive_extraction *extraction, struct error *error)
{
	static const struct archive_options no_options;
	const char *name = extraction->archive.name ? extraction->archive.name : "";
	const struct archive_format *format =
	    extraction->format ? extraction->format : archive_format_of(name);
	struct extractor x = {.extraction = extraction, .visitor.visit = visit};

	if (!format)
		return error_set(error, -ENOTSUP, "its name is of no known format");
	x.members = (struct members){
	    .scan = {.reader = reader_open_memory(extraction->archive.data, extraction->archive.size),
	             .options = extraction->options ? extraction->options : &no_options,
	             .error = error},
	    .spool = spool_new(SPOOL_MEMORY),
	};
	int status = members_scan(&x.members, format);
	if (status == ARCHIVE_DECLINED)
		status = -ENOTSUP;
	x.visitor.samples = x.members.samples;
	if (status == 0)
		status = members_visit(&x.members, &x.visitor);
	buffer_free(&x.member_bytes);
	buffer_free(&x.unit_bytes);
	members_free(&x.members);
	spool_free(x.members.spool);
	reader_close(x.members.scan.reader);
	return status;
}
