/* The source for http:// and https://. */
#include <errno.h>
#include <string.h>

#include "base/mem.h"
#include "source/http/stat.h"
#include "source/text.h"
#include "source/types.h"
#include "source/web/landing.h"
#include "source/web/lookups.h"
#include "source/web/manifest.h"
#include "source/web/site.h"

#define HEAD_SIZE 4096

struct web {
	struct http_source http;
	struct site site;
	char *manifest_location;  /* an absolute path, a URL, or NULL */
	struct manifest manifest; /* read again by each probe, so that a refresh sees changes */
	unsigned deferred;        /* tasks that wait for the loop rather than for the client */
	bool closing;
};

/* A probe or a listing. */
struct task {
	struct web *web;
	struct source_list *list;
	uint64_t timeout;
	char *path;
	bool asked_for_json;
	struct http_request request;
	struct http_stat stat;
	struct source_entry root;
	struct buffer head; /* the start of a SOURCE that may be a web page */
	struct loop_job job;
	struct manifest manifest;
	int status;
	struct error error;
};

static struct task *new_task(struct source *source, struct source_list *list)
{
	struct task *task = mem_new(struct task);

	task->web = container_of(source, struct web, http.source);
	task->list = list;
	task->timeout = http_time_left(list->deadline);
	task->request.timeout = task->timeout;
	task->request.coding = HTTP_COMPRESSED;
	return task;
}

static void free_task(struct task *task)
{
	http_request_clear(&task->request);
	http_stat_clear(&task->stat);
	manifest_free(&task->manifest);
	buffer_free(&task->head);
	free(task->path);
	free(task);
}

static void fail(struct task *task, const char *path, int status, const char *why)
{
	source_list_fail(task->web->http.source.name, task->list, path, status, why);
	free_task(task);
}

static void report_root(struct task *task, struct source_entry *entry)
{
	const struct url *base = &task->web->site.base;
	const char *slash = strrchr(base->path, '/');
	AUTO_FREE char *name = mem_string(slash ? slash + 1 : base->host);

	url_decode(name);
	entry->name = name;
	task->list->entry(task->list, entry);
	task->list->done(task->list, 0, NULL);
	free_task(task);
}

/* `otherwise` is the cure where the site isn't known, or NULL to fail only if it is. Returns whether it did.
 */
static bool fail_as_page(struct task *task, const char *otherwise)
{
	AUTO_BUFFER struct buffer why = {0};

	buffer_add_text(&why, "this is a web page, not the data; ");
	if (!landing_advise(&task->web->site.base, &why)) {
		if (!otherwise)
			return false;
		buffer_add_text(&why, otherwise);
	}
	fail(task, "", -EPROTO, why.data);
	return true;
}

static enum http_flow begin_head(struct http_request *request)
{
	buffer_cut(&container_of(request, struct task, request)->head, 0);
	return HTTP_MORE;
}

static enum http_flow receive_head(struct http_request *request, const char *data, size_t size)
{
	struct buffer *head = &container_of(request, struct task, request)->head;

	buffer_add(head, data, min_u64(size, HEAD_SIZE));
	return head->size < HEAD_SIZE ? HTTP_MORE : HTTP_ENOUGH;
}

static void on_head(struct http_request *request, int status, const char *why)
{
	struct task *task = container_of(request, struct task, request);

	if (status < 0)
		fail(task, "", status, why);
	else if (task->head.size && text_is_web_page(task->head.data, task->head.size))
		fail_as_page(task, "give the address of its download link, or if it lists a folder, end the "
		                   "URL with a slash");
	else
		report_root(task, &task->root);
}

/* Some servers call everything HTML, so the bytes decide. */
static void look_at_head(struct task *task, const struct source_entry *entry)
{
	task->root = *entry;
	task->request.path = "";
	task->request.coding = task->stat.request.coding;
	task->request.begin = begin_head;
	task->request.receive = receive_head;
	task->request.done = on_head;
	http_client_submit(task->web->http.reader.client, &task->request);
}

