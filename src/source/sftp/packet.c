#include "source/sftp/packet.h"

#include <errno.h>
#include <string.h>

#define HAS_SIZE 0x1U
#define HAS_OWNER 0x2U
#define HAS_MODE 0x4U
#define HAS_TIMES 0x8U
#define HAS_EXTENSIONS 0x80000000U

#define MAX_HELLO (32 * KIB)
#define NEWEST_VERSION 6

static uint32_t take_u32(struct cursor *c)
{
	return (uint32_t)cursor_be(c, 4);
}

static struct cursor take_string(struct cursor *c)
{
	return cursor_slice(c, take_u32(c));
}

static bool string_is(struct cursor string, const char *text)
{
	return string.left == strlen(text) && memcmp(string.at, text, string.left) == 0;
}

static struct sftp_attributes take_attributes(struct cursor *c)
{
	uint32_t flags = take_u32(c);
	struct sftp_attributes found = {
	    .has_size = flags & HAS_SIZE, .has_mode = flags & HAS_MODE, .has_mtime = flags & HAS_TIMES};

	if (found.has_size)
		found.size = cursor_be(c, 8);
	if (flags & HAS_OWNER)
		cursor_bytes(c, 8);
	if (found.has_mode)
		found.mode = take_u32(c);
	if (found.has_mtime) {
		take_u32(c);
		found.mtime = take_u32(c);
	}
	for (uint32_t pairs = flags & HAS_EXTENSIONS ? take_u32(c) : 0; pairs && !c->failed; pairs--) {
		take_string(c);
		take_string(c);
	}
	if (found.size > INT64_MAX)
		cursor_fail(c);
	return found;
}

struct cursor sftp_take_name(struct cursor *names, struct sftp_attributes *attributes)
{
	struct cursor name = take_string(names);

	take_string(names); /* a line of ls -l */
	*attributes = take_attributes(names);
	if (name.left && memchr(name.at, '\0', name.left))
		cursor_fail(names);
	return name;
}

static void take_extensions(struct cursor *c, struct sftp_hello *hello)
{
	while (c->left) {
		struct cursor name = take_string(c);

		take_string(c);
		hello->has_limits |= string_is(name, "limits@openssh.com");
		hello->has_expand_path |= string_is(name, "expand-path@openssh.com");
	}
}

bool sftp_find_hello(const void *data, size_t size, size_t *used, struct sftp_hello *hello)
{
	for (struct cursor rest = cursor_make(data, size);; cursor_u8(&rest)) {
		struct cursor c = rest;
		uint32_t length = take_u32(&c);
		uint8_t type = cursor_u8(&c);

		*hello = (struct sftp_hello){.version = take_u32(&c)};
		*used = size - rest.left;
		if (c.failed)
			return false;
		if (type != SFTP_VERSION || length < 5 || length > MAX_HELLO || !hello->version ||
		    hello->version > NEWEST_VERSION)
			continue;
		struct cursor extensions = cursor_slice(&c, length - 5);

		if (c.failed)
			return false;
		take_extensions(&extensions, hello);
		*used = size - c.left;
		return true;
	}
}

static void take_body(struct cursor *c, struct sftp_reply *reply)
{
	switch (reply->type) {
	case SFTP_STATUS:
		reply->status = take_u32(c);
		reply->body = c->left ? take_string(c) : cursor_make(NULL, 0);
		break;
	case SFTP_HANDLE:
		reply->body = take_string(c);
		if (reply->body.left > SFTP_MAX_HANDLE)
			cursor_fail(c);
		break;
	case SFTP_NAME:
		reply->count = take_u32(c);
		reply->body = *c;
		break;
	case SFTP_ATTRS:
		reply->attributes = take_attributes(c);
		break;
	case SFTP_EXTENDED_REPLY:
		reply->body = *c;
		break;
	default:
		cursor_fail(c);
	}
}

int sftp_parse_reply(const void *data, size_t size, struct sftp_reply *reply)
{
	struct cursor c = cursor_make(data, size);
	uint32_t length = take_u32(&c);

	if (c.failed)
		return 0;
	if (length < 5 || length > SFTP_MAX_PACKET - 4)
		return -EPROTO;
	*reply = (struct sftp_reply){.type = cursor_u8(&c)};
	reply->id = take_u32(&c);
	if (reply->type == SFTP_DATA) {
		reply->count = take_u32(&c);
		if (c.failed)
			return 0;
		return length + 4 == (uint64_t)reply->count + SFTP_DATA_HEADER ? SFTP_DATA_HEADER : -EPROTO;
	}
	struct cursor body = cursor_slice(&c, length - 5);

	if (c.failed)
		return 0;
	take_body(&body, reply);
	return body.failed ? -EPROTO : (int)length + 4;
}

int sftp_reply_errno(const struct sftp_reply *reply)
{
	if (reply->type != SFTP_STATUS)
		return -EPROTO;
	switch (reply->status) {
	case SFTP_OK:
		return -EPROTO;
	case SFTP_EOF:
		return -ENODATA;
	case SFTP_NO_SUCH_FILE:
		return -ENOENT;
	case SFTP_PERMISSION_DENIED:
		return -EACCES;
	case SFTP_UNSUPPORTED:
		return -EOPNOTSUPP;
	default:
		return -EIO;
	}
}
