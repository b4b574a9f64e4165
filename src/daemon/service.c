/* The server's side of the control socket. */
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/proc.h"
#include "daemon/listing.h"
#include "fuse/front.h"
#include "fuse/xattr.h"

#define ACCEPT_PAUSE (5 * MILLISECOND)
#define MAX_CONNECTIONS 16384

struct listener {
	struct service *service;
	int fd;
	bool spare;
	struct loop_watch *watch;
	struct loop_timer resume;
};

struct service {
	struct server *server;
	struct listener listeners[LISTENERS];
	struct list connections;
	uint64_t count, max_count; /* of connections: fetching, caching and replying need descriptors too */
	bool refreshing, forgetting;
	struct progress progress;
	uint64_t changes[3]; /* the reply to the refresh under way */
};

struct connection {
	struct list link;
	struct service *service;
	int fd;
	atomic_uint users; /* the loop, and any mover that is replying: the last closes and frees it */
	bool may_stay;     /* half of the places are for those that come and go */
	struct loop_watch *watch;
	/* What it is waiting for, if anything. */
	struct engine_op *op;
	uint32_t node;
	struct xattr_query *query;
	struct warm *warm;
	struct layer_wait change;
	enum {
		REFRESH_NONE,
		REFRESH_NEXT, /* the one under way began before it asked */
		REFRESH_THIS,
	} refresh;
	bool wants_progress;
};

/* Bytes that a mover is to reply with, as a sealed memfd. */
struct sealed_reply {
	struct move move;
	struct connection *connection;
	struct engine_result result;
	char name[OBJECT_MEMFD_NAME_SIZE];
};

static void let_go(struct connection *c)
{
	if (--c->users)
		return;
	close(c->fd);
	free(c);
}

static void hang_up(struct connection *c)
{
	if (c->op)
		engine_cancel(c->op);
	if (c->query)
		xattr_cancel(c->query);
	if (c->warm)
		engine_cancel_warm(c->warm);
	list_remove(&c->change.link);
	loop_watch_remove(c->watch);
	list_remove(&c->link);
	c->service->count--;
	let_go(c);
}

/* A client that has no room for its one reply is broken; shutting down makes its watch clear it away. */
static void send_reply(struct connection *c, const struct control_message *reply)
{
	if (control_send(c->fd, reply, MSG_DONTWAIT) < 0 && reply->code != -EINPROGRESS)
		shutdown(c->fd, SHUT_RDWR);
}

static void reply_with(struct connection *c, int status, const char *text, int fd)
{
	struct control_message reply = {.code = status,
	                                .values = {c->may_stay ? CONTROL_STAY : 0},
	                                .fd_count = status == 0 && fd >= 0,
	                                .fds = {fd}};

	snprintf(reply.text, sizeof(reply.text), "%s", text ? text : "");
	send_reply(c, &reply);
}

static void reply_with_bytes(struct connection *c, int status, const void *data, size_t size)
{
	AUTO_CLOSE int fd = status < 0 ? status : file_from_memory("mdsfs-reply", data, size);

	reply_with(c, fd < 0 ? fd : 0, NULL, fd);
}

static void send_sealed(struct move *move)
{
	AUTO_FREE struct sealed_reply *reply = container_of(move, struct sealed_reply, move);
	AUTO_CLOSE int fd = file_from_memory(reply->name, reply->result.data, reply->result.size);

	reply_with(reply->connection, fd < 0 ? fd : 0, NULL, fd);
	bytes_release(reply->result.holder);
	let_go(reply->connection);
}

static void reply_sealed(struct connection *c, const struct engine_result *result, const char *name)
{
	struct sealed_reply *reply = mem_alloc(sizeof(*reply));

	*reply = (struct sealed_reply){.move.run = send_sealed, .connection = c, .result = *result};
	snprintf(reply->name, sizeof(reply->name), "%s", name);
	bytes_retain(result->holder);
	c->users++;
	movers_add(c->service->server->movers, &reply->move);
}

static void open_done(void *context, const struct engine_result *result)
{
	struct connection *c = context;
	const struct server *server = c->service->server;
	char name[OBJECT_MEMFD_NAME_SIZE];

	c->op = NULL;
	if (result->status < 0 || engine_index(server->engine)->nodes[c->node].size > CACHE_WHOLE_MAX) {
		reply_with(c, result->status, NULL, result->fd);
		return;
	}
	object_memfd_name(server->state->shared->supervisor, c->node, name);
	reply_sealed(c, result, name);
}

static void read_done(void *context, const struct engine_result *result)
{
	struct connection *c = context;

	c->op = NULL;
	if (result->status < 0)
		reply_with(c, result->status, NULL, -1);
	else
		reply_sealed(c, result, "mdsfs-reply");
}

