/* Everything that an SFTP server sends: noise, the hello, and replies of every kind. */
#include <stdlib.h>
#include <string.h>

#include "source/sftp/packet.h"

static void walk_names(struct sftp_reply *reply)
{
	for (uint32_t i = 0; i < reply->count && !reply->body.failed; i++) {
		struct sftp_attributes attributes;
		struct cursor name = sftp_take_name(&reply->body, &attributes);

		if (!reply->body.failed && (memchr(name.at, '\0', name.left) || attributes.size > INT64_MAX))
			abort();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor stream = cursor_make(data, size);
	struct sftp_hello hello;
	struct sftp_reply reply;
	size_t greeting;

	if (sftp_find_hello(data, size, &greeting, &hello) && !cursor_bytes(&stream, greeting))
		abort();
	for (int used; (used = sftp_parse_reply(stream.at, stream.left, &reply)) > 0;) {
		if (!cursor_bytes(&stream, used) ||
		    (reply.type == SFTP_HANDLE && reply.body.left > SFTP_MAX_HANDLE))
			abort();
		if (reply.type == SFTP_DATA)
			cursor_bytes(&stream, reply.count);
		else if (reply.type == SFTP_NAME)
			walk_names(&reply);
		else if (sftp_reply_errno(&reply) >= 0)
			abort();
	}
	return 0;
}
