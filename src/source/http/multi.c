#include "source/http/multi.h"

#include <poll.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"

#define LOOKUP_INTERVAL (200 * MILLISECOND)
#define ADDRESS_SECONDS 60L /* libcurl's default */

struct multi {
	struct loop *loop;
	CURLM *curl;
	CURLSH *tls_sessions;
	void (*ended)(CURL *easy, CURLcode code);
	struct loop_timer timer;
	struct list sockets;
	unsigned limit;
	atomic_uint connections;
	uint64_t lookups_paid_until;
};

struct watched_socket {
	struct list link;
	struct multi *multi;
	struct loop_watch *watch;
	int fd;
};

static curl_socket_t open_socket(void *context, curlsocktype purpose UNUSED, struct curl_sockaddr *address)
{
	struct multi *multi = context;
	int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);

	if (fd >= 0)
		multi->connections++;
	return fd;
}

static int close_socket(void *context, curl_socket_t fd)
{
	struct multi *multi = context;

	multi->connections--;
	return close(fd);
}

/* A store is many machines behind one name, and libcurl connects to the first address that it remembers. So
 * each new connection looks the name up afresh, and shuffles the answer. To spare the name server, that is
 * done once for each connection that the pool may hold, and after that once in an interval. */
static int note_lookup(void *resolver UNUSED, void *reserved UNUSED, void *context)
{
	struct multi *multi = context;

	multi->lookups_paid_until = max_u64(multi->lookups_paid_until, clock_now()) + LOOKUP_INTERVAL;
	return 0;
}

static bool may_look_up(const struct multi *multi)
{
	return multi->lookups_paid_until < clock_now() + multi->limit * LOOKUP_INTERVAL;
}

static void drive(struct multi *multi, curl_socket_t fd, int events)
{
	int count;
	CURLMsg *message;

	curl_multi_socket_action(multi->curl, fd, events, &count);
	while ((message = curl_multi_info_read(multi->curl, &count))) {
		CURL *easy = message->easy_handle;
		CURLcode code = message->data.result;

		multi_remove(multi, easy);
		multi->ended(easy, code);
	}
}

static void on_ready(void *context, unsigned events)
{
	struct watched_socket *watched = context;

	drive(watched->multi, watched->fd,
	      (events & (POLLIN | POLLHUP | POLLERR) ? CURL_CSELECT_IN : 0) |
	          (events & (POLLOUT | POLLERR) ? CURL_CSELECT_OUT : 0));
}

static void on_timer(struct loop_timer *timer)
{
	drive(container_of(timer, struct multi, timer), CURL_SOCKET_TIMEOUT, 0);
}

static void unwatch(struct watched_socket *watched)
{
	loop_watch_remove(watched->watch);
	list_remove(&watched->link);
	free(watched);
}

static int watch_socket(CURL *easy UNUSED, curl_socket_t fd, int what, void *context, void *known)
{
	struct multi *multi = context;
	struct watched_socket *watched = known;
	unsigned events = (what & CURL_POLL_IN ? POLLIN : 0) | (what & CURL_POLL_OUT ? POLLOUT : 0);

	if (what == CURL_POLL_REMOVE) {
		if (watched)
			unwatch(watched);
	} else if (watched) {
		loop_watch_change(watched->watch, events);
	} else {
		watched = mem_new(struct watched_socket);
		watched->multi = multi;
		watched->fd = fd;
		watched->watch = loop_watch_add(multi->loop, fd, events, on_ready, watched);
		list_append(&multi->sockets, &watched->link);
		curl_multi_assign(multi->curl, fd, watched);
	}
	return 0;
}

static int set_timer(CURLM *curl UNUSED, long milliseconds, void *context)
{
	struct multi *multi = context;

	if (milliseconds < 0)
		loop_timer_stop(multi->loop, &multi->timer);
	else
		loop_timer_start(multi->loop, &multi->timer, (uint64_t)milliseconds * MILLISECOND);
	return 0;
}

CURL *multi_new_handle(struct multi *multi)
{
	CURL *easy = curl_easy_init();

	curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, multi);
	curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
	curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, multi);
	curl_easy_setopt(easy, CURLOPT_RESOLVER_START_FUNCTION, note_lookup);
	curl_easy_setopt(easy, CURLOPT_RESOLVER_START_DATA, multi);
	curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
	return easy;
}

void multi_add(struct multi *multi, CURL *easy)
{
	curl_easy_setopt(easy, CURLOPT_SHARE, multi->tls_sessions);
	curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, may_look_up(multi) ? 0L : ADDRESS_SECONDS);
	curl_multi_add_handle(multi->curl, easy);
}

void multi_remove(struct multi *multi, CURL *easy)
{
	curl_multi_remove_handle(multi->curl, easy);
}

void multi_resume(struct multi *multi, CURL *easy)
{
	curl_easy_pause(easy, CURLPAUSE_CONT);
	loop_timer_start(multi->loop, &multi->timer, 0);
}

unsigned multi_connections(const struct multi *multi)
{
	return multi->connections;
}

struct multi *multi_new(struct loop *loop, unsigned connections, void (*ended)(CURL *easy, CURLcode code))
{
	struct multi *multi = mem_new(struct multi);

	multi->loop = loop;
	multi->ended = ended;
	multi->limit = connections;
	multi->timer.fire = on_timer;
	list_init(&multi->sockets);
	multi->tls_sessions = curl_share_init();
	curl_share_setopt(multi->tls_sessions, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
	multi->curl = curl_multi_init();
	curl_multi_setopt(multi->curl, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(multi->curl, CURLMOPT_SOCKETDATA, multi);
	curl_multi_setopt(multi->curl, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(multi->curl, CURLMOPT_TIMERDATA, multi);
	/* By default the pool shrinks with each lull, and the next burst pays for new handshakes. */
	curl_multi_setopt(multi->curl, CURLMOPT_MAXCONNECTS, (long)connections);
	curl_multi_setopt(multi->curl, CURLMOPT_MAX_TOTAL_CONNECTIONS, (long)connections);
	return multi;
}

void multi_free(struct multi *multi)
{
	curl_multi_cleanup(multi->curl);
	list_for_each (link, &multi->sockets)
		unwatch(container_of(link, struct watched_socket, link));
	loop_timer_stop(multi->loop, &multi->timer);
	curl_share_cleanup(multi->tls_sessions);
	free(multi);
}
