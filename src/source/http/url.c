#include "source/http/url.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/mem.h"

#define UNRESERVED "-._~"
#define TYPED_AS_IS UNRESERVED "/%!$&'()*+,;=:@?"

static void encode(struct buffer *out, const char *text, size_t length, const char *kept)
{
	static const char digits[] = "0123456789ABCDEF";

	buffer_extend(out, 0);
	for (size_t i = 0; i < length; i++) {
		unsigned char c = (unsigned char)text[i];
		bool stray_percent = c == '%' && !(isxdigit((unsigned char)text[i + 1]) &&
		                                   isxdigit((unsigned char)text[i + 2]));

		if (c < 0x80 && (isalnum(c) || strchr(kept, c)) && !stray_percent)
			buffer_add(out, &c, 1);
		else
			buffer_add(out, (char[]){'%', digits[c >> 4], digits[c & 15]}, 3);
	}
}

void url_encode(struct buffer *out, const char *text)
{
	encode(out, text, strlen(text), UNRESERVED);
}

void url_encode_path(struct buffer *out, const char *text)
{
	encode(out, text, strlen(text), UNRESERVED "/");
}

bool url_decode(char *text)
{
	char *out = text;
	bool whole = true;

	for (const char *at = text; *at; at++, out++) {
		if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
			*out = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
			whole = whole && *out;
			at += 2;
		} else {
			*out = *at;
		}
	}
	*out = '\0';
	return whole;
}

/* The length of "http://" or "https://", or 0. */
static size_t scheme_length(const char *text)
{
	if (!strncasecmp(text, "http://", 7))
		return 7;
	return strncasecmp(text, "https://", 8) ? 0 : 8;
}

bool url_is_http(const char *text)
{
	return scheme_length(text) > 0;
}

static char *decoded_copy(const char *text, size_t length)
{
	char *copy = mem_printf("%.*s", (int)length, text);

	url_decode(copy);
	return copy;
}

static char *encoded_copy(const char *text, size_t length)
{
	struct buffer copy = {0};

	encode(&copy, text, length, TYPED_AS_IS);
	return copy.data;
}

static void parse_login(const char *text, size_t length, struct url *url)
{
	size_t user = min_u64(strcspn(text, ":"), length);

	url->user = decoded_copy(text, user);
	if (user < length)
		url->password = decoded_copy(text + user + 1, length - user - 1);
}

static bool valid_host(const char *host)
{
	const char *bracket = *host == '[' ? strchr(host, ']') : NULL;
	const char *port = strchr(bracket ? bracket : host, ':');

	for (const char *at = host; *at; at++)
		if ((unsigned char)*at <= ' ')
			return false;
	if (!port)
		return *host;
	return port > host && port[1] && !port[1 + strspn(port + 1, "0123456789")] &&
	       strtoul(port + 1, NULL, 10) <= UINT16_MAX;
}

int url_parse(const char *text, struct url *url)
{
	size_t scheme = scheme_length(text);
	const char *host = text + scheme;
	const char *path = host + strcspn(host, "/?#");
	const char *query = path + strcspn(path, "?#");
	const char *login_end = memrchr(host, '@', (size_t)(path - host));

	*url = (struct url){0};
	if (!scheme)
		return -EINVAL;
	if (login_end) {
		parse_login(host, (size_t)(login_end - host), url);
		host = login_end + 1;
	}
	url->origin = mem_printf("%.*s%.*s", (int)scheme, text, (int)(path - host), host);
	url->host = url->origin + scheme;
	for (char *at = url->origin; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (!valid_host(url->host)) {
		url_free(url);
		return -EINVAL;
	}
	char *port = strrchr(url->origin, ':');
	if (!strcmp(port, scheme == 7 ? ":80" : ":443"))
		*port = '\0';
	url->path = encoded_copy(path, (size_t)(query - path));
	if (*query == '?')
		url->query = encoded_copy(query + 1, strcspn(query + 1, "#"));
	return 0;
}

void url_free(struct url *url)
{
	free(url->origin);
	free(url->user);
	free(url->password);
	free(url->path);
	free(url->query);
	*url = (struct url){0};
}

bool url_is_secure(const struct url *url)
{
	return !strncmp(url->origin, "https:", 6);
}

bool url_shares_trust(const struct url *from, const struct url *to)
{
	return !strcmp(from->origin, to->origin) || (!strcmp(from->host, to->host) && url_is_secure(to));
}

void url_hide_secrets(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		char *scheme_end = strstr(argv[i], "://");
		if (!scheme_end)
			continue;
		char *host = scheme_end + 3;
		char *login_end = memrchr(host, '@', strcspn(host, "/?#"));
		char *query = strchr(host, '?');

		if (login_end || query)
			argv[i] = mem_string(argv[i]);
		if (login_end)
			memset(host, 'x', (size_t)(login_end - host));
		if (query)
			memset(query + 1, 'x', strlen(query + 1));
	}
}