static void start_read(struct connection *c, uint32_t node, const struct control_message *request)
{
	struct engine *engine = c->service->server->engine;
	uint64_t offset = request->values[2], size = min_u64(request->values[3], CONTROL_MAX_READ);

	if (request->code == CONTROL_READ_GUESS) {
		uint64_t at_hand = engine_at_hand(engine, node, offset, CONTROL_MAX_GUESS);

		size = at_hand ? at_hand : min_u64(size, CONTROL_MAX_GUESS);
	}
	c->op = engine_read(engine, node, (uint32_t)request->values[1], offset, size, read_done, c);
}

static void xattr_done(void *context, const struct engine_result *result)
{
	struct connection *c = context;

	c->query = NULL;
	reply_with_bytes(c, result->status, result->data, result->size);
}

static void warm_reported(void *context, int status, const struct warm_progress *progress, const char *why)
{
	struct connection *c = context;
	struct control_message reply = {
	    .code = status,
	    .values = {progress->bytes_done, progress->bytes, progress->files_done, progress->files_failed}};
	struct pollfd room = {c->fd, POLLOUT, 0};

	snprintf(reply.text, sizeof(reply.text), "%s", why);
	if (status != -EINPROGRESS)
		c->warm = NULL;
	/* Progress mustn't use up the room that the result will need, if the client is stopped. */
	if (status != -EINPROGRESS || poll(&room, 1, 0) > 0)
		send_reply(c, &reply);
}

static void start_warm(struct connection *c, int fd)
{
	struct stat info;

	if (fstat(fd, &info) < 0 || (uint64_t)info.st_size > INDEX_MAX_NODES * sizeof(uint32_t)) {
		reply_with(c, -EBADMSG, NULL, -1);
		return;
	}
	uint32_t *nodes = mem_alloc((size_t)info.st_size);
	size_t count =
	    file_read_at(fd, nodes, (size_t)info.st_size, 0) == 0 ? (size_t)info.st_size / sizeof(*nodes) : 0;
	c->warm = engine_warm(c->service->server->engine, nodes, count, warm_reported, c);
}

static void change_done(struct layer_wait *wait, int status)
{
	reply_with(container_of(wait, struct connection, change), status, NULL, -1);
}

static void start_change(struct connection *c, const struct control_message *request, int fd)
{
	struct layer *layer = c->service->server->layer;
	const struct index *index = engine_index(c->service->server->engine);
	uint64_t node = request->values[0];
	char path[PATH_MAX] = "";

	c->change.done = change_done;
	if (!layer)
		reply_with(c, -EROFS, NULL, -1);
	else if (request->code == CONTROL_BEGIN_CHANGES)
		layer_begin(layer, &c->change);
	else if (node < index->count && index->nodes[node].kind == INDEX_FILE &&
	         pread(fd, path, sizeof(path) - 1, 0) > 0)
		layer_copy(layer,
		           &(struct layer_copy){(uint32_t)node, request->values[1], path,
		                                (uint32_t)request->values[2]},
		           &c->change);
	else
		reply_with(c, -EBADMSG, NULL, -1);
}

static void start_refresh(struct service *service);

static void end_refresh(struct service *service, int status, const char *why)
{
	struct control_message reply = {.code = status};
	bool again = false;

	memcpy(reply.values, service->changes, sizeof(service->changes));
	snprintf(reply.text, sizeof(reply.text), "%s", why ? why : "");
	service->refreshing = service->forgetting = false;
	list_for_each (link, &service->connections) {
		struct connection *c = container_of(link, struct connection, link);

		if (c->refresh == REFRESH_THIS) {
			c->refresh = REFRESH_NONE;
			send_reply(c, &reply);
		}
		again |= c->refresh == REFRESH_NEXT;
	}
	if (again)
		start_refresh(service);
}

static void kernel_forgot(void *context)
{
	end_refresh(context, 0, NULL);
}

static void refresh_checked(void *context, int fd, const char *why)
{
	struct service *service = context;
	struct server *server = service->server;

	if (fd < 0) {
		end_refresh(service, fd, why);
		return;
	}
	const struct index *index = engine_index(server->engine);
	uint32_t old_count = index->count, old_files = index->header->files, added = 0;
	front_pause(server->front, true);
	int status = server_adopt_index(server, fd);
	front_pause(server->front, false);
	if (status < 0) {
		end_refresh(service, status, NULL);
		return;
	}
	for (uint32_t node = old_count; node < index->count; node++)
		added +=
		    index->nodes[node].kind == INDEX_FILE && !(index->nodes[node].flags & INDEX_UNLISTED);
	service->changes[0] = index->header->files;
	service->changes[1] = added;
	service->changes[2] = old_files + added - min_u64(index->header->files, (uint64_t)old_files + added);
	service->forgetting = true;
	if (server->front)
		front_forget(server->front, server->index_fd, kernel_forgot, service);
	else
		end_refresh(service, 0, NULL);
}

