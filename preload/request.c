#include "preload/request.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "preload/connection.h"
#include "preload/hook.h"
#include "preload/kernel.h"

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
	uint64_t kept = connection_take(view);
	int socket = kept ? connection_socket(kept) : control_connect(view->client.socket_path);

	if (socket < 0)
		return socket == -ENOENT || socket == -ECONNREFUSED ? -ENOTCONN : socket;
	int status = !kept && view_was_replaced(view) ? -ENOTCONN : control_send(socket, message, 0);
	if (status == 0)
		status = kept && is_left_unread(socket) ? -ECONNRESET : await_reply(socket);
	if (status == 0)
		status = control_receive(socket, message, 0);
	if (status == 0 && message->values[0] == CONTROL_STAY)
		connection_keep(view, socket, kept);
	else
		kernel_close(socket);
	return status;
}

int request_descriptor(const struct view *view, enum control_op op, struct extent range)
{
	struct control_message message;
	int status = -ECONNRESET;

	for (int attempt = 0; status == -ECONNRESET && attempt < CONTROL_RESTARTS_TO_OUTLAST; attempt++) {
		message = (struct control_message){
		    .code = (int32_t)op,
		    .values = {range.node, (uint64_t)hook_process, range.offset, range.length}};
		status = exchange(view, &message);
	}
	if (status < 0)
		return status == -ECONNRESET ? -EIO : status;
	if (message.code == 0 && message.fd_count == 1)
		return message.fds[0];
	control_close_fds(&message);
	return message.code < 0 ? message.code : -ENODATA;
}

int request_change(const struct view *view, const struct control_message *request)
{
	struct control_message reply;
	int status =
	    view_was_replaced(view) ? -ENOTCONN : control_call(view->client.socket_path, request, &reply);

	return status == -ECONNREFUSED ? -ENOTCONN : status == -ECONNRESET ? -EIO : status;
}

void request_wake(const struct view *view)
{
	control_notify(view->client.socket_path, &(struct control_message){.code = CONTROL_WAKE});
}
