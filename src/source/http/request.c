#include "source/http/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"

int http_message_redirect(struct http_message *message, const struct url *home, const struct url *target,
                          struct error *error)
{
	if (url_is_secure(home) && !url_is_secure(target))
		return error_set(error, -EPERM,
		                 "the server redirects from HTTPS to plain %s, which is not safe",
		                 target->origin);
	buffer_printf(&message->url, "%s%s%s%s", target->origin, target->path, target->query ? "?" : "",
	              target->query ? target->query : "");
	message->user = target->user;
	message->password = target->password;
	return 0;
}

static const char *last_component(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

bool http_request_led_to_page(const struct http_request *request)
{
	if (!request->location || !request->response.html)
		return false;
	const char *name = last_component(request->path);
	AUTO_FREE char *place = mem_printf("%.*s", (int)strcspn(request->location, "?#"), request->location);

	url_decode(place);
	/* The file may be a page itself, or lie on a mirror that calls everything one. */
	return !strcasestr(name, ".htm") && (!*name || strcmp(name, last_component(place)) != 0);
}

const char *http_request_header(const struct http_request *request, const char *name)
{
	const struct buffer *lines = &request->headers;
	size_t length = strlen(name);

	for (size_t at = 0; at < lines->size; at += strlen(lines->data + at) + 1) {
		const char *line = lines->data + at;

		if (!strncasecmp(line, name, length) && line[length] == ':')
			return line + length + 1 + strspn(line + length + 1, " \t");
	}
	return "";
}

uint64_t http_time_left(uint64_t deadline)
{
	uint64_t now = clock_now();

	return deadline > now ? min_u64(deadline - now, INT64_MAX / 2) : 0;
}

void http_request_clear(struct http_request *request)
{
	buffer_free(&request->body);
	buffer_free(&request->headers);
	free(request->location);
	request->location = NULL;
}
