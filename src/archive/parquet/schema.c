#include "archive/parquet/schema.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "archive/parquet/spec.h"

#define MAX_DEPTH 64
#define MAX_COLUMNS 1000000
#define MAX_LISTED 400 /* bytes of column names, in a message */

struct search {
	struct archive_scan *scan;
	struct parquet_schema *schema;
	struct cursor elements;
	struct buffer leaves; /* of struct parquet_column */
};

static bool is_within(const char *name, const char *wanted)
{
	size_t length = strlen(wanted);

	return strncmp(name, wanted, length) == 0 && (!name[length] || name[length] == '.');
}

static bool holds_bytes(const struct parquet_column *column)
{
	return column->type == PARQUET_BYTE_ARRAY ||
	       (column->type == PARQUET_FIXED_BYTE_ARRAY && column->fixed_size > 0);
}

static bool is_binary(const struct parquet_column *column)
{
	return column->type == PARQUET_BYTE_ARRAY && !column->is_text;
}

static bool can_label(const struct parquet_column *column)
{
	return !column->max_repetition &&
	       (column->type == PARQUET_INT32 || column->type == PARQUET_INT64 || holds_bytes(column));
}

static void take_leaf(struct search *s, const struct thrift_struct *element, struct parquet_column *column)
{
	const struct thrift_value *converted = &element->field[SCHEMA_CONVERTED_TYPE];

	column->number = s->leaves.size / sizeof(*column);
	column->type = element->field[SCHEMA_TYPE].number;
	column->fixed_size = element->field[SCHEMA_TYPE_LENGTH].number;
	column->is_text =
	    converted->type != THRIFT_ABSENT || element->field[SCHEMA_LOGICAL_TYPE].type != THRIFT_ABSENT;
	column->is_unsigned = converted->number == PARQUET_UINT32;
	buffer_add(&s->leaves, column, sizeof(*column));
}

static bool take_children(struct search *s, const struct parquet_column *parent, int64_t count,
                          unsigned depth)
{
	for (int64_t i = 0; i < count; i++) {
		struct parquet_column column = *parent;
		struct thrift_struct element;

		if (depth == MAX_DEPTH || s->leaves.size / sizeof(column) == MAX_COLUMNS ||
		    !thrift_read_struct(&s->elements, &element))
			return false;

		struct cursor name = element.field[SCHEMA_NAME].bytes;
		int64_t repetition = element.field[SCHEMA_REPETITION].number;
		int64_t children = element.field[SCHEMA_CHILDREN].number;
		snprintf(column.name, sizeof(column.name), "%s%s%.*s", parent->name, depth ? "." : "",
		         (int)min_u64(name.left, sizeof(column.name)), name.at ? (const char *)name.at : "");
		column.max_definition += repetition != PARQUET_REQUIRED;
		if (repetition == PARQUET_REPEATED) {
			column.max_repetition++;
			column.item_definition = column.max_definition;
		}
		if (children <= 0 && element.field[SCHEMA_TYPE].type != THRIFT_ABSENT)
			take_leaf(s, &element, &column);
		else if (!take_children(s, &column, children, depth + 1))
			return false;
	}
	return true;
}

static const struct parquet_column *first_leaf(const struct search *s)
{
	return (const void *)s->leaves.data;
}

static const struct parquet_column *leaves_end(const struct search *s)
{
	return (const void *)(s->leaves.data + s->leaves.size);
}

/* Hugging Face stores an image as a struct of `bytes` and `path`. */
static const struct parquet_column *find_named(const struct search *s, const char *name, const char *field)
{
	size_t length = strlen(name);

	for (const struct parquet_column *leaf = first_leaf(s); leaf < leaves_end(s); leaf++)
		if (is_within(leaf->name, name) &&
		    (!leaf->name[length] || strcmp(leaf->name + length, field) == 0))
			return leaf;
	return NULL;
}

/* Counts the columns of bytes, in a list or struct by that name or with NULL anywhere, and gives the last. */
static size_t find_binary(const struct search *s, const char *name, const struct parquet_column **found)
{
	size_t count = 0;

	for (const struct parquet_column *leaf = first_leaf(s); leaf < leaves_end(s); leaf++) {
		if (is_binary(leaf) && (!name || is_within(leaf->name, name))) {
			*found = leaf;
			count++;
		}
	}
	return count;
}

