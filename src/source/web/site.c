#include "source/web/site.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/mem.h"
#include "source/text.h"

static void add_login(const struct site *site, struct http_message *message)
{
	token_add_header(&site->token, message);
	if (!site->token.value) {
		message->user = site->base.user;
		message->password = site->base.password;
		message->netrc = site->base.password ? NULL : site->netrc;
	}
}

static int site_address(struct http_service *service, const struct http_request *request,
                        const struct url *redirect, struct http_message *message, struct error *error)
{
	struct site *site = container_of(service, struct site, service);
	const struct url *base = &site->base;

	if (site->lists_in_json && request->coding == HTTP_COMPRESSED)
		buffer_printf(&message->headers, "Accept: application/json, */*%c", '\0');
	if (redirect) {
		/* Without a location it is the manifest, which the user may put anywhere. */
		int status =
		    http_message_redirect(message, request->location ? base : redirect, redirect, error);

		if (!redirect->user && url_shares_trust(base, redirect))
			add_login(site, message);
		return status;
	}
	buffer_add_text(&message->url, base->origin);
	buffer_add_text(&message->url, base->path);
	if (*request->path && *request->path != '/')
		buffer_add_text(&message->url, "/");
	url_encode_path(&message->url, request->path);
	if (base->query)
		buffer_printf(&message->url, "?%s", base->query);
	add_login(site, message);
	return 0;
}

static int site_refused(struct http_service *service, const struct http_request *request, struct error *error)
{
	struct site *site = container_of(service, struct site, service);
	int code = request->response.code;

	if (code != 401 && code != 403)
		return HTTP_NO_OPINION;
	if (token_renewed(&site->token, request))
		return HTTP_AGAIN;
	if (code == 403)
		return HTTP_NO_OPINION;
	if (site->token.value) {
		error_set(error, 0, "the server refused the token in %s (HTTP 401)", site->token.file);
		/* One that worked has expired, and whatever writes the file may be about to. */
		return http_client_reached(request->client) ? HTTP_LATER : -EACCES;
	}
	if (site->base.user)
		return error_set(error, -EACCES, "the server refused the user name or password (HTTP 401)");
	return error_set(
	    error, -EACCES,
	    "the server wants a login (HTTP 401); put a valid one in ~/.netrc, or use --token-file");
}

/* libcurl reads the file for every request, so it is named only if it exists. */
static char *find_netrc(void)
{
	const char *named = getenv("NETRC"), *home = getenv("HOME");
	char *path = named && *named ? text_absolute_path(named) : mem_printf("%s/.netrc", home ? home : "");

	if (access(path, R_OK) == 0)
		return path;
	free(path);
	return NULL;
}

int site_open(struct site *site, const struct source_options *options, struct error *error)
{
	*site = (struct site){.service = {.address = site_address, .refused = site_refused}};
	if (url_parse(options->address, &site->base) < 0)
		return error_set(
		    error, -EINVAL,
		    "SOURCE is not a valid URL; write http(s)://host[:port]/path, with any '/', '?' or "
		    "'#' in a password as %%2F, %%3F or %%23");
	size_t length = strlen(site->base.path);

	site->names_folder = !length || site->base.path[length - 1] == '/';
	text_cut_slashes(site->base.path);
	site->netrc = find_netrc();
	return options->token_file ? token_read(&site->token, options->token_file, error) : 0;
}

void site_close(struct site *site)
{
	url_free(&site->base);
	token_free(&site->token);
	free(site->netrc);
}

char *site_name(const struct site *site)
{
	return mem_printf("%s%s", site->base.origin, site->base.path);
}

/* The parameters of signed links, which change from one link to the next for the same file. */
static bool is_part_of_signature(const char *parameter)
{
	static const char *const starts[] = {
	    "X-Amz-",
	    "X-Goog-",
	    "AWSAccessKeyId=",
	    "GoogleAccessId=",
	    "Signature=",
	    "Expires=",
	    "Policy=",
	    "Key-Pair-Id=",
	    "token=",
	    "access_token=",
	    "sig=",
	    "se=",
	    "st=",
	    "ske=",
	    "skt=",
	};

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
		if (!strncasecmp(parameter, starts[i], strlen(starts[i])))
			return true;
	return false;
}

/* The rest of a query may choose the file, and may be a secret too: so it counts, but only as a hash. */
char *site_identity(const struct site *site)
{
	AUTO_FREE char *path = mem_string(site->base.path);
	AUTO_FREE char *query = mem_string(site->base.query ? site->base.query : "");
	struct buffer identity = {0};
	uint64_t hash = 0;

	url_decode(path);
	buffer_add_text(&identity, site->base.origin);
	url_encode_path(&identity, path);
	for (char *rest = query, *parameter; (parameter = strsep(&rest, "&"));)
		if (*parameter && !is_part_of_signature(parameter))
			hash = XXH3_64bits_withSeed(parameter, strlen(parameter), hash);
	if (hash)
		buffer_printf(&identity, "?%016jx", (uintmax_t)hash);
	return identity.data;
}
