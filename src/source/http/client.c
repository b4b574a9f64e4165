/* A pending request is on exactly one list: a queue, `running` (it has a handle), `parked` (another is
 * resolving its file), or `delayed` (its back-off timer is armed). A `done` may cancel or submit any request,
 * so no list is walked across one. */
#include "source/http/client.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/units.h"
#include "source/http/links.h"
#include "source/http/pace.h"

#define DEFAULT_CONNECTIONS 384 /* at least: enough for what two cores can take, at 30 ms */
#define CONNECTIONS_PER_THREAD 128
#define MAX_CONNECTIONS 4096
#define OLD_SERVER_CONNECTIONS 5 /* the listen queue of Python's http.server */
#define ENGINE_DESCRIPTORS 100
#define DESCRIPTORS_PER_CONNECTION 3 /* while its name is being resolved */
#define MAX_REDIRECTS 10
#define FIRST_BACKOFF (50 * MILLISECOND)
#define MAX_BACKOFF (5 * SECOND)
#define FIRST_CONTACT_RETRIES 4
#define STALL (15 * SECOND)
#define MAX_PAUSE (5 * SECOND)
#define WATCHDOG_PERIOD (250 * MILLISECOND)

struct http_client {
	struct source_config config;
	struct http_service *service;
	const char *name;
	struct transport *transport;
	struct pace pace;
	struct list urgent, queued, running, parked, delayed;
	struct links links;
	uint64_t quota_returns; /* until then only links that are known may be used */
	unsigned running_count;
	struct loop_timer starter, watchdog;
	struct http_message message;
	uint64_t last_success, failing_since;
	struct error last_failure;
	bool reached;
	bool redirects_files; /* so it pays to wait for a link */
	bool may_be_paused;   /* spares looking for a paused request where there never was one */
};

static struct http_request *first_of(const struct list *list)
{
	return list_empty(list) ? NULL : list_first(list, struct http_request, link);
}

static void move_to(struct list *list, struct http_request *request)
{
	list_remove(&request->link);
	list_append(list, &request->link);
}

static void stop_attempt(struct http_request *request)
{
	if (request->handle) {
		transport_stop(request);
		request->client->running_count--;
	}
}

static void start_soon(struct http_client *client)
{
	loop_timer_start(client->config.loop, &client->starter, 0);
}

static void requeue(struct http_request *request)
{
	struct http_client *client = request->client;

	list_remove(&request->link);
	list_prepend(request->urgent ? &client->urgent : &client->queued, &request->link);
	start_soon(client);
}

static void end_resolving(struct http_request *request, bool reached)
{
	struct list *parked = &request->client->parked;

	if (!request->resolving)
		return;
	links_settle(&request->client->links, request, reached);
	/* Backwards, because each goes to the head of its queue. */
	for (struct list *link = parked->prev; link != parked;) {
		struct http_request *other = container_of(link, struct http_request, link);

		link = link->prev;
		if (other->file_key == request->file_key)
			requeue(other);
	}
}

/* Where the next attempt goes; NULL is the request's own address. */
static void set_location(struct http_request *request, const char *location)
{
	free(request->location);
	request->location = location ? mem_string(location) : NULL;
	request->reused = false;
	if (!location)
		request->linked_version = HTTP_ANY_VERSION;
}

static void forget_link(struct http_request *request)
{
	links_forget(&request->client->links, request);
	request->reuses++;
}

void http_client_cancel(struct http_request *request)
{
	struct http_client *client = request->client;

	if (!client)
		return;
	stop_attempt(request);
	end_resolving(request, false);
	loop_timer_stop(client->config.loop, &request->backoff);
	list_remove(&request->link);
	request->client = NULL;
	start_soon(client);
}

static void complete(struct http_request *request, int status, const char *why)
{
	http_client_cancel(request);
	request->done(request, status, why);
}

static void time_out(struct http_request *request)
{
	struct error why;

	error_set(&why, 0, "gave up after %s: %s", units_duration(request->timeout).text,
	          request->client->last_failure.text);
	complete(request, -ETIMEDOUT, why.text);
}

/* Time spent in the queue of a server that is working doesn't count against a request. */
static uint64_t deadline_of(const struct http_request *request)
{
	if (request->failures)
		return request->deadline;
	return max_u64(request->deadline, request->client->last_success + request->timeout);
}

