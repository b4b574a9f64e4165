/* Staying within a server's handles. One that runs out says only "failure", as it does for a broken disk; so
 * a task that fails in a crowd tries again in one half the size, and only a failure that happens alone is
 * believed. */
#include <errno.h>
#include <string.h>

#include "source/sftp/sftp.h"

/* After this many opens for each handle allowed, one more is tried. */
#define OPENS_PER_RAISE 4

unsigned handle_claim(struct connection *c, const struct task *task)
{
	unsigned limit = task->max_crowd ? min_u64(task->max_crowd, c->handle_limit) : c->handle_limit;

	if (c->handles < limit)
		return ++c->handles;
	files_close_one(c);
	return 0;
}

int handle_opened(struct connection *c, struct task *task, unsigned crowd, const struct sftp_reply *reply,
                  struct sftp_handle *handle)
{
	if (reply->type == SFTP_HANDLE) {
		handle->size = reply->body.left;
		memcpy(handle->bytes, reply->body.at, handle->size);
		if (c->handle_limit < c->session.max_handles &&
		    ++c->opens_since_limit > OPENS_PER_RAISE * c->handle_limit) {
			c->handle_limit++;
			c->opens_since_limit = 0;
		}
		return 0;
	}
	int status = sftp_reply_errno(reply);

	c->handles--;
	if (status != -EIO)
		return status;
	if (crowd == 1) {
		c->handle_limit = c->session.max_handles;
		return status;
	}
	task->max_crowd = crowd / 2;
	c->handle_limit = min_u64(c->handle_limit, crowd - 1);
	c->opens_since_limit = 0;
	return -EAGAIN;
}

static void closed(struct session *session, const struct sftp_call *call UNUSED,
                   const struct sftp_reply *reply UNUSED)
{
	connection_of(session)->handles--;
}

void handle_close(struct connection *c, const struct sftp_handle *handle)
{
	session_call_on_handle(&c->session, SFTP_CLOSE, handle, (struct sftp_call){.answered = closed});
}
