#include "source/sftp/session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "source/child.h"

/* What every server must accept, and what OpenSSH does. */
#define SAFE_READ_SIZE (32 * KIB)
#define MAX_READ_SIZE (255 * KIB)
#define MIN_READ_SIZE 512
#define REPLY_OVERHEAD 64
#define MAX_HANDLES 512
/* Below this, copying is cheaper than a receive of its own. */
#define DIRECT_RECEIVE (64 * KIB)
/* Room for ssh's whole window, so that it never has to hold data back and poll for us. */
#define SOCKET_BUFFER (2 * MIB)
#define MAX_NOISE MIB
#define MAX_COMPLAINTS (8 * KIB)
/* How long ssh has, once its stream has ended, to say why. */
#define LAST_WORDS (500 * MILLISECOND)

static void read_complaints(void *context, unsigned events UNUSED)
{
	struct session *s = context;
	char text[MAX_COMPLAINTS / 2];
	ssize_t got = recv(s->errors, text, sizeof(text), MSG_DONTWAIT);

	if (got > 0) {
		if (s->complaints.size > MAX_COMPLAINTS) {
			memmove(s->complaints.data, s->complaints.data + s->complaints.size - sizeof(text),
			        sizeof(text));
			buffer_cut(&s->complaints, sizeof(text));
		}
		buffer_add(&s->complaints, text, strnlen(text, got));
	} else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
		loop_watch_remove(s->errors_watch);
		s->errors_watch = NULL;
		if (s->state == SESSION_ENDING)
			loop_timer_start(s->loop, &s->farewell, 0);
	}
}

static int explain_ending(struct session *s)
{
	const char *host = s->ssh->address.destination;
	int status = ssh_explain(host, s->complaints.data, &s->why);

	if (s->was_ready)
		return error_set(&s->why, -ECONNRESET, "the connection to %s was closed", host);
	if (status == -ECONNABORTED && s->noise.size)
		return error_set(
		    &s->why, -EPROTO,
		    "%s printed \"%.*s\" and did not start SFTP; check the login scripts and the shell there",
		    host, (int)strcspn(s->noise.data, "\r\n"), s->noise.data);
	return status;
}

static void say_farewell(struct loop_timer *timer)
{
	struct session *s = container_of(timer, struct session, farewell);

	if (s->sending || s->receiving) {
		loop_timer_start(s->loop, timer, MILLISECOND);
		return;
	}
	s->events->ended(s, s->status ? s->status : explain_ending(s), s->why.text);
}

static void begin_ending(struct session *s)
{
	if (s->state == SESSION_ENDING)
		return;
	s->state = SESSION_ENDING;
	shutdown(s->stream, SHUT_RDWR);
	loop_timer_start(s->loop, &s->farewell,
	                 s->status || s->was_ready || !s->errors_watch ? 0 : LAST_WORDS);
}

void session_fail(struct session *s, int status, const char *why)
{
	if (s->state != SESSION_ENDING)
		s->status = error_set(&s->why, status, "%s", why);
	begin_ending(s);
}

void session_fail_on_nonsense(struct session *s, const char *what)
{
	struct error why;

	error_set(&why, -EPROTO, "%s does not speak SFTP properly: it sent %s", s->ssh->address.destination,
	          what);
	session_fail(s, -EPROTO, why.text);
}

static void question_answered(struct session *s)
{
	if (--s->questions > 0)
		return;
	s->state = SESSION_READY;
	s->was_ready = true;
	s->events->ready(s);
}

static void limits_answered(struct session *s, const struct sftp_call *call UNUSED,
                            const struct sftp_reply *reply)
{
	struct cursor c = reply->body;
	uint64_t packet = cursor_be(&c, 8), read = cursor_be(&c, 8);

	cursor_bytes(&c, 8); /* the longest write */
	uint64_t handles = cursor_be(&c, 8);

	if (reply->type == SFTP_EXTENDED_REPLY && !c.failed) {
		read = read ? read : SAFE_READ_SIZE;
		read = packet > REPLY_OVERHEAD ? min_u64(read, packet - REPLY_OVERHEAD) : read;
		s->read_size = clamp_u64(read, MIN_READ_SIZE, MAX_READ_SIZE);
		s->max_handles = handles ? min_u64(handles, MAX_HANDLES) : MAX_HANDLES;
	}
	question_answered(s);
}