static void on_backoff_over(struct loop_timer *timer)
{
	struct http_request *request = container_of(timer, struct http_request, backoff);

	if (clock_now() >= request->deadline)
		time_out(request);
	else
		requeue(request);
}

static bool at_first_contact(const struct http_client *client)
{
	return !client->reached && !client->config.patient;
}

/* A few failures among successes are routine, so the source is down only once nothing has worked for a while.
 */
static void note_failure(struct http_client *client, const struct http_request *request, const char *why)
{
	uint64_t now = clock_now();

	error_set(&client->last_failure, 0, "%s", why);
	if (!client->pace.failures)
		client->failing_since = request->stalls ? max_u64(request->heard, client->last_success) : now;
	/* One file that is refused again and again says nothing about the others. */
	if (!request->failures || request->response.code < 400)
		pace_failed(&client->pace);
	if (now - client->failing_since >= SECOND && !client->config.stats->down &&
	    !at_first_contact(client) && !client->config.quiet) {
		client->config.stats->down = true;
		log_line("%s: connection lost: %s; trying again", client->name, why);
	}
}

static void note_success(struct http_client *client)
{
	client->last_success = clock_now();
	pace_succeeded(&client->pace);
	if (client->config.stats->down) {
		client->config.stats->down = false;
		client->config.stats->reconnects++;
		log_line("%s: reconnected", client->name);
		http_client_wake(client);
	}
}

static void delay(struct http_request *request, uint64_t wait)
{
	uint64_t now = clock_now();

	move_to(&request->client->delayed, request);
	loop_timer_start(request->client->config.loop, &request->backoff,
	                 now < request->deadline ? min_u64(wait, request->deadline - now) : 0);
}

static void retry_later(struct http_request *request, int status, const char *why)
{
	struct http_client *client = request->client;
	uint64_t now = clock_now();
	uint64_t asked = request->response.retry_after;

	note_failure(client, request, why);
	if (at_first_contact(client) && (request->failures >= FIRST_CONTACT_RETRIES || asked > MAX_BACKOFF)) {
		complete(request, status, why);
		return;
	}
	request->deadline = deadline_of(request);
	if (request->range_start > request->resumed_at) { /* it got further than last time */
		request->deadline = max_u64(request->deadline, request->heard + request->timeout);
		request->failures = 0;
	}
	request->resumed_at = request->range_start;
	client->pace.hold_until = max_u64(client->pace.hold_until, now + asked);
	client->config.stats->retries++;
	/* A redirect may have led to a machine that is gone. */
	if (request->reused && request->failures)
		forget_link(request);
	set_location(request, NULL);
	request->redirects = 0;
	delay(request, asked + backoff_delay(request->failures++, FIRST_BACKOFF, MAX_BACKOFF));
}

static void note_quota(struct http_client *client, uint64_t reset)
{
	uint64_t now = clock_now();

	if (client->quota_returns < now)
		log_line("%s: the server's rate limit is reached; it allows more requests in %s",
		         client->name, units_duration(reset).text);
	client->quota_returns = max_u64(client->quota_returns, now + reset);
}

/* That is no sign of overload or of a lost link, so the pace stays as it is. */
static void wait_for_quota(struct http_request *request)
{
	struct http_client *client = request->client;

	error_set(&client->last_failure, 0, "the server's rate limit is reached");
	set_location(request, NULL);
	request->redirects = 0;
	request->deadline = deadline_of(request);
	delay(request, client->quota_returns - min_u64(clock_now(), client->quota_returns));
}

static void unreachable(struct http_request *request, int status, const char *why)
{
	if (at_first_contact(request->client))
		complete(request, status, why);
	else
		retry_later(request, status, why);
}

static void redirect(struct http_request *request, const char *location)
{
	if (++request->redirects > MAX_REDIRECTS) {
		complete(request, -ELOOP, "the server redirects in a circle");
		return;
	}
	const char *field = request->client->service->version_header;

	if (location && field && *http_request_header(request, field))
		request->linked_version = http_version_of_etag(http_request_header(request, field));
	set_location(request, location);
	requeue(request);
}

