#include "source/http/fetch.h"

#include <errno.h>

#include "base/clock.h"
#include "base/units.h"
#include "source/http/transport.h"

#define STOP_CHECK_PERIOD (50 * MILLISECOND)

struct attempt {
	struct http_request request;
	struct error *error;
	int status;
};

static enum http_flow examine(struct http_request *request UNUSED)
{
	return HTTP_MORE;
}

static void on_began(struct http_request *request UNUSED, enum http_flow flow UNUSED)
{
}

static void on_finished(struct http_request *request, const struct transport_result *result)
{
	struct attempt *attempt = container_of(request, struct attempt, request);

	attempt->status = result->outcome == TRANSPORT_ANSWERED
	                      ? request->response.code
	                      : error_set(attempt->error, result->status, "%s", result->why.text);
}

static void on_tick(struct loop_timer *timer UNUSED)
{
}

static void run(const struct http_fetch *fetch, struct loop *loop, struct transport *transport,
                struct attempt *attempt)
{
	struct loop_timer tick = {.fire = on_tick};
	uint64_t deadline = clock_now() + fetch->timeout;

	transport_start(transport, &attempt->request, &fetch->message);
	while (attempt->request.handle && !*fetch->stop && clock_now() < deadline) {
		loop_timer_start(loop, &tick, STOP_CHECK_PERIOD);
		loop_run_once(loop);
	}
	loop_timer_stop(loop, &tick);
	if (attempt->request.handle) {
		transport_stop(&attempt->request);
		attempt->status = error_set(attempt->error, -ETIMEDOUT, "no answer in %s",
		                            units_duration(fetch->timeout).text);
	}
}

int http_fetch(const struct http_fetch *fetch, struct buffer *body, struct error *error)
{
	struct attempt attempt = {.request = {.method = fetch->method, .upload = fetch->upload},
	                          .error = error};
	struct source_stats ignored = {0};
	struct transport_config config = {
	    .stats = &ignored,
	    .ca_file = fetch->ca_file,
	    .connections = 1,
	    .no_proxy = fetch->no_proxy,
	    .examine = examine,
	    .began = on_began,
	    .finished = on_finished,
	};
	struct transport *transport;

	buffer_free(body);
	buffer_extend(body, 0);
	attempt.status = loop_new("threads", &config.loop, error);
	if (attempt.status < 0)
		return attempt.status;
	attempt.status = transport_new(&config, &transport, error);
	if (attempt.status == 0) {
		run(fetch, config.loop, transport, &attempt);
		transport_free(transport);
	}
	loop_free(config.loop);
	if (attempt.request.body.size)
		buffer_add(body, attempt.request.body.data, attempt.request.body.size);
	http_request_clear(&attempt.request);
	return attempt.status;
}