static void root_answered(struct session *s, const struct sftp_call *call UNUSED,
                          const struct sftp_reply *reply)
{
	struct cursor names = reply->body;
	struct sftp_attributes ignored;
	struct cursor name = sftp_take_name(&names, &ignored);

	if (reply->type == SFTP_NAME && !names.failed) {
		free(s->root);
		s->root = mem_printf("%.*s", (int)name.left, name.at);
	}
	question_answered(s);
}

static void negotiate(struct session *s, const struct sftp_hello *hello)
{
	if (hello->version != 3) {
		session_fail_on_nonsense(s, "a version other than 3");
		return;
	}
	s->state = SESSION_NEGOTIATING;
	s->questions = 1;
	if (hello->has_limits) {
		s->questions++;
		session_call_extension(
		    s, "limits@openssh.com", NULL,
		    (struct sftp_call){.answered = limits_answered, .expected = SFTP_EXTENDED_REPLY});
	}
	if (hello->has_expand_path && s->root[0] == '~') {
		s->questions++;
		session_call_extension(s, "expand-path@openssh.com", s->root,
		                       (struct sftp_call){.answered = root_answered, .expected = SFTP_NAME});
	}
	session_flush(s);
	question_answered(s);
}

/* Each take_ function returns the bytes it used, and 0 if it needs more or the session has failed. */
static size_t take_hello(struct session *s, const char *data, size_t size)
{
	struct sftp_hello hello;
	size_t used;

	if (sftp_find_hello(data, size, &used, &hello)) {
		buffer_free(&s->noise);
		negotiate(s, &hello);
		return used;
	}
	if (!s->noise.size)
		buffer_add(&s->noise, data, min_u64(size, 100));
	s->noise_size += used;
	if (s->noise_size > MAX_NOISE)
		session_fail_on_nonsense(s, "endless text in place of its greeting");
	return used;
}

static void deliver(struct session *s, const struct sftp_reply *reply)
{
	struct sftp_call call = session_take_call(s, reply->id);
	uint64_t took = max_u64(s->heard_at - call.sent_at, 1);

	s->round_trip = s->round_trip ? min_u64(s->round_trip, took) : took;
	call.answered(s, &call, reply);
}

static char *contents_destination(struct session *s)
{
	return session_find_call(s, s->contents.id)->data + (s->contents.count - s->contents_missing);
}

static void count_contents(struct session *s, size_t size)
{
	s->contents_missing -= size;
	if (!s->contents_missing)
		deliver(s, &s->contents);
}

static size_t take_contents(struct session *s, const char *data, size_t size)
{
	size = min_u64(size, s->contents_missing);
	memcpy(contents_destination(s), data, size);
	count_contents(s, size);
	return size;
}

static size_t take_reply(struct session *s, const char *data, size_t size)
{
	struct sftp_reply reply;
	int used = sftp_parse_reply(data, size, &reply);
	const struct sftp_call *call = used > 0 ? session_find_call(s, reply.id) : NULL;

	if (used == 0)
		return 0;
	if (used < 0) {
		session_fail_on_nonsense(s, "a malformed packet");
	} else if (!call || call->sent_at > s->heard_at) {
		session_fail_on_nonsense(s, "a reply to nothing that was asked");
	} else if (reply.type != SFTP_STATUS && reply.type != call->expected) {
		session_fail_on_nonsense(s, "the wrong kind of reply");
	} else if (reply.type != SFTP_DATA) {
		deliver(s, &reply);
	} else if (reply.count == 0 || reply.count > call->length) {
		session_fail_on_nonsense(s, "data of the wrong length");
	} else {
		s->contents = reply;
		s->contents_missing = reply.count;
	}
	return used < 0 ? 0 : used;
}

static void take_incoming(struct session *s)
{
	size_t done = 0;

	for (size_t used = 1; used && done < s->incoming_size && s->state != SESSION_ENDING; done += used) {
		const char *data = s->incoming + done;
		size_t size = s->incoming_size - done;

		if (s->state == SESSION_CONNECTING)
			used = take_hello(s, data, size);
		else
			used = s->contents_missing ? take_contents(s, data, size) : take_reply(s, data, size);
	}
	s->incoming_size -= done;
	memmove(s->incoming, s->incoming + done, s->incoming_size);
}