static void refused(struct http_request *request, const char *location)
{
	struct http_client *client = request->client;
	int code = request->response.code;
	struct error why;

	if (code == 429 && request->response.quota_reset) {
		client->config.stats->retries++;
		wait_for_quota(request);
		return;
	}
	if (request->reused && !http_code_may_pass(code)) {
		forget_link(request);
		redirect(request, NULL);
		return;
	}
	int status = http_describe_code(code, &why);
	int verdict = client->service->refused(client->service, request, &why);

	if (verdict == HTTP_LATER || (verdict == HTTP_NO_OPINION && http_code_may_pass(code))) {
		if (status == -EBUSY)
			pace_overloaded(&client->pace, client->running_count, request->started, clock_now());
		retry_later(request, status, why.text);
	} else if (verdict == HTTP_AGAIN) {
		redirect(request, NULL);
	} else if (verdict == HTTP_NO_OPINION && location) {
		redirect(request, location);
	} else {
		note_success(client);
		complete(request, verdict < 0 ? verdict : status, why.text);
	}
}

/* On the attempt's thread. */
static enum http_flow examine(struct http_request *request)
{
	struct http_response *response = &request->response;

	if (request->hides_range) {
		request->answered_direct = request->again = true;
		return HTTP_ENOUGH;
	}
	response->maybe_rounded_up = request->client->service->rounds_times_up;
	if (response->stored_encoded && !response->encoded && request->coding == HTTP_AS_STORED &&
	    !request->accepts_gzip) {
		request->accepts_gzip = request->again = true;
		return HTTP_ENOUGH;
	}
	if (request->location && request->client->service->version_header)
		response->etag = request->linked_version;
	return request->begin ? request->begin(request) : HTTP_MORE;
}

static void on_began(struct http_request *request, enum http_flow flow)
{
	if (request->again)
		return;
	request->client->redirects_files |= request->location && request->receive && !request->response.html;
	if (flow == HTTP_ENOUGH && request->reused) { /* the fault may be the link's */
		forget_link(request);
		request->again = true;
	}
	end_resolving(request, flow != HTTP_ENOUGH);
}

static void on_finished(struct http_request *request, const struct transport_result *result)
{
	struct http_client *client = request->client;
	bool answered = result->outcome == TRANSPORT_ANSWERED;

	client->running_count--;
	start_soon(client);
	if (result->slow_connect || (!answered && !request->response.code && !pace_in_doubt(&client->pace)))
		pace_overloaded(&client->pace, client->running_count, request->started, clock_now());
	if (request->response.old && !client->config.options->connections)
		pace_limit(&client->pace, OLD_SERVER_CONNECTIONS);
	if (request->response.quota_reset)
		note_quota(client, request->response.quota_reset);

	if (request->again) {
		redirect(request, NULL);
	} else if (result->outcome == TRANSPORT_UNUSABLE) {
		complete(request, result->status, result->why.text);
	} else if (result->outcome == TRANSPORT_UNREACHABLE) {
		unreachable(request, result->status, result->why.text);
	} else if (!answered) {
		retry_later(request, result->status, result->why.text);
	} else if (!http_code_is_success(request->response.code)) {
		refused(request, result->redirect);
	} else {
		client->reached = true;
		note_success(client);
		complete(request, 0, NULL);
	}
}

/* Returns true if the request has to wait: for another that is resolving its file, or for the server's quota.
 */
static bool held_back(struct http_client *client, struct http_request *request)
{
	struct http_request *resolver =
	    !request->location && client->redirects_files ? links_apply(&client->links, request) : NULL;

	if (resolver) {
		move_to(&client->parked, request);
		if (request->urgent)
			http_client_promote(resolver);
		return true;
	}
	if (request->location || clock_now() >= client->quota_returns)
		return false;
	wait_for_quota(request);
	return true;
}

/* Returns false if the service isn't ready. */
static bool start(struct http_client *client, struct http_request *request)
{
	if (held_back(client, request))
		return true;
	struct http_message *message = &client->message;
	const char *location = request->location ? request->location : request->url;
	AUTO_URL struct url target = {0};
	struct error why;

	if (location && url_parse(location, &target) < 0) {
		complete(request, -EPROTO, "the server redirects to something other than an HTTP address");
		return true;
	}
	buffer_cut(&message->url, 0);
	buffer_cut(&message->headers, 0);
	message->user = message->password = message->netrc = NULL;
	int status =
	    client->service->address(client->service, request, location ? &target : NULL, message, &why);
	if (status == -EINPROGRESS)
		return false;

	request->response = (struct http_response){0};
	request->again = false;
	/* A service that names the version does so in the redirect that gives the link. */
	bool linked = client->service->version_header ? request->linked_version != HTTP_ANY_VERSION
	                                              : request->location != NULL;
	request->hides_range = request->resolving && !request->answered_direct && !linked;
	pace_started(&client->pace, clock_now());
	if (status == -EPERM) {
		complete(request, status, why.text);
	} else if (status < 0) {
		unreachable(request, status, why.text);
	} else {
		move_to(&client->running, request);
		client->running_count++;
		transport_start(client->transport, request, message);
	}
	return true;
}