static void list_name(struct buffer *names, const char *name)
{
	if (names->size < MAX_LISTED)
		buffer_printf(names, "%s%s", names->size ? ", " : "", name);
}

/* "BEFORE 'NAME'AFTER; give OPTION one of: ..." */
static int refuse(const struct search *s, int code, const char *before, const char *name, const char *after,
                  const char *option)
{
	AUTO_BUFFER struct buffer names = {0};

	for (const struct parquet_column *leaf = first_leaf(s); leaf < leaves_end(s); leaf++)
		list_name(&names, leaf->name);
	return error_set(s->scan->error, code, "%s '%s'%s; give %s one of: %s", before, name, after, option,
	                 names.data);
}

static int choose_image(const struct search *s)
{
	const char *name = records_image_column(s->scan);
	const struct parquet_column *image = find_named(s, name, ".bytes"), *other = NULL;
	bool is_named = s->scan->options->image_column;

	if (!image && find_binary(s, name, &other) == 1)
		image = other;

	size_t binaries = find_binary(s, NULL, &other);
	int code = binaries ? -ENOTSUP : ARCHIVE_DECLINED;
	s->schema->is_guess = !image && !is_named && binaries == 1;
	if (s->schema->is_guess)
		image = other;
	if (!image)
		return refuse(s, code, "it has no column", name, " of bytes", "--image-column");
	if (!holds_bytes(image))
		return refuse(s, code, "column", name, " doesn't hold bytes", "--image-column");
	if (image->is_text && !is_named)
		return error_set(s->scan->error, code,
		                 "column '%s' holds text, such as paths, and not images; to read it anyway, "
		                 "name it with --image-column",
		                 name);
	s->schema->image = *image;
	s->schema->image.is_served = true;
	return 0;
}

static void warn_of_no_label(const struct search *s)
{
	AUTO_BUFFER struct buffer names = {0};
	const char *image = s->schema->image.name;
	size_t top = strcspn(image, ".");

	for (const struct parquet_column *leaf = first_leaf(s); leaf < leaves_end(s); leaf++)
		if (can_label(leaf) &&
		    (strcspn(leaf->name, ".") != top || strncmp(leaf->name, image, top) != 0))
			list_name(&names, leaf->name);
	if (names.size)
		records_warn_of_no_label(s->scan, names.data);
}

static int choose_label(const struct search *s)
{
	const char *name = records_label_column(s->scan);
	const struct parquet_column *label = find_named(s, name, "");
	bool is_unusable = label && !can_label(label);

	/* A list or a struct by that name is refused rather than overlooked. */
	for (const struct parquet_column *leaf = first_leaf(s); leaf < leaves_end(s); leaf++)
		is_unusable = is_unusable || (!label && is_within(leaf->name, name));
	if (is_unusable)
		return refuse(s, -ENOTSUP, "column", name, " holds neither strings nor integers",
		              "--label-column");
	if (!label && s->scan->options->label_column)
		return refuse(s, -ENOTSUP, "it has no column", name, "", "--label-column");
	if (!label)
		label = find_named(s, RECORDS_OTHER_LABEL, "");
	s->schema->has_label = label && can_label(label);
	if (s->schema->has_label)
		s->schema->label = *label;
	else
		warn_of_no_label(s);
	return 0;
}

int parquet_read_schema(struct archive_scan *scan, const struct thrift_value *elements,
                        struct parquet_schema *schema)
{
	struct search s = {.scan = scan, .schema = schema, .elements = elements->bytes};
	struct thrift_struct root;
	int status;

	*schema = (struct parquet_schema){0};
	if (!thrift_read_struct(&s.elements, &root) ||
	    !take_children(&s, &(struct parquet_column){0}, root.field[SCHEMA_CHILDREN].number, 0) ||
	    !s.leaves.size)
		status = error_set(scan->error, -EBADMSG, "its schema is damaged");
	else
		status = choose_image(&s);
	if (status == 0)
		status = choose_label(&s);
	buffer_free(&s.leaves);
	return status;
}