static void received(struct loop_op *op, int result)
{
	struct session *s = container_of(op, struct session, receive);

	s->receiving = false;
	if (result <= 0 || s->state == SESSION_ENDING) {
		begin_ending(s);
		return;
	}
	s->heard_at = clock_now();
	if (s->receiving_direct) {
		count_contents(s, result);
	} else {
		s->incoming_size += result;
		take_incoming(s);
	}
	/* A direct receive stops at the end of its packet, so there may be more to be had at once. */
	size_t bytes = s->receiving_direct && !s->contents_missing ? SIZE_MAX : (size_t)result;

	if (s->state != SESSION_READY || !s->events->heard(s, bytes))
		session_listen(s);
}

void session_listen(struct session *s)
{
	if (s->receiving || s->state == SESSION_ENDING)
		return;
	s->receiving = true;
	s->receiving_direct = s->contents_missing >= DIRECT_RECEIVE;
	if (s->receiving_direct)
		loop_recv(s->loop, &s->receive, s->stream, contents_destination(s), s->contents_missing);
	else
		loop_recv(s->loop, &s->receive, s->stream, s->incoming + s->incoming_size,
		          SFTP_MAX_PACKET - s->incoming_size);
}

static void sent(struct loop_op *op, int result)
{
	struct session *s = container_of(op, struct session, send);

	s->sending = false;
	if (result <= 0) {
		/* What the other side said before it went is still to be received. */
		if (s->state != SESSION_CONNECTING)
			begin_ending(s);
		return;
	}
	s->sent += result;
	if (s->sent < s->outgoing.size || s->flush_wanted)
		session_flush(s);
}

void session_flush(struct session *s)
{
	s->flush_wanted = s->queued.size > 0;
	if (s->sending || s->state == SESSION_ENDING)
		return;
	if (s->sent == s->outgoing.size) {
		struct buffer spare = s->outgoing;

		if (!s->queued.size)
			return;
		s->outgoing = s->queued;
		s->queued = spare;
		buffer_cut(&s->queued, 0);
		s->sent = 0;
		s->flush_wanted = false;
	}
	s->sending = true;
	loop_send(s->loop, &s->send, s->stream, s->outgoing.data + s->sent, s->outgoing.size - s->sent);
}

static int start_ssh(struct session *s, struct error *error)
{
	int stream[2] = {-1, -1}, errors[2] = {-1, -1}, room = SOCKET_BUFFER;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, errors) < 0) {
		s->child = error_set(error, -errno, "cannot run ssh: %s", strerror(errno));
	} else {
		setsockopt(stream[1], SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
		s->child = ssh_start(s->ssh, stream[1], errors[1], error);
	}
	file_close_variable(&stream[1]);
	file_close_variable(&errors[1]);
	s->stream = stream[0];
	s->errors = errors[0];
	if (s->child > 0)
		return 0;
	file_close_variable(&s->stream);
	file_close_variable(&s->errors);
	return s->child;
}

int session_start(struct session *s, struct loop *loop, const struct ssh *ssh,
                  const struct session_events *events, struct error *error)
{
	*s = (struct session){
	    .read_size = SAFE_READ_SIZE,
	    .max_handles = MAX_HANDLES,
	    .started_at = clock_now(),
	    .loop = loop,
	    .ssh = ssh,
	    .events = events,
	    .send.done = sent,
	    .receive.done = received,
	    .farewell.fire = say_farewell,
	};
	int status = start_ssh(s, error);

	if (status < 0)
		return status;
	s->root = mem_string(ssh->address.path);
	s->incoming = mem_alloc(SFTP_MAX_PACKET);
	s->errors_watch = loop_watch_add(loop, s->errors, POLLIN, read_complaints, s);
	buffer_add_text(&s->complaints, "");
	buffer_add(&s->queued, SFTP_INIT_PACKET, sizeof(SFTP_INIT_PACKET) - 1);
	session_flush(s);
	session_listen(s);
	return 0;
}

void session_free(struct session *s)
{
	child_end(s->child);
	loop_watch_remove(s->errors_watch);
	close(s->errors);
	close(s->stream);
	buffer_free(&s->complaints);
	buffer_free(&s->noise);
	buffer_free(&s->queued);
	buffer_free(&s->outgoing);
	free(s->incoming);
	free(s->calls);
	free(s->root);
}