static void relay_progress(struct progress *progress, const char *line)
{
	list_for_each (link, &container_of(progress, struct service, progress)->connections) {
		struct connection *c = container_of(link, struct connection, link);

		/* A client that has stopped reading must keep room for the last reply. */
		int unread = 0;
		if (c->refresh && c->wants_progress && ioctl(c->fd, SIOCOUTQ, &unread) == 0 && !unread)
			reply_with(c, -EINPROGRESS, line, -1);
	}
}

static void refresh_listed(void *context, int fd, const char *why)
{
	struct service *service = context;

	if (fd < 0)
		end_refresh(service, fd, why);
	else
		layer_check_index(service->server->layer, fd, refresh_checked, service);
}

static void start_refresh(struct service *service)
{
	if (service->refreshing)
		return;
	service->refreshing = true;
	list_for_each (link, &service->connections) {
		struct connection *c = container_of(link, struct connection, link);

		if (c->refresh == REFRESH_NEXT)
			c->refresh = REFRESH_THIS;
	}
	service->progress = (struct progress){.relay = relay_progress};
	listing_refresh(service->server, &service->progress, refresh_listed, service);
}

static void attach(struct connection *c)
{
	const struct server *server = c->service->server;

	send_reply(c, &(struct control_message){.values = {server->state->shared->generation},
	                                        .fd_count = 2,
	                                        .fds = {server->state->shared_fd, server->index_fd}});
}

static void publish(struct connection *c, int fd)
{
	struct server *server = c->service->server;
	struct error error = {""};
	int slot = engine_publish(server->engine, fd, -1, &error);

	if (slot >= 0)
		server_tell(server, CHANNEL_SCHEDULE, (uint64_t)slot, fd);
	reply_with(c, slot < 0 ? slot : 0, error.text, -1);
}

static void show_metrics(struct connection *c, uint64_t what)
{
	AUTO_BUFFER struct buffer out = {0};
	int status = metrics_request(engine_metrics(c->service->server->engine), what, &out);

	reply_with_bytes(c, status, out.data, out.size);
}

static void reconnect(struct connection *c, bool wake)
{
	struct server *server = c->service->server;
	const struct source_options *options = &server->state->options->source;
	const char *command = options->ssh_command ? options->ssh_command : "";

	if (wake)
		source_wake(server->source);
	AUTO_CLOSE int fd = file_from_memory("mdsfs-reply", command, strlen(command));
	struct control_message reply = {
	    .code = fd < 0 ? fd : 0, .values = {(uint64_t)getpid()}, .fd_count = fd >= 0, .fds = {fd}};
	snprintf(reply.text, sizeof(reply.text), "%s", fd < 0 ? "" : options->address);
	send_reply(c, &reply);
}

/* The hold that the launcher took by its path is on another file, if the runtime folder was deleted. */
static void join(struct connection *c)
{
	const struct mount_state *state = c->service->server->state;
	AUTO_BUFFER struct buffer text = {0};

	daemon_describe_options(state->options, &text);
	AUTO_CLOSE int options = file_from_memory("mdsfs-reply", text.data, text.size);
	AUTO_CLOSE int hold = proc_reopen(state->holders, O_RDWR | O_CLOEXEC);
	if (options < 0 || (state->holders >= 0 && flock(hold, LOCK_SH | LOCK_NB) < 0))
		reply_with(c, -EAGAIN, NULL, -1);
	else
		send_reply(c, &(struct control_message){.fd_count = 1 + (hold >= 0), .fds = {options, hold}});
}

