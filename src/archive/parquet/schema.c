#include "archive/parquet/schema.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "archive/parquet/spec.h"

#define MAX_DEPTH 64
#define MAX_LISTED 400 /* bytes of column names, in a message */

struct search {
	struct archive_scan *scan;
	struct parquet_schema *schema;
	struct cursor elements;
	size_t leaves;
	bool has_image;
	struct parquet_column other_label; /* RECORDS_OTHER_LABEL, if its name is set */
	struct buffer names, label_names;  /* for messages: all columns, and those that may be labels */
};

/* Hugging Face stores an image as a struct of `bytes` and `path`. */
static bool names_image(const char *name, const char *wanted)
{
	size_t length = strlen(wanted);

	return strncmp(name, wanted, length) == 0 && (!name[length] || strcmp(name + length, ".bytes") == 0);
}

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

static bool can_label(const struct parquet_column *column)
{
	return !column->is_repeated &&
	       (column->type == PARQUET_INT32 || column->type == PARQUET_INT64 || holds_bytes(column));
}

static void list_name(struct buffer *names, const char *name)
{
	if (names->size < MAX_LISTED)
		buffer_printf(names, "%s%s", names->size ? ", " : "", name);
}

static void take_leaf(struct search *s, const struct thrift_struct *element, struct parquet_column *column)
{
	const struct thrift_value *converted = &element->field[SCHEMA_CONVERTED_TYPE];
	const char *label = records_label_column(s->scan);

	column->number = s->leaves++;
	column->type = element->field[SCHEMA_TYPE].number;
	column->fixed_size = element->field[SCHEMA_TYPE_LENGTH].number;
	column->is_text = converted->type != THRIFT_ABSENT && converted->number == PARQUET_UTF8;
	column->is_unsigned = converted->number == PARQUET_UINT32;
	list_name(&s->names, column->name);
	if (can_label(column) && !is_within(column->name, records_image_column(s->scan)))
		list_name(&s->label_names, column->name);
	if (can_label(column) && strcmp(column->name, RECORDS_OTHER_LABEL) == 0)
		s->other_label = *column;
	if (!s->has_image && names_image(column->name, records_image_column(s->scan))) {
		s->has_image = true;
		s->schema->image = *column;
		s->schema->image.is_served = true;
	}
	/* A list or a struct by that name is found too, so as to be refused rather than overlooked. */
	if (strcmp(column->name, label) == 0 || (!s->schema->has_label && is_within(column->name, label))) {
		s->schema->has_label = true;
		s->schema->label = *column;
	}
}

static bool take_children(struct search *s, const struct parquet_column *parent, int64_t count,
                          unsigned depth)
{
	for (int64_t i = 0; i < count; i++) {
		struct parquet_column column = *parent;
		struct thrift_struct element;

		if (depth == MAX_DEPTH || !thrift_read_struct(&s->elements, &element))
			return false;

		struct cursor name = element.field[SCHEMA_NAME].bytes;
		int64_t repetition = element.field[SCHEMA_REPETITION].number;
		int64_t children = element.field[SCHEMA_CHILDREN].number;
		snprintf(column.name, sizeof(column.name), "%s%s%.*s", parent->name, depth ? "." : "",
		         (int)min_u64(name.left, sizeof(column.name)), name.at ? (const char *)name.at : "");
		column.max_definition += repetition != PARQUET_REQUIRED;
		column.is_repeated |= repetition == PARQUET_REPEATED;
		if (children <= 0 && element.field[SCHEMA_TYPE].type != THRIFT_ABSENT)
			take_leaf(s, &element, &column);
		else if (!take_children(s, &column, children, depth + 1))
			return false;
	}
	return true;
}

static int check_image(const struct search *s)
{
	const struct parquet_column *image = &s->schema->image;
	const char *name = records_image_column(s->scan);
	struct error *error = s->scan->error;

	if (!s->has_image)
		return error_set(error, -ENOTSUP,
		                 "it has no column '%s' of bytes; give --image-column one of: %s", name,
		                 s->names.data);
	if (image->is_repeated || !holds_bytes(image))
		return error_set(error, -ENOTSUP,
		                 "column '%s' doesn't hold bytes; give --image-column one of: %s", name,
		                 s->names.data);
	if (image->is_text && !s->scan->options->image_column)
		return error_set(error, -ENOTSUP,
		                 "column '%s' holds text, such as paths, and not images; to read it anyway, "
		                 "name it with --image-column",
		                 name);
	return 0;
}

static int check_label(const struct search *s)
{
	const struct parquet_column *label = &s->schema->label;
	const char *name = records_label_column(s->scan);

	if (!s->schema->has_label && s->scan->options->label_column)
		return error_set(s->scan->error, -ENOTSUP,
		                 "it has no column '%s'; give --label-column one of: %s", name,
		                 s->names.data);
	if (s->schema->has_label && (strcmp(label->name, name) != 0 || !can_label(label)))
		return error_set(
		    s->scan->error, -ENOTSUP,
		    "column '%s' holds neither strings nor integers; give --label-column one of: %s", name,
		    s->names.data);
	if (!s->schema->has_label && s->other_label.name[0]) {
		s->schema->has_label = true;
		s->schema->label = s->other_label;
	}
	if (!s->schema->has_label && s->label_names.size)
		records_warn_of_no_label(s->scan, s->label_names.data);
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
	    !s.leaves)
		status = error_set(scan->error, -EBADMSG, "its schema is damaged");
	else
		status = check_image(&s);
	if (status == 0)
		status = check_label(&s);
	buffer_free(&s.label_names);
	buffer_free(&s.names);
	return status;
}
