#include "source/web/site.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/mem.h"
#include "source/text.h"

static void add_login(const struct site *site, struct http_message *message)
{
	if (site->token) {
		buffer_printf(&message->headers, "Authorization: Bearer %s%c", site->token, '\0');
	} else {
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

/* Returns 1 if the token differs from the one before, 0 if not, or -errno. */
static int read_token(struct site *site, struct error *error)
{
	AUTO_BUFFER struct buffer text = {0};
	int status = text_read_file(site->token_file, &text);

	if (status < 0)
		return error_set(error, status, "%s: can't read the token: %s", site->token_file,
		                 strerror(-status));
	char *rest = text.data + strspn(text.data, " \t\n");
	char *token = text_trim(strsep(&rest, "\n"));

	if (!strncasecmp(token, "Bearer ", 7))
		token = text_trim(token + 7);
	if (!*token || (rest && rest[strspn(rest, " \t\n")]))
		return error_set(error, -EINVAL, "%s: should hold one line, the token", site->token_file);
	if (site->token && !strcmp(site->token, token))
		return 0;
	free(site->token);
	site->token = mem_string(token);
	return 1;
}

static int site_refused(struct http_service *service, const struct http_request *request, struct error *error)
{
	struct site *site = container_of(service, struct site, service);
	int code = request->response.code;

	if (code != 401 && code != 403)
		return HTTP_NO_OPINION;
	if (site->token && read_token(site, NULL) > 0)
		site->token_changed = clock_now();
	if (request->started < site->token_changed)
		return HTTP_AGAIN;
	if (code == 403)
		return HTTP_NO_OPINION;
	if (site->token) {
		error_set(error, 0, "the server refused the token in %s (HTTP 401)", site->token_file);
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
	while (length && site->base.path[length - 1] == '/')
		site->base.path[--length] = '\0';
	site->netrc = find_netrc();
	if (!options->token_file)
		return 0;
	site->token_file = text_absolute_path(options->token_file);
	int status = read_token(site, error);
	return status < 0 ? status : 0;
}

void site_close(struct site *site)
{
	url_free(&site->base);
	free(site->token_file);
	free(site->token);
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