static void on_root_stat(struct http_stat *stat, int status, const char *why, struct source_entry *entry)
{
	struct task *task = container_of(stat, struct task, stat);

	if (status == 0) {
		if (stat->request.response.html && entry->size)
			look_at_head(task, entry);
		else
			report_root(task, entry);
		return;
	}
	if (http_request_led_to_page(&stat->request) && http_code_is_success(stat->request.response.code) &&
	    fail_as_page(task, NULL))
		return;
	error_set(&task->error, status, "%s%s", why,
	          status == -ENOENT ? "; if it is a folder, end the URL with a slash" : "");
	fail(task, "", status, task->error.text);
}

/* Runs `done` on a later turn, after `run`, if there is one, on another thread. */
static void defer(struct task *task, void (*run)(struct loop_job *), void (*done)(struct loop_job *))
{
	task->job = (struct loop_job){.run = run, .done = done};
	task->web->deferred++;
	(run ? loop_work : loop_post)(task->web->http.reader.loop, &task->job);
}

/* Returns the task; or fails it, and returns NULL, if the source is closing. */
static struct task *resume(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);

	task->web->deferred--;
	if (!task->web->closing)
		return task;
	fail(task, "", -ECANCELED, "the source was closed");
	return NULL;
}

static void fail_manifest(struct task *task, int status, const char *why)
{
	const char *location = task->web->manifest_location;
	AUTO_URL struct url url = {0};
	struct error sentence;

	if (url_parse(location, &url) == 0)
		error_set(&sentence, status, "manifest %s%s: %s", url.origin, url.path, why);
	else
		error_set(&sentence, status, "manifest %s: %s", location, why);
	task->list->done(task->list, status, sentence.text);
	free_task(task);
}

static void load_manifest(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);
	const char *location = task->web->manifest_location;
	int status = url_is_http(location) ? 0 : text_read_file(location, &task->manifest.text);

	if (status < 0 && status != -EILSEQ)
		task->status = error_set(&task->error, status, "%s", strerror(-status));
	else
		task->status = manifest_parse(&task->manifest, &task->web->site.base, &task->error);
}

static void on_root_is_folder(struct loop_job *job)
{
	struct task *task = resume(job);

	if (!task)
		return;
	if (task->status < 0) {
		fail_manifest(task, task->status, task->error.text);
		return;
	}
	manifest_free(&task->web->manifest);
	task->web->manifest = task->manifest;
	task->manifest = (struct manifest){0};
	report_root(task, &(struct source_entry){.kind = SOURCE_FOLDER});
}

static void on_manifest_fetched(struct http_request *request, int status, const char *why)
{
	struct task *task = container_of(request, struct task, request);

	if (status < 0) {
		fail_manifest(task, status, why);
		return;
	}
	task->manifest.text = request->body;
	task->manifest.may_be_cut = http_request_is_unframed(request);
	request->body = (struct buffer){0};
	defer(task, load_manifest, on_root_is_folder);
}

static void web_probe(struct source *source, struct source_list *list)
{
	struct task *task = new_task(source, list);
	struct web *web = task->web;

	if (web->manifest_location && url_is_http(web->manifest_location)) {
		task->request.url = web->manifest_location;
		task->request.done = on_manifest_fetched;
		http_client_submit(web->http.reader.client, &task->request);
	} else if (web->manifest_location || web->site.names_folder) {
		defer(task, web->manifest_location ? load_manifest : NULL, on_root_is_folder);
	} else {
		task->stat.done = on_root_stat;
		http_stat_start(&task->stat, &web->http.reader, "", task->timeout);
	}
}

static int read_page(struct task *task, struct autoindex *listing)
{
	struct http_request *request = &task->request;
	const struct url *base = &task->web->site.base;
	AUTO_BUFFER struct buffer location = {0};
	AUTO_URL struct url url = {0};

	if (request->location) {
		buffer_add_text(&location, request->location);
	} else {
		buffer_printf(&location, "%s%s%s", base->origin, base->path, *task->list->path ? "/" : "");
		url_encode_path(&location, task->path);
	}
	buffer_extend(&request->body, 0);
	const char *page = request->body.data;
	bool unframed = http_request_is_unframed(request);

	if (url_parse(location.data, &url) < 0 || strlen(page) != request->body.size ||
	    (unframed && strcasestr(page, "<html") && !strcasestr(page, "</html>")))
		return error_set(&task->error, -EPROTO, "the server's listing is cut short or damaged");
	return autoindex_parse(page, &url, listing, &task->error);
}

