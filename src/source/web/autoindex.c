#include "source/web/autoindex.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "source/text.h"

#define SPACE " \t\r\n\f"
#define CADDY_FILE_LIMIT 10000
#define MAX_GO_PREAMBLE 80

struct autoindex_item *autoindex_add(struct autoindex *listing, const char *name, size_t length, bool folder)
{
	if (listing->count == listing->capacity) {
		listing->capacity = max_u64(2 * listing->capacity, 16);
		listing->items = mem_resize(listing->items, listing->capacity, sizeof(*listing->items));
	}
	struct autoindex_item *item = &listing->items[listing->count++];

	*item =
	    (struct autoindex_item){.name = mem_zero(length + 1, 1), .size = HTTP_UNKNOWN, .folder = folder};
	memcpy(item->name, name, length);
	return item;
}

void autoindex_free(struct autoindex *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->items[i].name);
	free(listing->items);
	*listing = (struct autoindex){0};
}

static bool is_name(const char *text, size_t length)
{
	return (length > 2 || strspn(text, ".") < length) && !memchr(text, '/', length);
}

/* Adds the character that the entity at `text` stands for, or else the "&". Returns how much it took. */
static size_t add_entity(struct buffer *out, const char *text)
{
	static const char *const named[][2] = {
	    {"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}, {"&quot;", "\""}, {"&apos;", "'"}, {"&", "&"},
	};
	size_t i = 0;

	if (text[1] == '#') {
		bool hex = text[2] == 'x' || text[2] == 'X';
		const char *digits = text + 2 + hex;
		size_t count = strspn(digits, hex ? "0123456789abcdefABCDEF" : "0123456789");
		unsigned long code = strtoul(digits, NULL, hex ? 16 : 10);

		if (count && digits[count] == ';' && code && code <= 0x10ffff) {
			utf8_add(out, (uint32_t)code);
			return 2 + hex + count + 1;
		}
	}
	while (strncmp(text, named[i][0], strlen(named[i][0])) != 0)
		i++;
	buffer_add_text(out, named[i][1]);
	return strlen(named[i][0]);
}

/* Reads the attributes of a tag, and returns where the tag ends. */
static const char *read_href(const char *at, struct buffer *href)
{
	buffer_extend(href, 0);
	buffer_cut(href, 0);
	while (*(at += strspn(at, SPACE "/")) && *at != '>') {
		size_t length = strcspn(at, SPACE "=>");
		bool wanted = length == 4 && !strncasecmp(at, "href", 4);

		at += length + strspn(at + length, SPACE);
		if (*at != '=')
			continue;
		at += 1 + strspn(at + 1, SPACE);
		const char *closing = *at == '"' ? "\"" : *at == '\'' ? "'" : NULL;
		const char *value = closing ? at + 1 : at;
		const char *end = value + strcspn(value, closing ? closing : SPACE ">");

		while (wanted && value < end) {
			if (*value == '&')
				value += add_entity(href, value);
			else
				buffer_add(href, value++, 1);
		}
		at = closing && *end ? end + 1 : end;
	}
	return at;
}

/* `folder` is the page's path, decoded. Adds the link's target if that lies directly in the folder. */
static void add_link(struct autoindex *listing, char *href, const struct url *base, const char *folder)
{
	AUTO_URL struct url absolute = {0};

	href[strcspn(href, "?#")] = '\0';
	if (url_parse(href, &absolute) == 0) {
		if (!url_shares_trust(&absolute, base))
			return;
		href = absolute.path;
	} else if (href[strcspn(href, ":/")] == ':') {
		return; /* another scheme */
	}
	if (!url_decode(href))
		return;
	if (*href == '/') {
		if (strncmp(href, folder, strlen(folder)) != 0)
			return;
		href += strlen(folder);
	}
	while (!strncmp(href, "./", 2))
		href += 2;

	size_t length = strcspn(href, "/");
	bool is_folder = href[length] == '/';

	if (is_name(href, length) && !href[length + is_folder])
		autoindex_add(listing, href, length, is_folder);
}

static void parse_html(const char *page, const struct url *base, struct autoindex *listing)
{
	AUTO_BUFFER struct buffer href = {0};
	AUTO_FREE char *folder = mem_string(base->path);

	url_decode(folder);
	for (const char *at = page; *at;) {
		if (*at != '<') {
			at++;
		} else if (!strncmp(at, "<!--", 4)) {
			while (*at && strncmp(at, "-->", 3) != 0)
				at++;
		} else if ((at[1] == 'a' || at[1] == 'A') && at[2] && strchr(SPACE, at[2])) {
			at = read_href(at + 2, &href);
			add_link(listing, href.data, base, folder);
		} else {
			at += 1 + strcspn(at + 1, "<");
		}
	}
}

