#include "source/http/measure.h"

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

	container_of(request, struct measure, request)->counted = 0;
	return counting || cheap ? HTTP_MORE : HTTP_ENOUGH; /* ending early costs the connection */
}

static enum http_flow on_receive(struct http_request *request, const char *data UNUSED, size_t size)
{
	container_of(request, struct measure, request)->counted += size;
	return HTTP_MORE;
}

static void ask_by_get(struct measure *measure, uint64_t length)
{
	measure->request.head = false;
	measure->request.range_length = length;
	http_client_submit(measure->client, &measure->request);
}

/* A signed link is good for one method only, and some servers know no HEAD. */
static bool head_refused(int code)
{
	return code == 400 || code == 403 || code == 405 || code == 501;
}

static void on_done(struct http_request *request, int status, const char *why)
{
	struct measure *measure = container_of(request, struct measure, request);
	const struct http_response *response = &request->response;
	bool over = status == -ECANCELED || status == -ETIMEDOUT;
	struct source_entry entry = {
	    .size = http_request_file_size(request),
	    .mtime = response->modified * (int64_t)SECOND,
	    .version = http_response_version(response),
	};

	if (!over && led_to_folder(request)) {
		measure->done(measure, 0, NULL, &(struct source_entry){.kind = SOURCE_FOLDER});
	} else if (!status && http_request_led_to_page(request)) {
		measure->done(
		    measure, -EACCES,
		    "the server redirects to a web page instead of sending the file; it may want a login",
		    &entry);
	} else if (!over && request->head &&
	           (status ? head_refused(response->code) : entry.size == HTTP_UNKNOWN)) {
		ask_by_get(measure, 1);
	} else if (!status && request->head && !entry.size) {
		/* Some gateways give every HEAD a length of 0, and no read would ever check an empty file. */
		ask_by_get(measure, 0);
	} else if (request->range_length &&
	           (status == -ERANGE || (!status && response->code == 206 && entry.size == HTTP_UNKNOWN))) {
		ask_by_get(measure, 0); /* an empty file has no first byte */
	} else {
		if (entry.size == HTTP_UNKNOWN)
			entry.size = measure->counted;
		measure->done(measure, status, why, &entry);
	}
}

void measure_start(struct measure *measure, const struct http_reader *reader, const char *path,
                   uint64_t patience)
{
	http_request_clear(&measure->request);
	measure->client = reader->client;
	measure->request = (struct http_request){
	    .path = path,
	    .patience = patience,
	    .coding = reader->coding(reader, path),
	    .head = !measure->skip_head,
	    .range_length = measure->skip_head,
	    .begin = on_begin,
	    .receive = on_receive,
	    .done = on_done,
	};
	http_client_submit(measure->client, &measure->request);
}

void measure_clear(struct measure *measure)
{
	http_client_cancel(&measure->request);
	http_request_clear(&measure->request);
}
