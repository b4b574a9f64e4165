#include "source/http/transport.h"

#include <curl/curl.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"

#define RECEIVE_BUFFER (120 * KIB) /* allocated for each request, so below malloc's threshold for mmap */
#define MAX_BODY GIB
#define MAX_REFUSAL (64 * KIB)
#define SYN_RETRY_MICROSECONDS 1000000

struct transport {
	struct transport_config config;
	char *ca_file, *ca_folder;
	CURLM *multi;
	CURLSH *tls_sessions;
	struct loop_timer timer;
	struct list idle, sockets;
	uint64_t distrusted; /* when, or 0 */
};

struct http_handle {
	struct list link;
	struct transport *transport;
	CURL *easy;
	struct http_request *request;
	struct curl_slist *headers;
	bool in_body, paused, enough, too_large;
	char complaint[CURL_ERROR_SIZE];
};

struct watched_socket {
	struct list link;
	struct transport *transport;
	struct loop_watch *watch;
	int fd;
};

static bool succeeded(const struct http_response *response)
{
	return http_code_is_success(response->code);
}

static void keep_header(struct buffer *headers, const char *line, size_t length)
{
	while (length && (unsigned char)line[length - 1] <= ' ')
		length--;
	if (headers->size < MAX_REFUSAL)
		buffer_printf(headers, "%.*s%c", (int)length, line, '\0');
}

static size_t on_header(char *line, size_t one UNUSED, size_t length, void *context)
{
	struct http_handle *handle = context;
	struct http_request *request = handle->request;

	if (handle->in_body) /* a trailer */
		return length;
	if (*line != '\r' && *line != '\n') {
		http_response_add(&request->response, line, length);
		if (!request->receive || !succeeded(&request->response))
			keep_header(&request->headers, line, length);
		return length;
	}
	request->heard = clock_now();
	handle->in_body = request->response.code >= 200;
	if (succeeded(&request->response))
		handle->enough = handle->transport->config.began(request) == HTTP_ENOUGH;
	return handle->enough ? 0 : length;
}

static size_t on_body(char *data, size_t one UNUSED, size_t size, void *context)
{
	struct http_handle *handle = context;
	struct http_request *request = handle->request;

	request->heard = clock_now();
	if (!succeeded(&request->response)) {
		handle->enough = request->body.size > MAX_REFUSAL;
	} else if (request->receive) {
		enum http_flow flow = request->receive(request, data, size);

		handle->paused = flow == HTTP_PAUSE;
		handle->enough = flow == HTTP_ENOUGH;
		if (handle->paused)
			return CURL_WRITEFUNC_PAUSE;
		return handle->enough ? 0 : size;
	}
	handle->too_large = request->body.size > MAX_BODY;
	if (handle->enough || handle->too_large)
		return 0;
	buffer_add(&request->body, data, size);
	return size;
}

static curl_socket_t open_socket(void *context, curlsocktype purpose UNUSED, struct curl_sockaddr *address)
{
	struct transport *transport = context;
	int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);

	if (fd >= 0)
		transport->config.stats->connections++;
	return fd;
}

static int close_socket(void *context, curl_socket_t fd)
{
	struct transport *transport = context;

	transport->config.stats->connections--;
	return close(fd);
}

static void explain(const struct http_handle *handle, CURLcode code, struct transport_result *result)
{
	const char *detail = *handle->complaint ? handle->complaint : curl_easy_strerror(code);
	long cause = 0;

	result->outcome = TRANSPORT_UNREACHABLE;
	if (strstr(detail, "Unsupported proxy")) { /* it goes on to quote the proxy's password */
		result->status = error_set(
		    &result->why, -EINVAL,
		    "libcurl can't use the proxy's URL; check http_proxy, https_proxy and all_proxy");
		return;
	}
	switch (code) {
	case CURLE_COULDNT_RESOLVE_PROXY: /* the detail may quote the proxy's password */
		result->status = error_set(&result->why, -EHOSTUNREACH,
		                           "can't find the proxy; check http_proxy and https_proxy");
		break;
	case CURLE_COULDNT_RESOLVE_HOST:
		result->status = error_set(&result->why, -EHOSTUNREACH, "%s", detail);
		break;
	case CURLE_COULDNT_CONNECT:
		curl_easy_getinfo(handle->easy, CURLINFO_OS_ERRNO, &cause);
		result->status = error_set(&result->why, -ECONNREFUSED, "%s (%s)", detail,
		                           strerror(cause ? (int)cause : ECONNREFUSED));
		break;
	case CURLE_PEER_FAILED_VERIFICATION:
		result->status =
		    error_set(&result->why, -EACCES,
		              "the server's certificate isn't trusted (%s); if it is signed by an "
		              "authority of your own, name that with --ca-file",
		              detail);
		break;
	case CURLE_SSL_CACERT_BADFILE:
		result->status =
		    error_set(&result->why, -EINVAL, "%s holds no certificate in PEM format",
		              handle->transport->ca_file ? handle->transport->ca_file : "the CA file");
		break;
	case CURLE_SSL_CONNECT_ERROR:
		result->outcome = TRANSPORT_BROKEN;
		result->status =
		    error_set(&result->why, -ECONNRESET,
		              "the TLS handshake failed (%s); does that port speak plain http?", detail);
		break;
	case CURLE_BAD_CONTENT_ENCODING:
	case CURLE_URL_MALFORMAT:
		result->outcome = TRANSPORT_UNUSABLE;
		result->status = error_set(&result->why, -EPROTO, "%s", curl_easy_strerror(code));
		break;
	case CURLE_UNSUPPORTED_PROTOCOL:
	case CURLE_WEIRD_SERVER_REPLY:
		result->outcome = TRANSPORT_BROKEN;
		result->status = error_set(&result->why, -EPROTO, "the server's answer isn't HTTP");
		break;
	default:
		result->outcome = TRANSPORT_BROKEN;
		result->status = error_set(&result->why, -ECONNRESET, "%s", detail);
	}
}