/* With `raw`, each character of the name stands for a byte. */
static bool add_nginx_row(struct autoindex *listing, json_t *row, bool raw)
{
	const char *name, *type, *mtime = "";
	AUTO_BUFFER struct buffer bytes = {0};
	json_int_t size = -1;
	uint32_t code;

	if (json_unpack(row, "{s:s, s:s, s?s, s?I}", "name", &name, "type", &type, "mtime", &mtime, "size",
	                &size) < 0)
		return false;
	buffer_add_text(&bytes, raw ? "" : name);
	for (struct cursor in = cursor_make(name, strlen(name)); raw && in.left && utf8_take(&in, &code);)
		buffer_add_le(&bytes, code, 1);
	if (!is_name(bytes.data, strlen(bytes.data)))
		return false;
	struct autoindex_item *item =
	    autoindex_add(listing, bytes.data, bytes.size, !strcmp(type, "directory"));

	item->modified = http_parse_time(mtime);
	if (item->modified && size >= 0 && !strcmp(type, "file"))
		item->size = (uint64_t)size;
	return true;
}

/* Its "name" respells what isn't UTF-8, and a link's size and time may be the link's own. */
static bool add_caddy_row(struct autoindex *listing, json_t *row, const struct url *base)
{
	const char *url, *mtime;
	size_t before = listing->count;
	json_int_t size;
	int is_link;

	if (json_unpack(row, "{s:s, s:s, s:I, s:b}", "url", &url, "mod_time", &mtime, "size", &size,
	                "is_symlink", &is_link) < 0)
		return false;
	AUTO_FREE char *href = mem_string(url);

	add_link(listing, href, base, "/");
	if (listing->count == before)
		return false;
	if (!is_link && size >= 0 && (listing->items[before].modified = http_parse_time(mtime)))
		listing->items[before].size = (uint64_t)size;
	return true;
}

/* nginx copies a name's bytes as they are, and JSON must be UTF-8. So a page that isn't is read as Latin-1.
 */
static int parse_json(const char *page, const struct url *base, struct autoindex *listing,
                      struct error *error)
{
	bool raw = utf8_prefix(page, strlen(page)) < strlen(page);
	AUTO_BUFFER struct buffer text = {0};

	for (const char *at = page; raw && *at; at++)
		utf8_add(&text, (unsigned char)*at);
	json_auto_t *rows = json_loads(raw ? text.data : page, JSON_DISABLE_EOF_CHECK, NULL);
	bool caddy = json_object_get(json_array_get(rows, 0), "is_symlink"), valid = rows;

	for (size_t i = 0; valid && i < json_array_size(rows); i++)
		valid = caddy ? add_caddy_row(listing, json_array_get(rows, i), base)
		              : add_nginx_row(listing, json_array_get(rows, i), raw);
	if (!valid)
		return error_set(error, -EPROTO,
		                 "the server's JSON is not a folder listing in nginx's or Caddy's format");
	if (caddy && listing->count == CADDY_FILE_LIMIT)
		return error_set(error, -EPROTO,
		                 "the listing has 10,000 names, which is where Caddy cuts a longer one; "
		                 "raise its file_limit, or name the files with --manifest");
	return 0;
}

static int compare_items(const void *left, const void *right)
{
	const struct autoindex_item *a = left, *b = right;
	int order = strcmp(a->name, b->name);

	return order ? order : b->folder - a->folder;
}

static void drop_repeats(struct autoindex *listing)
{
	size_t kept = 0;

	if (listing->count)
		qsort(listing->items, listing->count, sizeof(*listing->items), compare_items);
	for (size_t i = 0; i < listing->count; i++) {
		if (kept && !strcmp(listing->items[kept - 1].name, listing->items[i].name))
			free(listing->items[i].name);
		else
			listing->items[kept++] = listing->items[i];
	}
	listing->count = kept;
}

static bool looks_generated(const char *page)
{
	static const char *const signs[] = {
	    ">Index of ",                 /* nginx, Apache, lighttpd */
	    ">Directory listing",         /* Python, Tomcat */
	    "Parent Directory",           /* Apache with a header of its own; IIS */
	    "?C=N",                       /* Apache, nginx's fancyindex */
	    "?sort=namedirfirst",         /* rclone */
	    "<title>Directory: /",        /* Jetty */
	    "<title>listing directory /", /* Express */
	    "/</title></head><body><H1>", /* IIS, at its root */
	};
	const char *go = strstr(page, "<pre>\n");

	for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
		if (strcasestr(page, signs[i]))
			return true;
	/* Go's file server sends the links and next to nothing else. */
	return go && go - page < MAX_GO_PREAMBLE &&
	       (!strncmp(go + 6, "<a href=", 8) || !strcmp(go + 6, "</pre>\n"));
}

bool autoindex_offers_json(const char *page)
{
	return strcasestr(page, "href=\"https://caddyserver.com\"") && strstr(page, "?sort=");
}

int autoindex_parse(const char *page, const struct url *base, struct autoindex *listing, struct error *error)
{
	int status = 0;

	if (page[strspn(page, SPACE)] == '[')
		status = parse_json(page, base, listing, error);
	else if (strstr(page, "<ListBucketResult"))
		status = error_set(error, -EPROTO,
		                   "this is an S3 bucket; mount it as s3://BUCKET/PREFIX, with --endpoint "
		                   "and perhaps --anonymous");
	else if (looks_generated(page))
		parse_html(page, base, listing);
	else if (strcmp(page, "null\n") != 0) /* Caddy's empty folder */
		status = error_set(error, -EPROTO,
		                   "the server sent a web page that is no folder listing known to mdsfs, "
		                   "such as an index.html or a login form; name the files with --manifest");
	drop_repeats(listing);
	return status;
}