static void on_page(struct http_request *request, int status, const char *why)
{
	struct task *task = container_of(request, struct task, request);
	struct autoindex listing = {0};

	if (status == 0 && !task->asked_for_json && request->body.size &&
	    autoindex_offers_json(request->body.data)) {
		task->asked_for_json = task->web->site.lists_in_json = true;
		http_client_submit(task->web->http.reader.client, request);
		return;
	}
	if (status < 0)
		error_set(&task->error, status, "%s%s", why,
		          request->response.code == 403 || request->response.code == 404
		              ? "; if it doesn't list folders, name the files with --manifest"
		              : "");
	else
		status = read_page(task, &listing);
	if (status < 0) {
		bool is_page = !*task->list->path && request->response.html &&
		               http_code_is_success(request->response.code);

		autoindex_free(&listing);
		if (!is_page || !fail_as_page(task, NULL))
			fail(task, task->list->path, status, task->error.text);
		return;
	}
	lookups_run(&task->web->http.reader, task->list, &listing, false, task->timeout);
	free_task(task);
}

static void list_from_manifest(struct loop_job *job)
{
	struct task *task = resume(job);
	struct autoindex listing = {0};

	if (!task)
		return;
	if (!task->web->manifest.rows.size) {
		fail_manifest(task, -EINVAL, "no probe has read it");
		return;
	}
	manifest_list(&task->web->manifest, task->list->path, &listing);
	lookups_run(&task->web->http.reader, task->list, &listing, true, task->timeout);
	free_task(task);
}

static void web_list(struct source *source, struct source_list *list)
{
	struct task *task = new_task(source, list);

	if (task->web->manifest_location) {
		defer(task, NULL, list_from_manifest);
		return;
	}
	task->path = mem_printf("%s/", list->path);
	task->request.path = task->path;
	task->request.done = on_page;
	http_client_submit(task->web->http.reader.client, &task->request);
}

static void web_close(struct source *source)
{
	struct web *web = container_of(source, struct web, http.source);

	web->closing = true;
	while (web->http.reader.client) {
		http_client_close(web->http.reader.client);
		if (!web->deferred)
			break;
		loop_run_once(web->http.reader.loop);
	}
	http_source_free(&web->http);
	manifest_free(&web->manifest);
	site_close(&web->site);
	free(web->manifest_location);
	free(web);
}

/* Servers label a file that is stored compressed, such as x.tar.gz, with a Content-Encoding too. */
static enum http_coding web_coding(const struct http_reader *reader, const char *path)
{
	static const char *const compressed[] = {".gz", ".tgz", ".svgz", ".z", ".br", ".zst"};
	const char *extension =
	    strrchr(*path ? path : container_of(reader, struct web, http.reader)->site.base.path, '.');

	for (size_t i = 0; extension && i < ARRAY_SIZE(compressed); i++)
		if (!strcasecmp(extension, compressed[i]))
			return HTTP_AS_STORED;
	return HTTP_PLAIN;
}

static int choose_manifest(struct web *web, const char *location, struct error *error)
{
	AUTO_URL struct url url = {0};

	if (!location)
		return 0;
	if (url_is_http(location) && url_parse(location, &url) < 0)
		return error_set(error, -EINVAL, "--manifest is not a valid URL");
	web->manifest_location = url_is_http(location) ? mem_string(location) : text_absolute_path(location);
	return 0;
}

static int web_open(const struct source_config *config, struct source **source, struct error *error)
{
	struct web *web = mem_new(struct web);
	int status = site_open(&web->site, config->options, error);

	if (status == 0)
		status = choose_manifest(web, config->options->manifest, error);
	if (status == 0) {
		web->http.source =
		    (struct source){&web_source, site_name(&web->site), site_identity(&web->site)};
		status = http_reader_open(&web->http.reader, config, &web->site.service,
		                          web->http.source.name, config->options->ca_file, error);
		web->http.reader.coding = web_coding;
	}
	if (status < 0)
		web_close(&web->http.source);
	else
		*source = &web->http.source;
	return status;
}

const struct source_type web_source = {
    .takes_manifest = true,
    .buffers_late = true,
    .claims = url_is_http,
    .open = web_open,
    .probe = web_probe,
    .list = web_list,
    .read = http_source_read,
    .promote = http_source_promote,
    .wake = http_source_wake,
    .close = web_close,
};
