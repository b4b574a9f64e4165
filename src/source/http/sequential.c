#include "source/http/sequential.h"

#include <errno.h>
#include <string.h>

#include "base/mem.h"

struct sequential {
	struct list link;
	struct http_reader *reader;
	struct http_request request;
	struct loop_timer deliver; /* the transport's callbacks are no place to complete reads from */
	struct list waiting, filled;
	char *path;
	uint64_t size, version, position;
	bool changed;
};

struct waiter {
	struct list link;
	struct source_read *read;
};

uint64_t sequential_copy(const struct source_read *read, uint64_t start, uint64_t end, uint64_t position,
                         const char *data, size_t size)
{
	uint64_t from = max_u64(start, position);
	uint64_t to = min_u64(end, position + size);

	if (from >= to)
		return 0;
	memcpy((char *)read->data + (from - read->offset), data + (from - position), to - from);
	return to - from;
}

int sequential_status(int status)
{
	return status == -ENOENT || status == -ERANGE ? -ESTALE : status;
}

/* No callback can reach the list: a read only ever joins `waiting`, and only of a download that is on offer.
 */
static void complete_all(struct list *waiters, int status, const char *why)
{
	list_for_each (link, waiters) {
		struct waiter *waiter = container_of(link, struct waiter, link);
		struct source_read *read = waiter->read;

		free(waiter);
		read->done(read, status, why);
	}
	list_init(waiters);
}

static void on_deliver(struct loop_timer *timer)
{
	struct sequential *download = container_of(timer, struct sequential, deliver);

	if (!list_empty(&download->filled))
		http_client_note_progress(&download->request);
	complete_all(&download->filled, 0, NULL);
	if (!list_empty(&download->waiting))
		http_client_resume(&download->request);
}

static enum http_flow on_begin(struct http_request *request)
{
	struct sequential *download = container_of(request, struct sequential, request);

	download->position = 0;
	download->changed = request->response.code == 206 ||
	                    !http_request_confirms(request, download->size, download->version);
	return download->changed ? HTTP_ENOUGH : HTTP_MORE;
}

static enum http_flow on_receive(struct http_request *request, const char *data, size_t size)
{
	struct sequential *download = container_of(request, struct sequential, request);
	uint64_t reached = download->position + size;

	download->changed |= reached > download->size;
	if (download->changed)
		return HTTP_ENOUGH;
	list_for_each (link, &download->waiting) {
		struct source_read *read = container_of(link, struct waiter, link)->read;
		uint64_t end = read->offset + read->length;

		download->reader->stats->bytes +=
		    sequential_copy(read, read->offset, end, download->position, data, size);
		if (end <= reached) {
			list_remove(link);
			list_append(&download->filled, link);
			loop_timer_start(download->reader->loop, &download->deliver, 0);
		}
	}
	/* The next read may begin within these bytes, so they stay unread, and come again. */
	if (list_empty(&download->waiting) && reached < download->size)
		return HTTP_PAUSE;
	download->position = reached;
	return HTTP_MORE;
}

static void on_done(struct http_request *request, int status, const char *why)
{
	struct sequential *download = container_of(request, struct sequential, request);
	struct http_reader *reader = download->reader;
	bool evicted = !status && !download->changed && request->evicted;

	list_remove(&download->link);
	loop_timer_stop(reader->loop, &download->deliver);
	if (evicted) {
		list_for_each (link, &download->waiting) {
			struct waiter *waiter = container_of(link, struct waiter, link);

			sequential_read(reader, waiter->read);
			free(waiter);
		}
	} else {
		complete_all(&download->waiting, status ? sequential_status(status) : -ESTALE,
		             status ? why : HTTP_CHANGED);
	}
	complete_all(&download->filled, download->changed ? -ESTALE : 0,
	             download->changed ? HTTP_CHANGED : NULL);
	http_request_clear(request);
	free(download->path);
	free(download);
}

static void add_waiter(struct sequential *download, struct source_read *read)
{
	struct waiter *waiter = mem_new(struct waiter);

	source_need_buffer(read);
	waiter->read = read;
	list_append(&download->waiting, &waiter->link);
	download->request.timeout = max_u64(download->request.timeout, http_time_left(read->deadline));
	loop_timer_start(download->reader->loop, &download->deliver, 0);
}

bool sequential_join(struct http_reader *reader, struct source_read *read)
{
	struct sequential *nearest = NULL;

	list_for_each (link, &reader->sequentials) {
		struct sequential *download = container_of(link, struct sequential, link);

		if (download->position <= read->offset && download->size == read->size &&
		    download->version == read->version && !strcmp(download->path, read->path) &&
		    (!nearest || download->position > nearest->position))
			nearest = download;
	}
	if (nearest)
		add_waiter(nearest, read);
	return nearest;
}

void sequential_read(struct http_reader *reader, struct source_read *read)
{
	if (sequential_join(reader, read))
		return;
	struct sequential *download = mem_new(struct sequential);

	download->reader = reader;
	download->path = mem_string(read->path);
	download->size = read->size;
	download->version = read->version;
	download->deliver.fire = on_deliver;
	download->request = (struct http_request){
	    .path = download->path,
	    .coding = reader->coding(reader, read->path),
	    .urgent = read->urgent,
	    .may_pause = true,
	    .begin = on_begin,
	    .receive = on_receive,
	    .done = on_done,
	};
	list_init(&download->waiting);
	list_init(&download->filled);
	list_append(&reader->sequentials, &download->link);
	add_waiter(download, read);
	http_client_submit(reader->client, &download->request);
}
