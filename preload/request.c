#include "preload/request.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#define GRACE_AFTER_SIGNAL_MS 1000
#define MAX_UNREAD_MS 100

/* Programs don't expect EINTR from a file, so a stray SIGCHLD must not cost them a sample, nor a profiler's
 * timer keep them from ever getting one. But Ctrl-C must end a wait for a dead link. So a signal ends the
 * wait only if neither the reply nor another signal comes soon after. */
static int await_reply(int socket)
{
	struct pollfd reply = {.fd = socket, .events = POLLIN};
	char byte;

	if (recv(socket, &byte, 1, MSG_PEEK) >= 0)
		return 0;
	if (errno != EINTR)
		return -errno;
	return TEMP_FAILURE_RETRY(poll(&reply, 1, GRACE_AFTER_SIGNAL_MS)) > 0 ? 0 : -EINTR;
}

/* A killed server may be held in the kernel with its sockets open. A new connection waits for the next. */
static bool is_left_unread(int socket)
{
	int unread = 0;

	return poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, MAX_UNREAD_MS) <= 0 &&
	       syscall(SYS_ioctl, socket, SIOCOUTQ, &unread) == 0 && unread;
}

static int exchange(const struct view *view, struct control_message *message)
{
	struct connections *connections = &((struct view *)view)->connections;

	/* A server that was replaced may be held in the kernel, with its sockets open. */
	if (!view_is_current(view))
		connection_close_all(connections);
	/* The check of a kept one would miss a signal, and a copy or a hash may take hours. */
	uint64_t kept = message->code == CONTROL_COPY || message->code == CONTROL_GETXATTR
	                    ? 0
	                    : connection_take(connections);
	int socket = kept ? connection_socket(kept) : control_connect(view->client.socket_path);

	if (socket < 0)
		return socket == -ENOENT || socket == -ECONNREFUSED ? -ENOTCONN : socket;
	int status = !kept && view_was_replaced(view) ? -ENOTCONN : control_send(socket, message, 0);
	if (status == 0)
		status = kept && is_left_unread(socket) ? -ECONNRESET : await_reply(socket);
	if (status == 0)
		status = control_receive(socket, message, 0);
	if (status == 0 && message->values[0] == CONTROL_STAY && view_is_current(view))
		connection_keep(connections, socket, kept);
	else
		kernel_close(socket);
	return status;
}

/* Returns the reply's code. */
static int call(const struct view *view, const struct control_message *request, struct control_message *reply)
{
	int status = -ECONNRESET;

	for (int attempt = 0; status == -ECONNRESET && attempt < CONTROL_RESTARTS_TO_OUTLAST; attempt++) {
		*reply = *request;
		status = exchange(view, reply);
	}
	return status == -ECONNRESET ? -EIO : status < 0 ? status : reply->code;
}

int request_file(const struct view *view, const struct control_message *request)
{
	struct control_message reply;
	int status = call(view, request, &reply);

	return status < 0 ? status : reply.fd_count ? reply.fds[0] : -ENODATA;
}

int request_descriptor(const struct view *view, enum control_op op, struct extent range)
{
	return request_file(view, &(struct control_message){.code = (int32_t)op,
	                                                    .values = {range.node, (uint64_t)hook_process,
	                                                               range.offset, range.length}});
}

int request_change(const struct view *view, const struct control_message *request)
{
	return call(view, request, &(struct control_message){0});
}

void request_wake(const struct view *view)
{
	control_notify(view->client.socket_path, &(struct control_message){.code = CONTROL_WAKE});
}
