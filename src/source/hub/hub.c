/* The source for hf://. Each probe pins the revision, so a mount reads one commit until it is refreshed. */
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/units.h"
#include "source/http/stat.h"
#include "source/hub/pages.h"
#include "source/hub/repository.h"
#include "source/text.h"
#include "source/types.h"

/* The files that may be resolved in each window, by the Hub's documentation. */
#define ANONYMOUS_QUOTA 3000
#define FREE_ACCOUNT_QUOTA 5000
#define QUOTA_WINDOW (300 * SECOND)
#define MAX_FRUITLESS_PAGES 10
/* Each costs a request of the API's quota, so a glob that would enter more has what is above them listed
 * whole. */
#define MAX_FOLDERS_APART 100

struct hub {
	struct http_source http;
	struct repository repository;
	int64_t mtime;                       /* the commit's, which stands for every file's */
	struct hub_pages pages;              /* the folders that no listing has asked for yet */
	unsigned deferred;                   /* listings that wait for the loop's next turn */
	uint64_t small_files, folders_apart; /* listed since the last probe */
};

/* A probe or a listing. */
struct task {
	struct loop_job job;
	struct hub *hub;
	struct source_list *list;
	char *folder; /* in the repository */
	struct buffer url;
	struct http_request request;
	struct http_stat stat;
	struct hub_pages pages;
	unsigned fruitless;
};

static struct hub *hub_of(struct source *source)
{
	return container_of(source, struct hub, http.source);
}

static struct task *new_task(struct source *source, struct source_list *list, const char *path)
{
	struct task *task = mem_new(struct task);

	task->hub = hub_of(source);
	task->list = list;
	task->folder = text_join_path(task->hub->repository.address.path, path);
	task->request =
	    (struct http_request){.timeout = http_time_left(list->deadline), .coding = HTTP_COMPRESSED};
	return task;
}

static void finish(struct task *task, int status, const char *why)
{
	if (status < 0)
		source_list_fail(task->hub->http.source.name, task->list, task->list->path, status, why);
	else
		task->list->done(task->list, 0, NULL);
	http_request_clear(&task->request);
	http_stat_clear(&task->stat);
	hub_pages_free(&task->pages);
	buffer_free(&task->url);
	free(task->folder);
	free(task);
}

static void ask(struct task *task, void (*done)(struct http_request *, int, const char *))
{
	task->request.url = task->url.data;
	task->request.done = done;
	http_client_submit(task->hub->http.reader.client, &task->request);
}

static void fail_on_nonsense(struct task *task)
{
	finish(task, -EPROTO, "the answer is not the Hub's; check --endpoint and HF_ENDPOINT");
}

static void report_root(struct task *task, struct source_entry entry)
{
	entry.name = strrchr(task->hub->http.source.name, '/') + 1;
	entry.mtime = task->hub->mtime;
	task->list->entry(task->list, &entry);
	finish(task, 0, NULL);
}

/* What is no file is taken for a folder, until its listing says otherwise. */
static void on_stat(struct http_stat *stat, int status, const char *why, struct source_entry *entry)
{
	struct task *task = container_of(stat, struct task, stat);

	if (status == 0 || status == -ENOENT)
		report_root(task, status ? (struct source_entry){.kind = SOURCE_FOLDER} : *entry);
	else
		finish(task, status, why);
}

static void on_admitted(struct http_request *request, int status, const char *why)
{
	struct task *task = container_of(request, struct task, request);

	if (status < 0) {
		finish(task, status, why);
	} else if (*task->folder) {
		task->stat.done = on_stat;
		http_stat_start(&task->stat, &task->hub->http.reader, "", request->timeout);
	} else {
		report_root(task, (struct source_entry){.kind = SOURCE_FOLDER});
	}
}

static void on_revision(struct http_request *request, int status, const char *why)
{
	struct task *task = container_of(request, struct task, request);
	struct hub *hub = task->hub;

	if (status < 0) {
		finish(task, status, why);
		return;
	}
	json_auto_t *answer = json_loadb(request->body.data, request->body.size, 0, NULL);
	const char *commit = json_string_value(json_object_get(answer, "sha"));
	const char *time = json_string_value(json_object_get(answer, "lastModified"));

	if (!commit || !repository_pin(&hub->repository, commit)) {
		fail_on_nonsense(task);
		return;
	}
	hub->mtime = time ? http_parse_time(time) * (int64_t)SECOND : 0;
	hub_pages_free(&hub->pages);
	hub->small_files = hub->folders_apart = 0;
	/* Anyone may list a gated dataset, so it would mount, and then fail every read. */
	if (json_is_string(json_object_get(answer, "gated")) ||
	    json_is_true(json_object_get(answer, "gated"))) {
		repository_api(&hub->repository, "auth-check", &task->url);
		ask(task, on_admitted);
	} else {
		on_admitted(request, 0, NULL);
	}
}

static void hub_probe(struct source *source, struct source_list *list)
{
	struct task *task = new_task(source, list, "");
	const struct repository *repository = &task->hub->repository;

	repository_api(repository, "revision/", &task->url);
	url_encode(&task->url, repository->address.revision);
	buffer_add_text(&task->url, "?expand=sha&expand=lastModified&expand=gated");
	ask(task, on_revision);
}

