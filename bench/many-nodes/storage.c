#include "bench/many-nodes/storage.h"

#include <errno.h>
#include <search.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "tests/simulation/simulation.h"

struct object {
	struct tier_path path; /* first, so that a path can be looked up as an object */
	struct buffer data;
};

struct call {
	struct storage_request request;
	struct loop_timer answer;
};

struct storage_counts storage_counts;
static void *objects;
static unsigned seed;

static int compare(const void *a, const void *b)
{
	return strcmp(a, b);
}

static void free_object(void *object)
{
	buffer_free(&((struct object *)object)->data);
	free(object);
}

void fake_storage_clear(void)
{
	tdestroy(objects, free_object);
	objects = NULL;
}

static struct buffer *names; /* twalk_r needs glibc 2.30 */

static void add_name(const void *node, VISIT visit, int depth UNUSED)
{
	const char *name = strchr(*(const char *const *)node, '/') + 1;

	if (visit == postorder || visit == leaf) {
		buffer_add(names, name, strlen(name) + 1);
		storage_counts.names++;
	}
}

static int read_object(struct storage_request *request, const struct object *object)
{
	if (!object)
		return -ENOENT;
	buffer_add(&request->data, object->data.data + request->offset, request->length);
	if (strncmp(request->data.data, "mdsfsseg", strlen("mdsfsseg")) == 0) {
		storage_counts.table_reads++;
		storage_counts.table_bytes += request->length;
	} else {
		storage_counts.reads++;
	}
	return 0;
}

/* There is one dataset and no recorded limit, so the root has nothing to list. */
static void answer(struct loop_timer *timer)
{
	struct storage_request *request = &container_of(timer, struct call, answer)->request;
	struct object **found = (struct object **)tfind(request->path.text, &objects, compare);
	struct object *object = found ? *found : NULL;
	int status = request->op == STORAGE_READ ? read_object(request, object) : 0;

	storage_counts.listings += request->op == STORAGE_LIST;
	storage_counts.writes += request->op == STORAGE_PUT;
	storage_counts.removals += request->op == STORAGE_REMOVE;
	if (request->op == STORAGE_LIST && *request->path.text) {
		names = &request->data;
		twalk(objects, add_name);
	} else if (request->op == STORAGE_PUT && !object) {
		object = mem_new(struct object);
		*object = (struct object){request->path, request->data};
		request->data = (struct buffer){0};
		storage_counts.objects += tsearch(object, &objects, compare) != NULL;
	} else if (request->op == STORAGE_REMOVE && object) {
		tdelete(object, &objects, compare);
		free_object(object);
		storage_counts.objects--;
	}
	storage_finish(request, status, "no such object");
}

static void start(struct storage *storage, struct storage_request *request)
{
	struct call *call = container_of(request, struct call, request);
	/* A listing brings a thousand names in 10 ms, and a node writes 500 MB a second. */
	uint64_t work = request->op == STORAGE_LIST  ? storage_counts.objects * 10 * MICROSECOND
	                : request->op == STORAGE_PUT ? request->length * SCALE * 2
	                                             : 0;

	call->answer.fire = answer;
	loop_timer_start(storage->loop, &call->answer,
	                 work + MILLISECOND / 2 + (uint64_t)rand_r(&seed) % MILLISECOND);
}

static bool cancel(struct storage *storage, struct storage_request *request)
{
	loop_timer_stop(storage->loop, &container_of(request, struct call, request)->answer);
	return true;
}

static void close_storage(struct storage *storage)
{
	free(storage);
}

struct storage *fake_storage_new(struct tier_stats *stats)
{
	static const struct storage_type type = {sizeof(struct call), start, cancel, close_storage};
	struct tier_config config = {.source_options = &(struct source_options){.timeout = 300 * SECOND},
	                             .loop = simulation_loop(),
	                             .stats = stats};
	struct storage *storage = mem_new(struct storage);

	storage_init(storage, &type, &config, "simulated");
	storage->segment_size /= SCALE;
	return storage;
}
