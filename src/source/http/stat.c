#include "source/http/stat.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"

static bool led_to_folder(const struct http_request *request)
{
	size_t end = request->location ? strcspn(request->location, "?#") : 0;
	const char *slash = strrchr(request->path, '/');
	AUTO_BUFFER struct buffer place = {0};
	AUTO_BUFFER struct buffer tail = {0};

	if (!end || request->location[end - 1] != '/')
		return false;
	/* A redirect to a login page may end in a slash as well. */
	buffer_add(&place, request->location, end);
	url_decode(place.data);
	buffer_printf(&tail, "%s/", slash ? slash + 1 : request->path);
	return strlen(place.data) >= tail.size &&
	       !strcmp(place.data + strlen(place.data) - tail.size, tail.data);
}

static enum http_flow on_begin(struct http_request *request)
{
	bool counting = request->response.code != 206 && http_request_file_size(request) == HTTP_UNKNOWN;
	bool cheap = request->head || (request->response.length <= 1 && !http_request_decodes(request));

	container_of(request, struct http_stat, request)->counted = 0;
	return counting || cheap ? HTTP_MORE : HTTP_ENOUGH; /* ending early costs the connection */
}

static enum http_flow on_receive(struct http_request *request, const char *data UNUSED, size_t size)
{
	container_of(request, struct http_stat, request)->counted += size;
	return HTTP_MORE;
}

static void ask_by_get(struct http_stat *stat, uint64_t length)
{
	stat->request.head = false;
	stat->request.range_length = length;
	http_client_submit(stat->client, &stat->request);
}

/* A signed link is good for one method only, and some servers know no HEAD. */
static bool head_refused(int code)
{
	return code == 400 || code == 403 || code == 405 || code == 501;
}

static void on_done(struct http_request *request, int status, const char *why)
{
	struct http_stat *stat = container_of(request, struct http_stat, request);
	const struct http_response *response = &request->response;
	bool over = status == -ECANCELED || status == -ETIMEDOUT;
	struct source_entry entry = {
	    .size = http_request_file_size(request),
	    .mtime = response->modified * (int64_t)SECOND,
	    .version = http_response_version(response),
	};

	if (!over && led_to_folder(request)) {
		stat->done(stat, 0, NULL, &(struct source_entry){.kind = SOURCE_FOLDER});
	} else if (!status && http_request_led_to_page(request)) {
		stat->done(
		    stat, -EACCES,
		    "the server redirects to a web page instead of sending the file; it may want a login",
		    &entry);
	} else if (!over && request->head &&
	           (status ? head_refused(response->code) : entry.size == HTTP_UNKNOWN)) {
		ask_by_get(stat, 1);
	} else if (!status && request->head && !entry.size) {
		/* Some gateways give every HEAD a length of 0, and no read would ever check an empty file. */
		ask_by_get(stat, 0);
	} else if (request->range_length &&
	           (status == -ERANGE || (!status && response->code == 206 && entry.size == HTTP_UNKNOWN))) {
		ask_by_get(stat, 0); /* an empty file has no first byte */
	} else {
		if (entry.size == HTTP_UNKNOWN)
			entry.size = stat->counted;
		stat->done(stat, status, why, &entry);
	}
}

void http_stat_start(struct http_stat *stat, const struct http_reader *reader, const char *path,
                     uint64_t timeout)
{
	http_request_clear(&stat->request);
	stat->client = reader->client;
	stat->request = (struct http_request){
	    .path = path,
	    .timeout = timeout,
	    .coding = reader->coding(reader, path),
	    .head = !stat->skip_head,
	    .range_length = stat->skip_head,
	    .begin = on_begin,
	    .receive = on_receive,
	    .done = on_done,
	};
	http_client_submit(stat->client, &stat->request);
}

void http_stat_clear(struct http_stat *stat)
{
	http_client_cancel(&stat->request);
	http_request_clear(&stat->request);
}
