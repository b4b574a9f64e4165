#include "abi/control.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define FIXED_SIZE offsetof(struct control_message, text)

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(CONTROL_MAX_FDS * sizeof(int))];
};

static int connect_with(const char *socket_path, int flags)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	size_t length = strlen(socket_path);

	if (length >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, socket_path, length);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);
	if (fd < 0)
		return -errno;
	if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) == 0)
		return fd;
	int status = -errno;
	close(fd);
	return status;
}

int control_connect(const char *socket_path)
{
	return connect_with(socket_path, 0);
}

int control_send(int socket, const struct control_message *message, int flags)
{
	uint32_t version = CONTROL_VERSION;
	size_t size = FIXED_SIZE + strnlen(message->text, sizeof(message->text) - 1);
	struct iovec parts[] = {{&version, sizeof(version)},
	                        {(void *)&message->code, size - sizeof(version)}};
	struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};
	union rights rights = {.space = {0}};

	if (message->fd_count > CONTROL_MAX_FDS)
		return -EINVAL;
	if (message->fd_count) {
		size_t bytes = message->fd_count * sizeof(int);

		rights.header.cmsg_len = CMSG_LEN(bytes);
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&rights.header), message->fds, bytes);
		packet.msg_control = &rights;
		packet.msg_controllen = CMSG_SPACE(bytes);
	}
	if (TEMP_FAILURE_RETRY(sendmsg(socket, &packet, flags | MSG_NOSIGNAL)) < 0)
		return errno == EPIPE ? -ECONNRESET : -errno;
	return 0;
}

int control_receive(int socket, struct control_message *message, int flags)
{
	union rights rights;
	struct iovec part = {message, sizeof(*message) - 1};
	struct msghdr packet = {
	    .msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof(rights)};
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, flags | MSG_CMSG_CLOEXEC));
	int status = size < 0 ? -errno : size == 0 ? -ECONNRESET : 0;
	struct cmsghdr *header = size >= 0 ? CMSG_FIRSTHDR(&packet) : NULL;

	message->fd_count = 0;
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
		message->fd_count = (uint32_t)((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
		memcpy(message->fds, CMSG_DATA(header), message->fd_count * sizeof(int));
	}
	if (status == 0 && ((size_t)size < FIXED_SIZE || message->version != CONTROL_VERSION))
		status = -EPROTO;
	if (status == 0 && packet.msg_flags & MSG_CTRUNC)
		status = -EMFILE;
	if (status < 0)
		control_close_fds(message);
	message->text[status < 0 ? 0 : (size_t)size - FIXED_SIZE] = '\0';
	return status;
}

void control_close_fds(struct control_message *message)
{
	while (message->fd_count)
		close(message->fds[--message->fd_count]);
}

int control_call(const char *socket_path, const struct control_message *request,
                 struct control_message *reply)
{
	int status = -ECONNRESET;

	reply->fd_count = 0;
	reply->text[0] = '\0';
	for (int attempt = 0; status == -ECONNRESET && attempt < CONTROL_RESTARTS_TO_OUTLAST; attempt++) {
		int socket = control_connect(socket_path);

		if (socket < 0)
			return socket;
		status = control_send(socket, request, 0);
		if (status == 0)
			status = control_receive(socket, reply, 0);
		close(socket);
	}
	return status < 0 ? status : reply->code;
}

void control_notify(const char *socket_path, const struct control_message *request)
{
	int socket = connect_with(socket_path, SOCK_NONBLOCK);

	if (socket < 0)
		return;
	control_send(socket, request, 0);
	close(socket);
}