static void count_small_files(struct hub *hub, uint64_t more)
{
	const struct repository *repository = &hub->repository;
	uint64_t quota = repository->token.value ? FREE_ACCOUNT_QUOTA : ANONYMOUS_QUOTA;
	uint64_t small_files = hub->small_files + more;

	if (small_files > quota && hub->small_files <= quota)
		log_line("%s: too slow to train from: it has %s small files, and the Hub sends %s about %s "
		         "files in five minutes, so fetching them all takes %s or more. "
		         "Mount a copy in Parquet or tar shards, such as @refs/convert/parquet, or run mdsfs "
		         "warm first",
		         hub->http.source.name, units_count(small_files).text,
		         repository->token.value ? "a free account" : "a user with no token",
		         units_count(quota).text,
		         units_duration((small_files - 1) / quota * QUOTA_WINDOW).text);
	hub->small_files = small_files;
}

static void report_folder(struct task *task)
{
	hub_pages_report(&task->hub->pages, task->folder, task->hub->mtime, task->list);
	finish(task, 0, NULL);
}

static void on_page(struct http_request *request, int status, const char *why);

static void ask_for_tree(struct task *task, bool is_shallow)
{
	const struct repository *repository = &task->hub->repository;

	hub_pages_free(&task->pages);
	task->pages.is_shallow = is_shallow;
	repository_api(repository, "tree/", &task->url);
	url_encode(&task->url, repository->commit);
	repository_add_path(repository, task->list->path, &task->url);
	buffer_printf(&task->url, "?recursive=%s&expand=false", is_shallow ? "false" : "true");
	ask(task, on_page);
}

static void end_tree(struct task *task)
{
	struct hub *hub = task->hub;
	const struct repository *repository = &hub->repository;
	size_t apart =
	    task->pages.is_shallow ? hub_pages_count_wanted(&task->pages, task->folder, task->list) : 0;

	if (hub->folders_apart + apart > MAX_FOLDERS_APART) {
		ask_for_tree(task, false);
		return;
	}
	hub->folders_apart += apart;
	if (!*task->list->path && strcmp(repository->commit, repository->address.revision) != 0)
		log_line("%s: reading commit %s", hub->http.source.name, repository->commit);
	count_small_files(hub, task->pages.small_files);
	hub_pages_merge(&hub->pages, &task->pages);
	report_folder(task);
}

static void on_page(struct http_request *request, int status, const char *why)
{
	struct task *task = container_of(request, struct task, request);

	if (status < 0) {
		finish(task, status, why);
		return;
	}
	int added = hub_pages_add(&task->pages, task->folder, &request->body);
	AUTO_FREE char *next = hub_pages_next(http_request_header(request, "Link"));

	task->fruitless = added ? 0 : task->fruitless + 1;
	if (added < 0) {
		fail_on_nonsense(task);
	} else if (task->fruitless > MAX_FRUITLESS_PAGES) {
		finish(task, -EPROTO, "the Hub keeps sending the same page of its listing");
	} else if (next) {
		buffer_cut(&task->url, 0);
		buffer_add_text(&task->url, next);
		ask(task, on_page);
	} else {
		end_tree(task);
	}
}

static void start_listing(struct loop_job *job)
{
	struct task *task = container_of(job, struct task, job);
	struct hub *hub = task->hub;

	hub->deferred--;
	if (hub_pages_hold(&hub->pages, task->folder)) {
		report_folder(task);
		return;
	}
	ask_for_tree(task, task->list->prefix);
}

static void hub_list(struct source *source, struct source_list *list)
{
	struct task *task = new_task(source, list, list->path);

	task->hub->deferred++;
	task->job.done = start_listing;
	loop_post(task->hub->http.reader.loop, &task->job);
}

static void hub_close(struct source *source)
{
	struct hub *hub = hub_of(source);

	while (hub->http.reader.client) {
		http_client_close(hub->http.reader.client);
		if (!hub->deferred)
			break;
		loop_run_once(hub->http.reader.loop);
	}
	http_source_free(&hub->http);
	hub_pages_free(&hub->pages);
	repository_close(&hub->repository);
	free(hub);
}

static int hub_open(const struct source_config *config, struct source **source, struct error *error)
{
	struct hub *hub = mem_new(struct hub);
	struct repository *repository = &hub->repository;
	int status = repository_open(repository, config, error);

	if (status == 0) {
		char *name = hub_address_text(&repository->address);

		hub->http.source = (struct source){
		    &hub_source, name,
		    mem_printf("%s at %s%s", name, repository->endpoint.origin, repository->endpoint.path)};
		status = http_reader_open(&hub->http.reader, config, &repository->service, name,
		                          config->options->ca_file, error);
		hub->http.reader.has_quota = true;
	}
	if (status < 0)
		hub_close(&hub->http.source);
	else
		*source = &hub->http.source;
	return status;
}

static bool hub_claims(const char *address)
{
	return !strncasecmp(address, HUB_SCHEME, strlen(HUB_SCHEME));
}

const struct source_type hub_source = {
    .has_shards = true,
    .buffers_late = true,
    .claims = hub_claims,
    .open = hub_open,
    .probe = hub_probe,
    .list = hub_list,
    .read = http_source_read,
    .promote = http_source_promote,
    .wake = http_source_wake,
    .close = hub_close,
};