static void evict(struct http_request *request)
{
	request->evicted = true;
	complete(request, 0, NULL);
}

static bool evict_paused(struct http_client *client)
{
	if (!client->may_be_paused)
		return false;
	list_for_each (link, &client->running) {
		struct http_request *request = container_of(link, struct http_request, link);

		if (transport_paused(request)) {
			evict(request);
			return true;
		}
	}
	return false;
}

/* What to try next, given the `first` in line. When nothing gets through, the fault may lie with the files
 * that have failed, or with every first attempt; so every other probe is the newest of those that failed
 * least. */
static struct http_request *choose(struct http_client *client, struct http_request *first)
{
	struct list *queues[] = {&client->urgent, &client->queued};
	struct http_request *best = NULL;

	if (!pace_in_doubt(&client->pace) || client->pace.probes % 2 == 0)
		return first;
	for (size_t i = 0; i < ARRAY_SIZE(queues); i++) {
		for (struct list *link = queues[i]->prev; link != queues[i]; link = link->prev) {
			struct http_request *request = container_of(link, struct http_request, link);

			if (!best || request->failures < best->failures)
				best = request;
		}
	}
	return best ? best : first;
}

static void start_what_may(struct http_client *client)
{
	uint64_t now = clock_now();
	struct http_request *request;

	while ((request = first_of(list_empty(&client->urgent) ? &client->queued : &client->urgent))) {
		uint64_t when = pace_next_start(&client->pace, client->running_count, request->urgent);

		if (when == UINT64_MAX) {
			if (!evict_paused(client))
				return;
		} else if (when > now) {
			loop_timer_start(client->config.loop, &client->starter, when - now);
			return;
		} else if (!start(client, choose(client, request))) {
			return;
		}
	}
}

static void on_start(struct loop_timer *timer)
{
	struct http_client *client = container_of(timer, struct http_client, starter);

	start_what_may(client);
	transport_flush(client->transport);
}

/* The limit doubles after a stall, in case the server is only slow to begin, as with a huge listing. */
static bool stalled(const struct http_request *request, uint64_t now)
{
	uint64_t silence = minus_u64(now, request->heard);
	uint64_t limit = clamp_u64(request->timeout / 4, SECOND, STALL);

	if (transport_paused(request))
		return silence > MAX_PAUSE;
	if (request->client->service->is_child && !request->receive)
		return false;
	return silence > limit << min_u64(request->stalls, request->receive ? 1 : 4) ||
	       (silence > limit && now > deadline_of(request));
}

static void end_stall(struct http_request *request, uint64_t now)
{
	struct error why;

	if (transport_paused(request)) {
		evict(request);
		return;
	}
	stop_attempt(request);
	request->stalls++;
	transport_distrust(request->client->transport);
	error_set(&why, 0, "the server sent nothing for %s",
	          units_duration(minus_u64(now, request->heard)).text);
	unreachable(request, -ETIMEDOUT, why.text);
}

static void collect_expired(struct list *queue, struct list *overdue, uint64_t now)
{
	list_for_each (link, queue) {
		struct http_request *request = container_of(link, struct http_request, link);

		if (now > deadline_of(request))
			move_to(overdue, request);
	}
}

static void on_watchdog(struct loop_timer *timer)
{
	struct http_client *client = container_of(timer, struct http_client, watchdog);
	uint64_t now = clock_now();
	struct http_request *request;
	struct list overdue;

	transport_update_stats(client->transport);
	list_init(&overdue);
	list_for_each (link, &client->running) {
		request = container_of(link, struct http_request, link);
		/* A long download shows that the server works. */
		if (transport_succeeding(request))
			client->last_success = max_u64(client->last_success, min_u64(request->heard, now));
		if (stalled(request, now))
			move_to(&overdue, request);
	}
	if (now - client->last_success > WATCHDOG_PERIOD) {
		collect_expired(&client->urgent, &overdue, now);
		collect_expired(&client->queued, &overdue, now);
		collect_expired(&client->parked, &overdue, now);
	}
	while ((request = first_of(&overdue))) {
		if (request->handle)
			end_stall(request, now);
		else
			time_out(request);
	}
	start_soon(client);
	if (!list_empty(&client->urgent) || !list_empty(&client->queued) || !list_empty(&client->running) ||
	    !list_empty(&client->delayed))
		loop_timer_start(client->config.loop, timer, WATCHDOG_PERIOD);
}

