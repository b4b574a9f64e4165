#include <errno.h>

#include "archive/archive.h"
#include "archive/members.h"
#include "archive/stream.h"

#define SPOOL_MEMORY (16 * MIB)

struct walker {
	struct archive_walk *walk;
	struct members members;
	struct member_visitor visitor;
	uint32_t unit; /* the one in `unit_bytes` */
	struct buffer unit_bytes, member_bytes;
};

static int decode_stream(struct walker *w, const struct index_node *node, struct buffer *out)
{
	struct stream_config config = {.stored = w->members.scan.reader, .node = *node};
	struct reader *stream = NULL;
	uint64_t size = 0;
	int status = stream_open(&config, &stream, w->members.scan.error);

	if (status == 0)
		status = stream_finish(stream, &size, out, w->members.scan.error);
	reader_close(stream);
	return status;
}

static int decode(struct walker *w, const struct archive_extent *extent, const char *container,
                  struct buffer *out)
{
	struct index_node node = member_node(extent, 0);

	if (w->walk->max_decoded && node.size > w->walk->max_decoded)
		return error_set(w->members.scan.error, -EFBIG, "it is too large to check in memory");
	buffer_cut(out, 0);
	if (node.flags & INDEX_STREAMED)
		return decode_stream(w, &node, out);
	if (node.codec != INDEX_RAW)
		return archive_decode(&node, container + node.offset, buffer_extend(out, node.size),
		                      w->members.scan.error);
	buffer_add(out, container + node.offset, node.size);
	return 0;
}

static int find_contents(struct walker *w, const struct archive_extent *extent, const char **contents)
{
	const struct archive_extent *units = (const struct archive_extent *)w->members.units.data;
	const char *container = w->walk->archive.data;
	int status = 0;

	if (extent->unit && extent->unit != w->unit) {
		buffer_extend(&w->unit_bytes, 0);
		status = decode(w, &units[extent->unit - 1], container, &w->unit_bytes);
		w->unit = extent->unit;
	}
	if (status < 0)
		return status;
	if (extent->unit)
		container = w->unit_bytes.data;
	*contents = container + extent->offset;
	if (extent->codec != INDEX_RAW) {
		buffer_extend(&w->member_bytes, 0);
		status = decode(w, extent, container, &w->member_bytes);
		*contents = w->member_bytes.data;
	}
	return status;
}

static int visit(struct member_visitor *visitor, const char *path, enum index_kind kind,
                 const struct member *member)
{
	struct walker *w = container_of(visitor, struct walker, visitor);
	struct error *error = w->members.scan.error;
	const char *contents = NULL;
	int status = kind == INDEX_FILE ? find_contents(w, &member->extent, &contents) : 0;

	if (status < 0)
		return error ? error_set(error, status, "%.300s: %s", path, error->text) : status;
	return w->walk->visit ? w->walk->visit(w->walk, path, kind, contents, member->extent.size) : 0;
}

int archive_walk(struct archive_walk *walk, struct error *error)
{
	static const struct snapshot_options no_options;
	const char *name = walk->archive.name ? walk->archive.name : "";
	const struct archive_format *format = walk->format ? walk->format : archive_format_of(name);
	struct walker w = {.walk = walk, .visitor.visit = visit};

	if (!format)
		return error_set(error, -ENOTSUP, "its name is of no known format");
	w.members = (struct members){
	    .scan = {.reader = reader_open_memory(walk->archive.data, walk->archive.size),
	             .options = walk->options ? walk->options : &no_options,
	             .error = error},
	    .spool = spool_new(SPOOL_MEMORY),
	};
	int status = members_scan(&w.members, format);
	w.visitor.samples = w.members.samples;
	if (status == 0)
		status = members_visit(&w.members, &w.visitor);
	buffer_free(&w.member_bytes);
	buffer_free(&w.unit_bytes);
	members_free(&w.members);
	spool_free(w.members.spool);
	reader_close(w.members.scan.reader);
	return status;
}