static curl_off_t microseconds_until(const struct http_handle *handle, CURLINFO moment)
{
	curl_off_t elapsed = 0;

	curl_easy_getinfo(handle->easy, moment, &elapsed);
	return elapsed;
}

static void note_timing(const struct http_handle *handle, struct transport_result *result)
{
	struct source_stats *stats = handle->transport->config.stats;
	curl_off_t answer = microseconds_until(handle, CURLINFO_STARTTRANSFER_TIME_T) -
	                    microseconds_until(handle, CURLINFO_PRETRANSFER_TIME_T);
	curl_off_t connect = microseconds_until(handle, CURLINFO_CONNECT_TIME_T) -
	                     microseconds_until(handle, CURLINFO_NAMELOOKUP_TIME_T);

	if (answer > 0 && (!stats->round_trip || (uint64_t)answer * MICROSECOND < stats->round_trip))
		stats->round_trip = (uint64_t)answer * MICROSECOND;
	result->slow_connect =
	    connect >= SYN_RETRY_MICROSECONDS && (uint64_t)connect * MICROSECOND > 4 * stats->round_trip;
}

static void finish(struct http_handle *handle, CURLcode code)
{
	struct http_request *request = handle->request;
	struct transport_result result = {.outcome = TRANSPORT_ANSWERED};

	if (handle->too_large) {
		result.outcome = TRANSPORT_UNUSABLE;
		result.status =
		    error_set(&result.why, -EFBIG, "the answer is longer than the limit of 1 GiB");
	} else if (code != CURLE_OK && !handle->enough) {
		explain(handle, code, &result);
	} else if (!handle->in_body) {
		result.outcome = TRANSPORT_BROKEN;
		result.status =
		    error_set(&result.why, -ECONNRESET, "the server hung up in the middle of a header");
	} else {
		note_timing(handle, &result);
		curl_easy_getinfo(handle->easy, CURLINFO_REDIRECT_URL, &result.redirect);
	}
	transport_stop(request);
	handle->transport->config.finished(request, &result);
}

static void drive(struct transport *transport, curl_socket_t fd, int events)
{
	int count;
	CURLMsg *message;

	curl_multi_socket_action(transport->multi, fd, events, &count);
	while ((message = curl_multi_info_read(transport->multi, &count))) {
		char *handle;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &handle);
		finish((struct http_handle *)handle, message->data.result);
	}
}

static void on_ready(void *context, unsigned events)
{
	struct watched_socket *watched = context;

	drive(watched->transport, watched->fd,
	      (events & (POLLIN | POLLHUP | POLLERR) ? CURL_CSELECT_IN : 0) |
	          (events & (POLLOUT | POLLERR) ? CURL_CSELECT_OUT : 0));
}

static void on_timer(struct loop_timer *timer)
{
	drive(container_of(timer, struct transport, timer), CURL_SOCKET_TIMEOUT, 0);
}

static void unwatch(struct watched_socket *watched)
{
	loop_watch_remove(watched->watch);
	list_remove(&watched->link);
	free(watched);
}

