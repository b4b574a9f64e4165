#include "source/http/links.h"

#include <search.h>
#include <string.h>

#include "base/mem.h"

#define MAX_LINKS 65536
/* A server may make each link good for one request. */
#define MAX_REUSES 3

struct link {
	uint64_t key; /* first, so that a key alone can be looked up */
	struct list by_use;
	struct http_request *resolver; /* until the rest is known */
	char *location;                /* NULL if the file doesn't redirect */
	uint64_t version;
};

static int compare_keys(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static struct link *find(const struct links *links, uint64_t key)
{
	struct link **found = tfind(&key, &links->tree, compare_keys);

	return found ? *found : NULL;
}

static void drop(struct links *links, struct link *link)
{
	tdelete(link, &links->tree, compare_keys);
	list_remove(&link->by_use);
	links->count--;
	free(link->location);
	free(link);
}

static void start_resolving(struct links *links, struct http_request *request)
{
	struct link *link = mem_new(struct link);

	*link = (struct link){.key = request->file_key, .resolver = request};
	if (!tsearch(link, &links->tree, compare_keys)) {
		free(link);
		return;
	}
	list_init(&link->by_use);
	request->resolving = true;
	if (++links->count > MAX_LINKS && !list_empty(&links->by_use))
		drop(links, list_first(&links->by_use, struct link, by_use));
}

struct http_request *links_apply(struct links *links, struct http_request *request)
{
	if (!request->file_key || request->resolving || request->reuses >= MAX_REUSES)
		return NULL;
	struct link *link = find(links, request->file_key);

	if (!link) {
		if (request->range_length) /* a file that is read whole won't be asked for again soon */
			start_resolving(links, request);
		return NULL;
	}
	if (link->resolver)
		return link->resolver;
	list_remove(&link->by_use);
	list_append(&links->by_use, &link->by_use);
	if (link->location) {
		request->location = mem_string(link->location);
		request->linked_version = link->version;
		request->reused = true;
	}
	return NULL;
}

void links_settle(struct links *links, struct http_request *request, bool reached)
{
	struct link *link = find(links, request->file_key);

	request->resolving = false;
	if (!reached) {
		drop(links, link);
		return;
	}
	link->resolver = NULL;
	link->location = request->location ? mem_string(request->location) : NULL;
	link->version = request->linked_version;
	list_append(&links->by_use, &link->by_use);
}

void links_forget(struct links *links, const struct http_request *request)
{
	struct link *link = find(links, request->file_key);

	/* Others that used the same link may have had it replaced already. */
	if (link && link->location && !strcmp(link->location, request->location))
		drop(links, link);
}

void links_init(struct links *links)
{
	*links = (struct links){0};
	list_init(&links->by_use);
}

void links_free(struct links *links)
{
	list_for_each (at, &links->by_use)
		drop(links, container_of(at, struct link, by_use));
}