static void dispatch(struct connection *c, const struct control_message *request)
{
	struct server *server = c->service->server;
	struct engine *engine = server->engine;
	const uint64_t *values = request->values;
	uint32_t node = (uint32_t)min_u64(values[0], INDEX_NONE);
	int fd = request->fd_count ? request->fds[0] : -1;

	if ((request->code == CONTROL_REFRESH || request->code == CONTROL_RECONNECT) &&
	    server->state->options->offline) {
		reply_with(c, -ENETDOWN,
		           "this mount is --offline; unmount it, and mount it without that option", -1);
		return;
	}
	switch (request->code) {
	case CONTROL_ATTACH:
		attach(c);
		break;
	case CONTROL_PUBLISH:
		publish(c, fd);
		break;
	case CONTROL_WITHDRAW:
		engine_withdraw(engine, node, (uint32_t)values[1], request->text);
		reply_with(c, 0, NULL, -1);
		break;
	case CONTROL_OPEN:
		c->node = node;
		c->op = engine_open_descriptor(engine, node, (uint32_t)values[1], open_done, c);
		break;
	case CONTROL_READ:
	case CONTROL_READ_GUESS:
		start_read(c, node, request);
		break;
	case CONTROL_WAKE:
		server_check_holders(server);
		engine_wake(engine);
		break;
	case CONTROL_GETXATTR:
		c->query =
		    xattr_get(engine, server->state->runtime.socket_path, node, request->text, xattr_done, c);
		break;
	case CONTROL_METRICS:
		show_metrics(c, values[0]);
		break;
	case CONTROL_BATCHES:
		metrics_batches(server->state->metrics, (uint32_t)values[0], values[1], values[2], values[3]);
		break;
	case CONTROL_WARM:
		start_warm(c, fd);
		break;
	case CONTROL_REFRESH:
		c->refresh = REFRESH_NEXT;
		c->wants_progress = values[0];
		start_refresh(c->service);
		break;
	case CONTROL_RECONNECT:
		reconnect(c, values[0]);
		break;
	case CONTROL_BEGIN_CHANGES:
	case CONTROL_COPY:
		start_change(c, request, fd);
		break;
	case CONTROL_JOIN:
		join(c);
		break;
	case CONTROL_UNMOUNT:
		server->stopping = true;
		break;
	default:
		reply_with(c, -EOPNOTSUPP, NULL, -1);
	}
}

static void take_request(void *context, unsigned events UNUSED)
{
	struct connection *c = context;
	struct control_message request;
	int status = control_receive(c->fd, &request, MSG_DONTWAIT);

	if (status == -EAGAIN)
		return;
	if (status == -EPROTO || status == -EMFILE)
		reply_with(c, status, NULL, -1);
	if (status < 0 || c->op || c->query || c->warm || !list_empty(&c->change.link) ||
	    c->refresh != REFRESH_NONE)
		hang_up(c);
	else
		dispatch(c, &request);
	control_close_fds(&request);
}

static bool is_our_user(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
	       (peer.uid == geteuid() || peer.uid == 0);
}

static void take_connection(void *context, unsigned events UNUSED)
{
	struct listener *listener = context;
	struct service *service = listener->service;
	struct server *server = service->server;
	bool full = service->count >= service->max_count;
	int fd = full ? -1 : accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (full || (fd < 0 && errno != EAGAIN)) {
		/* Out of descriptors: the rest wait their turn in the backlog. */
		loop_watch_remove(listener->watch);
		listener->watch = NULL;
		loop_timer_start(server->loop, &listener->resume, ACCEPT_PAUSE);
	}
	if (fd < 0 || !is_our_user(fd)) {
		file_close_variable(&fd);
		return;
	}
	if (listener->spare)
		runtime_restore(&server->state->runtime);
	struct connection *c = mem_new(struct connection);
	c->service = service;
	list_init(&c->change.link);
	c->fd = fd;
	c->users = 1;
	c->may_stay = service->count < service->max_count / 2;
	c->watch = loop_watch_add(server->loop, fd, POLLIN, take_request, c);
	list_append(&service->connections, &c->link);
	service->count++;
	take_request(c, POLLIN); /* it is usually there already */
}

static void watch_listener(struct loop_timer *timer)
{
	struct listener *listener = container_of(timer, struct listener, resume);

	listener->watch =
	    loop_watch_add(listener->service->server->loop, listener->fd, POLLIN, take_connection, listener);
}

struct service *service_new(struct server *server)
{
	struct service *service = mem_new(struct service);
	struct rlimit descriptors = {.rlim_cur = 256};

	getrlimit(RLIMIT_NOFILE, &descriptors);
	service->max_count = clamp_u64(descriptors.rlim_cur / 4, 1, MAX_CONNECTIONS);
	service->server = server;
	list_init(&service->connections);
	for (int i = 0; i < LISTENERS; i++) {
		service->listeners[i] = (struct listener){.service = service,
		                                          .fd = server->state->listeners[i],
		                                          .spare = i > 0,
		                                          .resume.fire = watch_listener};
		if (service->listeners[i].fd >= 0)
			watch_listener(&service->listeners[i].resume);
	}
	return service;
}

bool service_is_refreshing(const struct service *service)
{
	return service && service->refreshing;
}

bool service_is_forgetting(const struct service *service)
{
	return service->forgetting;
}

void service_free(struct service *service)
{
	if (!service)
		return;
	for (int i = 0; i < LISTENERS; i++) {
		loop_watch_remove(service->listeners[i].watch);
		loop_timer_stop(service->server->loop, &service->listeners[i].resume);
	}
	list_for_each (link, &service->connections)
		hang_up(container_of(link, struct connection, link));
	free(service);
}