static int watch_socket(CURL *easy UNUSED, curl_socket_t fd, int what, void *context, void *known)
{
	struct transport *transport = context;
	struct watched_socket *watched = known;
	unsigned events = (what & CURL_POLL_IN ? POLLIN : 0) | (what & CURL_POLL_OUT ? POLLOUT : 0);

	if (what == CURL_POLL_REMOVE) {
		if (watched)
			unwatch(watched);
	} else if (watched) {
		loop_watch_change(watched->watch, events);
	} else {
		watched = mem_new(struct watched_socket);
		watched->transport = transport;
		watched->fd = fd;
		watched->watch = loop_watch_add(transport->config.loop, fd, events, on_ready, watched);
		list_append(&transport->sockets, &watched->link);
		curl_multi_assign(transport->multi, fd, watched);
	}
	return 0;
}

static int set_timer(CURLM *multi UNUSED, long milliseconds, void *context)
{
	struct transport *transport = context;

	if (milliseconds < 0)
		loop_timer_stop(transport->config.loop, &transport->timer);
	else
		loop_timer_start(transport->config.loop, &transport->timer,
		                 (uint64_t)milliseconds * MILLISECOND);
	return 0;
}

static void set_trust(const struct transport *transport, CURL *easy)
{
	if (transport->ca_file)
		curl_easy_setopt(easy, CURLOPT_CAINFO, transport->ca_file);
	/* Given a folder as well, libcurl parses the whole file again for every connection. */
	if (transport->ca_file || transport->ca_folder)
		curl_easy_setopt(easy, CURLOPT_CAPATH, transport->ca_folder);
}

static struct http_handle *new_handle(struct transport *transport)
{
	struct http_handle *handle = mem_new(struct http_handle);
	CURL *easy = handle->easy = curl_easy_init();

	handle->transport = transport;
	list_init(&handle->link);
	curl_easy_setopt(easy, CURLOPT_PRIVATE, handle);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, handle->complaint);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, handle);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, handle);
	curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, transport);
	curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
	curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, transport);
	curl_easy_setopt(easy, CURLOPT_SHARE, transport->tls_sessions);
	curl_easy_setopt(easy, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
	/* HTTP/2 would put every request behind one TCP window, and on one machine of a store. */
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L); /* ".." is an ordinary part of an S3 key */
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* giving up must not wait for a name server */
#endif
	if (transport->config.no_proxy)
		curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
	set_trust(transport, easy);
	return handle;
}

static void set_message(struct http_handle *handle, const struct http_message *message)
{
	CURL *easy = handle->easy;

	for (size_t at = 0; at < message->headers.size; at += strlen(message->headers.data + at) + 1)
		handle->headers = curl_slist_append(handle->headers, message->headers.data + at);
	if (handle->request->upload) /* "100 Continue" costs a round trip, or a second where it never comes */
		handle->headers = curl_slist_append(handle->headers, "Expect:");
	curl_easy_setopt(easy, CURLOPT_URL, message->url.data);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, handle->headers);
	curl_easy_setopt(easy, CURLOPT_USERNAME, message->user);
	curl_easy_setopt(easy, CURLOPT_PASSWORD, message->password);
	curl_easy_setopt(easy, CURLOPT_NETRC,
	                 (long)(message->netrc ? CURL_NETRC_OPTIONAL : CURL_NETRC_IGNORED));
	curl_easy_setopt(easy, CURLOPT_NETRC_FILE, message->netrc);
}

static void set_request(CURL *easy, const struct http_request *request)
{
	char range[48];

	if (request->range_length)
		snprintf(range, sizeof(range), "%ju-%ju", (uintmax_t)request->range_start,
		         (uintmax_t)(request->range_start + request->range_length - 1));
	curl_easy_setopt(easy, CURLOPT_RANGE, request->range_length ? range : NULL);
	curl_easy_setopt(easy, request->head ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
	if (request->upload) {
		curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->upload->size);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS,
		                 request->upload->size ? request->upload->data : "");
	}
	curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING,
	                 request->coding == HTTP_COMPRESSED || request->accepts_gzip ? "gzip" : "identity");
	curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, (long)(request->coding != HTTP_AS_STORED));
}

static void refuse_distrusted_connections(const struct transport *transport, CURL *easy, uint64_t now)
{
	if (!transport->distrusted)
		return;
	long seconds = (long)max_u64((now - transport->distrusted) / SECOND, 1);
#if CURL_AT_LEAST_VERSION(7, 80, 0)
	curl_easy_setopt(easy, CURLOPT_MAXLIFETIME_CONN, seconds);
#else
	curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, seconds < 118 ? seconds : 118L); /* its default */
#endif
}