void http_client_submit(struct http_client *client, struct http_request *request)
{
	set_location(request, NULL);
	request->client = client;
	request->backoff.fire = on_backoff_over;
	request->deadline = clock_now() + request->timeout;
	request->resumed_at = request->range_start;
	request->failures = request->stalls = request->redirects = request->reuses = 0;
	request->answered_direct = false;
	client->may_be_paused |= request->may_pause;
	list_append(request->urgent ? &client->urgent : &client->queued, &request->link);
	start_soon(client);
	if (!client->watchdog.armed)
		loop_timer_start(client->config.loop, &client->watchdog, WATCHDOG_PERIOD);
}

void http_client_promote(struct http_request *request)
{
	if (request->client && !request->urgent && !request->handle && !request->backoff.armed) {
		move_to(&request->client->urgent, request);
		start_soon(request->client);
	}
	request->urgent = true;
}

void http_client_note_progress(struct http_request *request)
{
	request->deadline = clock_now() + request->timeout;
	request->failures = 0;
}

void http_client_resume(struct http_request *request)
{
	if (transport_paused(request))
		transport_resume(request);
}

void http_client_wake(struct http_client *client)
{
	pace_wake(&client->pace);
	client->quota_returns = 0;
	list_for_each (link, &client->delayed) {
		struct http_request *request = container_of(link, struct http_request, link);

		loop_timer_start(client->config.loop, &request->backoff, 0);
	}
	start_soon(client);
}

void http_client_ready(struct http_client *client)
{
	start_soon(client);
}

bool http_client_reached(const struct http_client *client)
{
	return client->reached;
}

static unsigned connection_limit(const struct source_config *config, const struct http_service *service)
{
	uint64_t usual = max_u64(DEFAULT_CONNECTIONS, (uint64_t)config->threads * CONNECTIONS_PER_THREAD);
	uint64_t wanted = config->options->connections ? config->options->connections
	                  : service->connections       ? service->connections
	                                               : usual;
	struct rlimit files = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &files);
	uint64_t spare = max_u64(files.rlim_cur, ENGINE_DESCRIPTORS) - ENGINE_DESCRIPTORS;
	return (unsigned)min_u64(wanted, clamp_u64(spare / DESCRIPTORS_PER_CONNECTION, 4, MAX_CONNECTIONS));
}

int http_client_new(const struct source_config *config, struct http_service *service, const char *name,
                    const char *ca_file, struct http_client **result, struct error *error)
{
	struct transport_config settings = {
	    .loop = config->loop,
	    .stats = config->stats,
	    .ca_file = ca_file,
	    .connections = connection_limit(config, service),
	    .no_proxy = service->is_child,
	    .threads = config->threads,
	    .examine = examine,
	    .began = on_began,
	    .finished = on_finished,
	};
	struct transport *transport;
	int status = transport_new(&settings, &transport, error);

	if (status < 0)
		return status;
	struct http_client *client = *result = mem_new(struct http_client);

	client->config = *config;
	client->service = service;
	client->name = name;
	client->transport = transport;
	client->starter.fire = on_start;
	client->watchdog.fire = on_watchdog;
	error_set(&client->last_failure, 0, "no answer from the server");
	pace_init(&client->pace, settings.connections);
	list_init(&client->urgent);
	list_init(&client->queued);
	list_init(&client->running);
	list_init(&client->parked);
	list_init(&client->delayed);
	links_init(&client->links);
	client->redirects_files = service->version_header;
	return 0;
}

void http_client_close(struct http_client *client)
{
	struct http_request *request;

	while ((request = first_of(&client->running)) || (request = first_of(&client->delayed)) ||
	       (request = first_of(&client->urgent)) || (request = first_of(&client->queued)))
		complete(request, -ECANCELED, "the source was closed");
}

void http_client_free(struct http_client *client)
{
	if (!client)
		return;
	http_client_close(client);
	transport_free(client->transport); /* turns the loop, which may start a timer again */
	loop_timer_stop(client->config.loop, &client->starter);
	loop_timer_stop(client->config.loop, &client->watchdog);
	links_free(&client->links);
	buffer_free(&client->message.url);
	buffer_free(&client->message.headers);
	free(client);
}
