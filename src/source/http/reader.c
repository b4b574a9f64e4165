#include "source/http/reader.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"
#include "base/mem.h"
#include "source/http/sequential.h"

#define MIN_PART (2 * MIB)
#define MAX_PART (16 * MIB)
#define PARTS_WANTED 8
#define MAX_FRUITLESS 3

enum finding {
	AS_ASKED,
	CHANGED,
	NO_RANGES,
	WRONG_RANGE,
};

struct part {
	struct http_request request;
	struct download *download;
	uint64_t next, end; /* what is still missing */
	uint64_t asked;     /* `next`, when the request was submitted */
	uint64_t position;  /* in the file, of the response's next byte */
	unsigned fruitless; /* answers in a row that brought nothing */
	enum finding finding;
};

struct download {
	struct list link;
	struct http_reader *reader;
	struct source_read *read;
	_Atomic uint64_t version; /* as listed, or else as first seen by any part's thread */
	size_t count, unfinished;
	struct part parts[];
};

static enum finding examine(const struct part *part)
{
	const struct download *download = part->download;
	const struct http_response *response = &part->request.response;
	uint64_t size = download->read->size;

	if (!http_request_confirms(&part->request, size, download->version))
		return CHANGED;
	if (response->code != 206)
		return download->count == 1 && download->read->length == size ? AS_ASKED : NO_RANGES;
	if (http_request_decodes(&part->request))
		return NO_RANGES;
	return response->start <= part->next ? AS_ASKED : WRONG_RANGE;
}

static enum http_flow on_begin(struct http_request *request)
{
	struct part *part = container_of(request, struct part, request);
	uint64_t unknown = HTTP_ANY_VERSION;

	part->finding = examine(part);
	part->position = request->response.code == 206 ? request->response.start : 0;
	/* Another part may have seen a version since. */
	if (part->finding == AS_ASKED &&
	    !atomic_compare_exchange_strong(&part->download->version, &unknown,
	                                    http_response_version(&request->response)))
		part->finding = examine(part);
	return part->finding == AS_ASKED ? HTTP_MORE : HTTP_ENOUGH;
}

static enum http_flow on_receive(struct http_request *request, const char *data, size_t size)
{
	struct part *part = container_of(request, struct part, request);
	struct source_read *read = part->download->read;

	source_need_buffer(read);
	uint64_t copied = sequential_copy(read, part->next, part->end, part->position, data, size);

	transport_count(request, copied);
	part->position += size;
	part->next += copied;
	if (part->next < part->end) {
		request->range_start = part->next;
		request->range_length = part->end - part->next;
	}
	if (part->position > read->size)
		part->finding = CHANGED;
	return part->position > part->end ? HTTP_ENOUGH : HTTP_MORE;
}

static void free_download(struct download *download)
{
	for (size_t i = 0; i < download->count; i++) {
		http_client_cancel(&download->parts[i].request);
		http_request_clear(&download->parts[i].request);
	}
	list_remove(&download->link);
	free(download);
}

static void finish(struct download *download, int status, const char *why)
{
	struct source_read *read = download->read;

	free_download(download);
	read->done(read, status, why);
}

static void read_sequentially(struct download *download)
{
	struct http_reader *reader = download->reader;
	struct source_read *read = download->read;

	if (!reader->stats->ignores_ranges)
		log_line(
		    "%s: the server doesn't send parts of files, so large ones are read from their start",
		    reader->name);
	reader->stats->ignores_ranges = true;
	free_download(download);
	sequential_read(reader, read);
}

/* A server may send less than the range that was asked for; and without a length, a cut looks like an end. */
static void ask_for_the_rest(struct part *part)
{
	part->fruitless = part->next > part->asked ? 0 : part->fruitless + 1;
	part->asked = part->next;
	if (part->fruitless < MAX_FRUITLESS)
		http_client_submit(part->download->reader->client, &part->request);
	else if (part->finding == WRONG_RANGE)
		finish(part->download, -EPROTO, "the server sends another range than the one asked for");
	else
		finish(part->download, -ESTALE, HTTP_CHANGED);
}

static void on_done(struct http_request *request, int status, const char *why)
{
	struct part *part = container_of(request, struct part, request);
	struct download *download = part->download;

	download->read->costly |= download->reader->has_quota && !request->reused;
	if (status < 0)
		finish(download, sequential_status(status), why);
	else if (part->finding == CHANGED)
		finish(download, -ESTALE, HTTP_CHANGED);
	else if (part->finding == NO_RANGES)
		read_sequentially(download);
	else if (part->next < part->end)
		ask_for_the_rest(part);
	else if (--download->unfinished == 0)
		finish(download, 0, NULL);
}

static size_t count_parts(const struct http_reader *reader, uint64_t length)
{
	if (reader->stats->ignores_ranges)
		return 1;
	return max_u64(length / clamp_u64(length / PARTS_WANTED, MIN_PART, MAX_PART), 1);
}

void http_reader_read(struct http_reader *reader, struct source_read *read)
{
	read->costly = reader->stats->ignores_ranges;
	if (sequential_join(reader, read))
		return;
	size_t count = count_parts(reader, read->length);
	uint64_t key = XXH3_64bits_withSeed(read->path, strlen(read->path), read->version + read->size);
	uint64_t step = read->length / count;
	struct download *download = mem_zero(1, sizeof(*download) + count * sizeof(struct part));

	if (count > 1) /* several threads may receive */
		source_need_buffer(read);
	list_append(&reader->downloads, &download->link);
	download->reader = reader;
	download->read = read;
	download->version = read->version;
	download->count = download->unfinished = count;
	for (size_t i = 0; i < count; i++) {
		struct part *part = &download->parts[i];

		part->download = download;
		part->next = part->asked = read->offset + i * step;
		part->end = i + 1 < count ? part->next + step : read->offset + read->length;
		part->request = (struct http_request){
		    .path = read->path,
		    .range_start = part->next,
		    .range_length = part->end - part->next == read->size ? 0 : part->end - part->next,
		    .timeout = http_time_left(read->deadline),
		    .file_key = key | 1,
		    .coding = reader->coding(reader, read->path),
		    .urgent = read->urgent,
		    .begin = on_begin,
		    .receive = on_receive,
		    .done = on_done,
		};
		http_client_submit(reader->client, &part->request);
	}
}

static struct http_reader *reader_of(struct source *source)
{
	return &container_of(source, struct http_source, source)->reader;
}

void http_source_read(struct source *source, struct source_read *read)
{
	http_reader_read(reader_of(source), read);
}

void http_source_wake(struct source *source)
{
	http_client_wake(reader_of(source)->client);
}

void http_source_free(struct http_source *http)
{
	http_client_free(http->reader.client);
	free(http->source.name);
	free(http->source.identity);
}

void http_source_promote(struct source *source, struct source_read *read)
{
	list_for_each (link, &reader_of(source)->downloads) {
		struct download *download = container_of(link, struct download, link);

		if (download->read != read)
			continue;
		for (size_t i = 0; i < download->count; i++)
			http_client_promote(&download->parts[i].request);
		return;
	}
}

static enum http_coding as_stored(const struct http_reader *reader UNUSED, const char *path UNUSED)
{
	return HTTP_AS_STORED;
}

int http_reader_open(struct http_reader *reader, const struct source_config *config,
                     struct http_service *service, const char *name, const char *ca_file, struct error *error)
{
	*reader = (struct http_reader){
	    .loop = config->loop, .stats = config->stats, .name = name, .coding = as_stored};
	list_init(&reader->downloads);
	list_init(&reader->sequentials);
	return http_client_new(config, service, name, ca_file, &reader->client, error);
}