void transport_start(struct transport *transport, struct http_request *request,
                     const struct http_message *message)
{
	struct http_handle *handle = list_empty(&transport->idle)
	                                 ? new_handle(transport)
	                                 : list_first(&transport->idle, struct http_handle, link);

	list_remove(&handle->link);
	handle->request = request;
	handle->in_body = handle->paused = handle->enough = handle->too_large = false;
	request->handle = handle;
	request->response = (struct http_response){0};
	request->started = request->heard = clock_now();
	buffer_cut(&request->body, 0);
	buffer_cut(&request->headers, 0);
	set_message(handle, message);
	set_request(handle->easy, request);
	refuse_distrusted_connections(transport, handle->easy, request->started);
	curl_easy_setopt(handle->easy, CURLOPT_FRESH_CONNECT, (long)(request->stalls > 0));
	curl_multi_add_handle(transport->multi, handle->easy);
}

void transport_stop(struct http_request *request)
{
	struct http_handle *handle = request->handle;

	curl_multi_remove_handle(handle->transport->multi, handle->easy);
	curl_slist_free_all(handle->headers);
	handle->headers = NULL;
	request->handle = NULL;
	if (handle->paused) { /* it still holds bytes, which the next request must not get */
		curl_easy_cleanup(handle->easy);
		free(handle);
	} else {
		list_prepend(&handle->transport->idle, &handle->link);
	}
}

bool transport_paused(const struct http_request *request)
{
	return request->handle && request->handle->paused;
}

void transport_resume(struct http_request *request)
{
	struct transport *transport = request->handle->transport;

	request->handle->paused = false;
	request->heard = clock_now();
	curl_easy_pause(request->handle->easy, CURLPAUSE_CONT);
	loop_timer_start(transport->config.loop, &transport->timer, 0);
}

void transport_distrust(struct transport *transport)
{
	transport->distrusted = clock_now();
}

/* A libcurl that came with us can't know where this distribution keeps them. */
static const char *system_ca_file(void)
{
	static const char *const usual[] = {
	    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
	    "/etc/pki/tls/certs/ca-bundle.crt",                  /* RHEL */
	    "/etc/ssl/ca-bundle.pem",                            /* SUSE */
	    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
	};

#if CURL_AT_LEAST_VERSION(7, 70, 0)
	const char *built_in = curl_version_info(CURLVERSION_NOW)->cainfo;

	if (built_in && access(built_in, R_OK) == 0)
		return built_in;
#endif
	for (size_t i = 0; i < ARRAY_SIZE(usual); i++)
		if (access(usual[i], R_OK) == 0)
			return usual[i];
	return NULL;
}

/* The path is made absolute because the daemon leaves its folder. */
static int find_certificates(struct transport *transport, struct error *error)
{
	const char *choices[] = {transport->config.ca_file, getenv("CURL_CA_BUNDLE"), getenv("SSL_CERT_FILE"),
	                         system_ca_file()};
	struct stat status;

	for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
		if (!choices[i] || !*choices[i])
			continue;
		char *path = realpath(choices[i], NULL);

		if (!path && i == 0)
			return error_set(error, -errno, "%s: can't read the certificates: %m", choices[i]);
		if (!path)
			continue;
		if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
			transport->ca_folder = path;
		else
			transport->ca_file = path;
		break;
	}
	return 0;
}

int transport_new(const struct transport_config *config, struct transport **result, struct error *error)
{
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return error_set(error, -EIO, "libcurl failed to start");
	struct transport *transport = mem_new(struct transport);

	transport->config = *config;
	transport->timer.fire = on_timer;
	list_init(&transport->idle);
	list_init(&transport->sockets);
	transport->tls_sessions = curl_share_init();
	curl_share_setopt(transport->tls_sessions, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
	transport->multi = curl_multi_init();
	curl_multi_setopt(transport->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(transport->multi, CURLMOPT_SOCKETDATA, transport);
	curl_multi_setopt(transport->multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(transport->multi, CURLMOPT_TIMERDATA, transport);
	/* By default the pool shrinks with each lull, and the next burst pays for new handshakes. */
	curl_multi_setopt(transport->multi, CURLMOPT_MAXCONNECTS, (long)config->connections);
	curl_multi_setopt(transport->multi, CURLMOPT_MAX_TOTAL_CONNECTIONS, (long)config->connections);
	config->stats->connections = 0;

	int status = find_certificates(transport, error);
	if (status < 0)
		transport_free(transport);
	else
		*result = transport;
	return status;
}

void transport_free(struct transport *transport)
{
	list_for_each (link, &transport->idle) {
		struct http_handle *handle = container_of(link, struct http_handle, link);

		curl_easy_cleanup(handle->easy);
		free(handle);
	}
	curl_multi_cleanup(transport->multi);
	list_for_each (link, &transport->sockets)
		unwatch(container_of(link, struct watched_socket, link));
	loop_timer_stop(transport->config.loop, &transport->timer);
	curl_share_cleanup(transport->tls_sessions);
	curl_global_cleanup();
	free(transport->ca_file);
	free(transport->ca_folder);
	free(transport);
}
