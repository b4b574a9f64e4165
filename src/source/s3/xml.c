#include "source/s3/xml.h"

#include <errno.h>
#include <expat.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "source/http/response.h"
#include "source/http/url.h"

/* Hands each element to `element` as it ends, with its path, such as "/Error/Code", and its text. */
struct walk {
	XML_Parser parser;
	struct buffer path, text;
	void (*element)(struct walk *walk, const char *path, const char *text);
};

static void on_start(void *context, const char *name, const char **attributes UNUSED)
{
	struct walk *walk = context;
	const char *colon = strrchr(name, ':');

	buffer_add_text(&walk->path, "/");
	buffer_add_text(&walk->path, colon ? colon + 1 : name);
	buffer_cut(&walk->text, 0);
}

static void on_text(void *context, const char *text, int length)
{
	buffer_add(&((struct walk *)context)->text, text, (size_t)length);
}

static void on_end(void *context, const char *name UNUSED)
{
	struct walk *walk = context;
	const char *slash = memrchr(walk->path.data, '/', walk->path.size);

	walk->element(walk, walk->path.data, walk->text.data);
	buffer_cut(&walk->path, (size_t)(slash - walk->path.data));
	buffer_cut(&walk->text, 0);
}

/* No store sends one, and only there can entities be declared. */
static void on_doctype(void *context, const char *name UNUSED, const char *system UNUSED,
                       const char *public UNUSED, int subset UNUSED)
{
	XML_StopParser(((struct walk *)context)->parser, XML_FALSE);
}

static bool walk_through(struct walk *walk, const struct buffer *xml)
{
	if (!xml->size || xml->size > INT_MAX || !(walk->parser = XML_ParserCreate(NULL)))
		return false;
	/* A store that is slow to answer keeps the connection alive with spaces. */
	size_t skip = strspn(xml->data, " \t\r\n");

	buffer_extend(&walk->text, 0);
	XML_SetUserData(walk->parser, walk);
	XML_SetElementHandler(walk->parser, on_start, on_end);
	XML_SetCharacterDataHandler(walk->parser, on_text);
	XML_SetStartDoctypeDeclHandler(walk->parser, on_doctype);
	bool whole =
	    XML_Parse(walk->parser, xml->data + skip, (int)(xml->size - skip), XML_TRUE) == XML_STATUS_OK;

	XML_ParserFree(walk->parser);
	buffer_free(&walk->path);
	buffer_free(&walk->text);
	return whole;
}

struct page_walk {
	struct walk walk;
	struct s3_page *page;
	struct s3_object object; /* the one being read */
	bool is_listing, encoded, said_complete, damaged;
};

static void replace(char **field, const char *text)
{
	free(*field);
	*field = *text ? mem_string(text) : NULL;
}

static void add_object(struct page_walk *state)
{
	struct s3_page *page = state->page;
	struct s3_object *object = &state->object;

	if (!object->key || object->size == HTTP_UNKNOWN) {
		state->damaged = true;
		return;
	}
	if (page->count == page->capacity) {
		page->capacity = max_u64(2 * page->capacity, 64);
		page->objects = mem_resize(page->objects, page->capacity, sizeof(*page->objects));
	}
	if (object->version == HTTP_ANY_VERSION)
		object->version = http_version_of_time(object->modified);
	page->objects[page->count++] = *object;
	*object = (struct s3_object){.size = HTTP_UNKNOWN};
}

static void on_page_element(struct walk *walk, const char *path, const char *text)
{
	static const char root[] = "/ListBucketResult";
	struct page_walk *state = container_of(walk, struct page_walk, walk);

	if (strncmp(path, root, strlen(root)) != 0)
		return;
	path += strlen(root);
	if (!*path) {
		state->is_listing = true;
	} else if (!strcmp(path, "/Contents/Key")) {
		replace(&state->object.key, text);
	} else if (!strcmp(path, "/Contents/Size")) {
		state->object.size = http_parse_size(text);
	} else if (!strcmp(path, "/Contents/ETag")) {
		state->object.version = http_version_of_etag(text);
	} else if (!strcmp(path, "/Contents/LastModified")) {
		state->object.modified = http_parse_time(text);
	} else if (!strcmp(path, "/Contents/StorageClass")) {
		state->object.archived = !strcmp(text, "GLACIER") || !strcmp(text, "DEEP_ARCHIVE");
	} else if (!strcmp(path, "/Contents")) {
		add_object(state);
	} else if (!strcmp(path, "/CommonPrefixes/Prefix")) {
		replace(&state->object.key, text);
		state->object.size = 0;
		add_object(state);
	} else if (!strcmp(path, "/NextContinuationToken")) {
		replace(&state->page->token, text);
	} else if (!strcmp(path, "/IsTruncated")) {
		state->page->truncated = !strcasecmp(text, "true");
		state->said_complete = !strcasecmp(text, "false");
	} else if (!strcmp(path, "/EncodingType")) {
		state->encoded = !strcasecmp(text, "url");
	}
}

/* S3 encodes keys as forms do, with "+" for a space. */
static bool decode_key(char *key)
{
	for (char *plus = key; (plus = strchr(plus, '+'));)
		*plus = ' ';
	return url_decode(key);
}

int s3_page_parse(const struct buffer *xml, struct s3_page *page)
{
	struct page_walk state = {.walk.element = on_page_element, .page = page, .object.size = HTTP_UNKNOWN};
	bool whole = walk_through(&state.walk, xml);

	free(state.object.key);
	/* Not every store honours the request to encode, and it may say so only after the keys. */
	for (size_t i = 0; state.encoded && i < page->count; i++)
		state.damaged |= !decode_key(page->objects[i].key);
	page->truncated |= page->token && !state.said_complete;
	return whole && state.is_listing && !state.damaged ? 0 : -EPROTO;
}

void s3_page_free(struct s3_page *page)
{
	for (size_t i = 0; i < page->count; i++)
		free(page->objects[i].key);
	free(page->objects);
	free(page->token);
	*page = (struct s3_page){0};
}

struct text_walk {
	struct walk walk;
	const char *ending;
	char *text;
};

static void on_any_element(struct walk *walk, const char *path, const char *text)
{
	struct text_walk *state = container_of(walk, struct text_walk, walk);
	size_t length = strlen(path), wanted = strlen(state->ending);

	if (length >= wanted && !strcmp(path + length - wanted, state->ending))
		replace(&state->text, text);
}

char *s3_xml_text(const struct buffer *xml, const char *ending)
{
	struct text_walk state = {.walk.element = on_any_element, .ending = ending};

	walk_through(&state.walk, xml);
	return state.text;
}

static void copy_text(const struct buffer *xml, const char *ending, char *out, size_t size)
{
	AUTO_FREE char *text = s3_xml_text(xml, ending);

	snprintf(out, size, "%s", text ? text : "");
}

void s3_error_parse(const struct buffer *xml, struct s3_error *error)
{
	copy_text(xml, "/Error/Code", error->code, sizeof(error->code));
	copy_text(xml, "/Error/Message", error->message, sizeof(error->message));
	copy_text(xml, "/Error/Region", error->region, sizeof(error->region));
}
