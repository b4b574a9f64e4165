/* The source for rclone://, gs:// and az://. */
#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "base/mem.h"
#include "source/http/reader.h"
#include "source/rclone/entries.h"
#include "source/rclone/server.h"
#include "source/types.h"

#define NO_MIME_TYPES "&opt=%7B%22noMimeType%22:true%7D" /* they may cost a request each */

struct rclone {
	struct http_source http;
	struct rclone_server server;
};

/* A probe or a listing. */
struct call {
	struct rclone *rclone;
	struct source_list *list;
	struct buffer query;
	struct http_request request;
};

static struct rclone *rclone_of(struct source *source)
{
	return container_of(source, struct rclone, http.source);
}

static struct call *new_call(struct source *source, struct source_list *list)
{
	struct call *call = mem_new(struct call);

	call->rclone = rclone_of(source);
	call->list = list;
	call->request = (struct http_request){.method = "POST", .timeout = http_time_left(list->deadline)};
	return call;
}

static void ask(struct call *call, const char *operation, const char *fs, const char *path,
                void (*done)(struct http_request *, int, const char *))
{
	buffer_cut(&call->query, 0);
	buffer_printf(&call->query, "operations/%s?fs=%s%s&remote=", operation, fs, NO_MIME_TYPES);
	url_encode(&call->query, path);
	call->request.query = call->query.data;
	call->request.done = done;
	http_client_submit(call->rclone->http.reader.client, &call->request);
}

static void finish(struct call *call, int status, const char *why)
{
	if (status < 0)
		source_list_fail(call->rclone->http.source.name, call->list, call->list->path, status, why);
	else
		call->list->done(call->list, 0, NULL);
	http_request_clear(&call->request);
	buffer_free(&call->query);
	free(call);
}

static void on_entries(struct http_request *request, int status, const char *why)
{
	struct call *call = container_of(request, struct call, request);
	int64_t count = status < 0 ? 0 : rclone_entries_report(&request->body, call->list);

	call->rclone->server.has_worked |= count > 0;
	if (count < 0)
		finish(call, -EPROTO, "rclone's answer is not a listing");
	else if (status == 0 && !count && !*call->list->path) /* a bucket has every folder, empty */
		finish(call, -ENOENT, "nothing is there");
	else
		finish(call, status, why);
}

/* Swift keeps fractions of a second. rclone drops them from a listing, and Swift rounds them up elsewhere. A
 * remote that wraps others, such as a crypt or a union, doesn't say what they are. */
static bool may_be_swift(const struct buffer *description)
{
	json_auto_t *answer = json_loadb(description->data, description->size, 0, NULL);
	const json_t *features = json_object_get(answer, "Features");
	const char *kind = json_string_value(json_object_get(answer, "String"));

	return !kind || !strncmp(kind, "Swift", strlen("Swift")) ||
	       json_is_true(json_object_get(features, "UnWrap")) ||
	       json_is_true(json_object_get(features, "Overlay"));
}

static void on_opened(struct http_request *request, int status, const char *why)
{
	struct call *call = container_of(request, struct call, request);
	const char *leaf = call->rclone->server.remote.leaf;

	if (status == -ENOTDIR) {
		ask(call, "stat", REMOTE_PARENT, leaf, on_entries);
		return;
	}
	call->rclone->server.service.rounds_times_up = may_be_swift(&request->body);
	if (status == 0)
		call->list->entry(call->list, &(struct source_entry){.name = leaf, .kind = SOURCE_FOLDER});
	finish(call, status, why);
}

static void rclone_probe(struct source *source, struct source_list *list)
{
	ask(new_call(source, list), "fsinfo", REMOTE_SOURCE, "", on_opened);
}

static void rclone_list(struct source *source, struct source_list *list)
{
	ask(new_call(source, list), "list", REMOTE_SOURCE, list->path, on_entries);
}

/* A mount with --index lists nothing. */
static void rclone_read(struct source *source, struct source_read *read)
{
	rclone_of(source)->server.has_worked = true;
	http_source_read(source, read);
}

static void rclone_close(struct source *source)
{
	struct rclone *rclone = rclone_of(source);

	http_source_free(&rclone->http);
	rclone_server_close(&rclone->server);
	free(rclone);
}

static int rclone_open(const struct source_config *config, struct source **source, struct error *error)
{
	struct rclone *rclone = mem_new(struct rclone);
	struct rclone_server *server = &rclone->server;
	int status = rclone_server_open(server, config, error);

	if (status == 0) {
		rclone->http.source = (struct source){&rclone_source, mem_string(server->remote.name),
		                                      mem_string(server->remote.identity)};
		status = http_reader_open(&rclone->http.reader, config, &server->service, server->remote.name,
		                          NULL, error);
		server->client = rclone->http.reader.client;
	}
	if (status < 0)
		rclone_close(&rclone->http.source);
	else
		*source = &rclone->http.source;
	return status;
}

const struct source_type rclone_source = {
    .buffers_late = true,
    .claims = remote_claims,
    .open = rclone_open,
    .probe = rclone_probe,
    .list = rclone_list,
    .read = rclone_read,
    .promote = http_source_promote,
    .wake = http_source_wake,
    .close = rclone_close,
};
