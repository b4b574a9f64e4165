#include "source/tier/storage.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "source/tier/segment.h"

#define MAX_TIMEOUT (5 * SECOND)
/* A request gets more time for its bytes, at this rate. */
#define MIN_BYTES_A_SECOND (4 * MIB)
#define MAX_EXTENSIONS 5
#define MAX_BACKOFF (300 * SECOND)
#define MAX_WRITE_BACKOFF (60 * SECOND)

void storage_init(struct storage *storage, const struct storage_type *type, const struct tier_config *config,
                  const char *name)
{
	*storage = (struct storage){
	    .type = type,
	    .loop = config->loop,
	    .stats = config->stats,
	    .segment_size = SEGMENT_MAX_SIZE / 2,
	    .timeout = min_u64(config->source_options->timeout / 2, MAX_TIMEOUT),
	};
	list_init(&storage->pending);
	snprintf(storage->stats->name, sizeof(storage->stats->name), "%s", name);
	storage->stats->down = storage->stats->full = false;
}

void storage_warn(struct storage *storage, const char *format, ...)
{
	struct tier_stats *stats = storage->stats;
	bool first = !*stats->problem;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(stats->problem, sizeof(stats->problem), format, arguments);
	va_end(arguments);
	stats->errors++;
	if (first && !storage->silent)
		log_line("warning: the shared cache %s %s; this costs only speed", stats->name,
		         stats->problem);
}

void storage_fail(struct storage *storage, const char *why)
{
	uint64_t now = clock_now();

	storage_warn(storage, "can't be read: %s", why);
	if (storage->stats->down && now < storage->retry_at)
		return;
	if (now - storage->last_outage > 2 * MAX_BACKOFF)
		storage->outages = 0;
	storage->stats->down = true;
	storage->last_outage = now;
	storage->retry_at = now + backoff_delay(storage->outages++, 2 * storage->timeout, MAX_BACKOFF);
}

bool storage_is_down(const struct storage *storage)
{
	return storage->stats->down || storage->closing;
}

bool storage_may_retry(const struct storage *storage)
{
	return !storage->closing && clock_now() >= storage->retry_at;
}

bool storage_is_writable(const struct storage *storage)
{
	return !storage_is_down(storage) && clock_now() >= storage->unwritable_until;
}

bool storage_is_answering(const struct storage *storage)
{
	return storage->answered_at && clock_now() - storage->answered_at < storage->timeout;
}

bool storage_is_idle(const struct storage *storage)
{
	return list_empty(&storage->pending);
}

static void note_result(struct storage *storage, const struct storage_request *request, int status,
                        const char *why)
{
	enum storage_op op = request->op;

	/* A full disk still takes an empty object. */
	if (status == 0 && op == STORAGE_PUT && request->length)
		storage->write_failures = 0;
	if (status == 0 && op == STORAGE_READ)
		storage->answered_at = clock_now();
	if (status == 0 && op == STORAGE_LIST)
		storage->stats->down = false;
	if (status == 0 || storage->closing ||
	    (op == STORAGE_READ && (status == -ENOENT || status == -ENODATA)))
		return;
	if (op == STORAGE_LIST || op == STORAGE_READ) {
		storage_fail(storage, why);
	} else {
		storage_warn(storage, "can't be written: %s", why);
		if (clock_now() >= storage->unwritable_until)
			storage->unwritable_until =
			    clock_now() +
			    backoff_delay(storage->write_failures++, 2 * SECOND, MAX_WRITE_BACKOFF);
	}
}

static void answer(struct storage_request *request, int status, const char *why, struct buffer *data)
{
	struct storage *storage = request->storage;

	request->storage = NULL;
	list_remove(&request->link);
	loop_timer_stop(storage->loop, &request->timer);
	note_result(storage, request, status, why);
	if (request->done)
		request->done(request->context, status, data);
}

void storage_request_free(struct storage_request *request)
{
	buffer_free(&request->data);
	free(request);
}

void storage_finish(struct storage_request *request, int status, const char *why)
{
	if (request->storage)
		answer(request, status, why, &request->data);
	storage_request_free(request);
}

static void give_up(struct storage_request *request, int status, const char *why)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): each leaves its list before it is freed */
	struct storage *storage = request->storage;
	bool started = request->timer.fire != NULL;
	bool ours = !started || storage->type->cancel(storage, request);

	answer(request, status, why, &(struct buffer){0});
	if (ours)
		storage_request_free(request);
}

/* If a queue were enough to fail, every node would turn on the source just when the tier is of most use. */
static void time_out(struct loop_timer *timer)
{
	struct storage_request *request = container_of(timer, struct storage_request, timer);
	struct storage *storage = request->storage;

	if (storage_is_answering(storage) && request->extensions++ < MAX_EXTENSIONS)
		loop_timer_start(storage->loop, timer,
		                 minus_u64(storage->answered_at + storage->timeout, clock_now()));
	else
		give_up(request, -ETIMEDOUT, "it is too slow to answer");
}

/* A reader waits only for reads, and a mount for its empty marker. The rest may take long. */
static uint64_t timeouts_for(const struct storage_request *request)
{
	if (request->op == STORAGE_READ)
		return 1;
	return request->op == STORAGE_PUT && !request->length ? 4 : 12;
}

static void submit(struct storage *storage, struct storage_request model, storage_done *done, void *context)
{
	struct storage_request *request = mem_zero(1, storage->type->request_size);
	uint64_t timeout = storage->timeout * timeouts_for(&model);

	*request = model;
	request->storage = storage;
	request->done = done;
	request->context = context;
	list_append(&storage->pending, &request->link);
	if (storage->closing)
		return;
	request->timer.fire = time_out;
	loop_timer_start(storage->loop, &request->timer,
	                 timeout + model.length / MIN_BYTES_A_SECOND * SECOND);
	storage->type->start(storage, request);
}

void storage_list(struct storage *storage, const char *dataset, storage_done *done, void *context)
{
	struct storage_request model = {.op = STORAGE_LIST, .urgent = true};

	snprintf(model.path.text, sizeof(model.path.text), "%s", dataset);
	submit(storage, model, done, context);
}

void storage_read(struct storage *storage, struct tier_path path, uint64_t offset, uint64_t length,
                  bool urgent, storage_done *done, void *context)
{
	struct storage_request model = {
	    .op = STORAGE_READ, .path = path, .offset = offset, .length = length, .urgent = urgent};

	submit(storage, model, done, context);
}

void storage_put(struct storage *storage, struct tier_path path, struct buffer *data, storage_done *done,
                 void *context)
{
	struct storage_request model = {.op = STORAGE_PUT, .path = path, .length = data->size, .data = *data};

	*data = (struct buffer){0};
	submit(storage, model, done, context);
}

void storage_remove(struct storage *storage, struct tier_path path, storage_done *done, void *context)
{
	submit(storage, (struct storage_request){.op = STORAGE_REMOVE, .path = path}, done, context);
}

void storage_close(struct storage *storage)
{
	if (!storage)
		return;
	storage->closing = true;
	while (!storage_is_idle(storage))
		give_up(list_first(&storage->pending, struct storage_request, link), -ECANCELED, NULL);
	free(storage->identity);
	storage->type->close(storage);
}
