#include "source/hub/address.h"

#include <errno.h>
#include <string.h>

#include "base/mem.h"
#include "source/http/url.h"
#include "source/text.h"

#define DATASETS HUB_SCHEME "datasets/"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

/* A slash ends the revision, except in the Hub's own branches, such as refs/convert/parquet and refs/pr/7. */
static size_t revision_length(const char *text)
{
	static const char *const special[] = {"refs/convert/", "refs/pr/"};
	size_t start = 0;

	for (size_t i = 0; i < ARRAY_SIZE(special); i++)
		if (!strncmp(text, special[i], strlen(special[i])))
			start = strlen(special[i]);
	return start + strcspn(text + start, "/");
}

static int explain_form(struct error *error)
{
	return error_set(error, -EINVAL,
	                 "SOURCE names no dataset on the Hub; write " DATASETS "OWNER/NAME[@REV][/PATH]");
}

int hub_address_parse(const char *text, struct hub_address *address, struct error *error)
{
	*address = (struct hub_address){0};
	if (strncasecmp(text, DATASETS, strlen(DATASETS)) != 0)
		return explain_form(error);
	text += strlen(DATASETS);
	size_t owner = strspn(text, NAME_CHARACTERS);
	size_t name = owner && text[owner] == '/' ? strspn(text + owner + 1, NAME_CHARACTERS) : 0;

	if (!name)
		return explain_form(error);
	address->repository = mem_printf("%.*s", (int)(owner + 1 + name), text);
	text += owner + 1 + name;
	if (*text == '@') {
		size_t length = revision_length(++text);

		address->revision = mem_printf("%.*s", (int)length, text);
		text += length;
	} else {
		address->revision = mem_string("main");
	}
	if (!url_decode(address->revision) || !*address->revision || (*text && *text != '/'))
		return explain_form(error);
	address->path = text_cut_slashes(mem_string(text + strspn(text, "/")));
	return 0;
}

void hub_address_free(struct hub_address *address)
{
	free(address->repository);
	free(address->revision);
	free(address->path);
}

char *hub_address_text(const struct hub_address *address)
{
	struct buffer text = {0};

	buffer_printf(&text, DATASETS "%s", address->repository);
	if (strcmp(address->revision, "main") != 0) {
		buffer_add_text(&text, "@");
		url_encode(&text, address->revision);
	}
	if (*address->path)
		buffer_printf(&text, "/%s", address->path);
	return text.data;
}
