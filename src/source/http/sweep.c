#include "source/http/sweep.h"

#include <errno.h>
#include <string.h>

#include "base/mem.h"

struct sweep {
	struct list link;
	struct http_reader *reader;
	struct http_request request;
	struct loop_timer attend; /* the transport's callbacks are no place to complete reads from */
	struct list waiting, filled;
	char *path;
	uint64_t size, version, position;
	bool changed;
};

struct passenger {
	struct list link;
	struct source_read *read;
};

uint64_t sweep_copy(const struct source_read *read, uint64_t start, uint64_t end, uint64_t position,
                    const char *data, size_t size)
{
	uint64_t from = max_u64(start, position);
	uint64_t to = min_u64(end, position + size);

	if (from >= to)
		return 0;
	memcpy((char *)read->data + (from - read->offset), data + (from - position), to - from);
	return to - from;
}

int sweep_status(int status)
{
	return status == -ENOENT || status == -ERANGE ? -ESTALE : status;
}

/* No callback can reach the list: a read only ever joins `waiting`, and only of a sweep that is on offer. */
static void complete_all(struct list *passengers, int status, const char *why)
{
	list_for_each (link, passengers) {
		struct passenger *passenger = container_of(link, struct passenger, link);
		struct source_read *read = passenger->read;

		free(passenger);
		read->done(read, status, why);
	}
	list_init(passengers);
}

static void on_attend(struct loop_timer *timer)
{
	struct sweep *sweep = container_of(timer, struct sweep, attend);

	if (!list_empty(&sweep->filled))
		http_client_note_progress(&sweep->request);
	complete_all(&sweep->filled, 0, NULL);
	if (!list_empty(&sweep->waiting))
		http_client_resume(&sweep->request);
}

static enum http_flow on_begin(struct http_request *request)
{
	struct sweep *sweep = container_of(request, struct sweep, request);

	sweep->position = 0;
	sweep->changed =
	    request->response.code == 206 || !http_request_confirms(request, sweep->size, sweep->version);
	return sweep->changed ? HTTP_ENOUGH : HTTP_MORE;
}

static enum http_flow on_receive(struct http_request *request, const char *data, size_t size)
{
	struct sweep *sweep = container_of(request, struct sweep, request);
	uint64_t reached = sweep->position + size;

	sweep->changed |= reached > sweep->size;
	if (sweep->changed)
		return HTTP_ENOUGH;
	list_for_each (link, &sweep->waiting) {
		struct source_read *read = container_of(link, struct passenger, link)->read;
		uint64_t end = read->offset + read->length;

		sweep->reader->stats->bytes +=
		    sweep_copy(read, read->offset, end, sweep->position, data, size);
		if (end <= reached) {
			list_remove(link);
			list_append(&sweep->filled, link);
			loop_timer_start(sweep->reader->loop, &sweep->attend, 0);
		}
	}
	/* The next read may begin within these bytes, so they stay unread, and come again. */
	if (list_empty(&sweep->waiting) && reached < sweep->size)
		return HTTP_PAUSE;
	sweep->position = reached;
	return HTTP_MORE;
}

static void on_done(struct http_request *request, int status, const char *why)
{
	struct sweep *sweep = container_of(request, struct sweep, request);
	struct http_reader *reader = sweep->reader;
	bool evicted = !status && !sweep->changed && request->evicted;

	list_remove(&sweep->link);
	loop_timer_stop(reader->loop, &sweep->attend);
	if (evicted) {
		list_for_each (link, &sweep->waiting) {
			struct passenger *passenger = container_of(link, struct passenger, link);

			sweep_read(reader, passenger->read);
			free(passenger);
		}
	} else {
		complete_all(&sweep->waiting, status ? sweep_status(status) : -ESTALE,
		             status ? why : HTTP_CHANGED);
	}
	complete_all(&sweep->filled, sweep->changed ? -ESTALE : 0, sweep->changed ? HTTP_CHANGED : NULL);
	http_request_clear(request);
	free(sweep->path);
	free(sweep);
}

static void board(struct sweep *sweep, struct source_read *read)
{
	struct passenger *passenger = mem_new(struct passenger);

	passenger->read = read;
	list_append(&sweep->waiting, &passenger->link);
	sweep->request.patience = max_u64(sweep->request.patience, http_patience(read->deadline));
	loop_timer_start(sweep->reader->loop, &sweep->attend, 0);
}

bool sweep_join(struct http_reader *reader, struct source_read *read)
{
	struct sweep *nearest = NULL;

	list_for_each (link, &reader->sweeps) {
		struct sweep *sweep = container_of(link, struct sweep, link);

		if (sweep->position <= read->offset && sweep->size == read->size &&
		    sweep->version == read->version && !strcmp(sweep->path, read->path) &&
		    (!nearest || sweep->position > nearest->position))
			nearest = sweep;
	}
	if (nearest)
		board(nearest, read);
	return nearest;
}

void sweep_read(struct http_reader *reader, struct source_read *read)
{
	if (sweep_join(reader, read))
		return;
	struct sweep *sweep = mem_new(struct sweep);

	sweep->reader = reader;
	sweep->path = mem_string(read->path);
	sweep->size = read->size;
	sweep->version = read->version;
	sweep->attend.fire = on_attend;
	sweep->request = (struct http_request){
	    .path = sweep->path,
	    .coding = reader->coding(reader, read->path),
	    .urgent = read->urgent,
	    .may_pause = true,
	    .begin = on_begin,
	    .receive = on_receive,
	    .done = on_done,
	};
	list_init(&sweep->waiting);
	list_init(&sweep->filled);
	list_append(&reader->sweeps, &sweep->link);
	board(sweep, read);
	http_client_submit(reader->client, &sweep->request);
}
