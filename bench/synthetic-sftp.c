/* An SFTP server on stdin and stdout whose tree is made up, for listing more files than a disk here holds.
 * Give it as --ssh-command. The path /FOLDERSxFILES has that many folders, with that many files in each,
 * named as ImageNet's are and listed in no order. The files can't be opened. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cursor.h"
#include "base/file.h"

enum {
	INIT = 1,
	INIT_REPLY,
	CLOSE = 4,
	LSTAT = 7,
	OPENDIR = 11,
	READDIR,
	REALPATH = 16,
	STAT
};
enum {
	STATUS = 101,
	HANDLE,
	NAME = 104,
	ATTRS
};
enum {
	OK,
	END,
	NO_SUCH_FILE,
	UNSUPPORTED = 8
};
enum {
	HAS_SIZE = 1,
	HAS_MODE = 4,
	HAS_TIMES = 8
};

#define NAMES_AT_ONCE 100             /* as OpenSSH sends */
#define SCRAMBLE UINT64_C(2654435761) /* a prime above any count, so multiplying by it permutes */

struct folder {
	bool is_root;
	unsigned number;
	uint64_t count, sent;
};

static struct buffer out, handles;

static void add_string(const char *text)
{
	buffer_add_be(&out, strlen(text), 4);
	buffer_add_text(&out, text);
}

static void add_attributes(bool is_folder, uint64_t size)
{
	buffer_add_be(&out, HAS_SIZE | HAS_MODE | HAS_TIMES, 4);
	buffer_add_be(&out, size, 8);
	buffer_add_be(&out, is_folder ? S_IFDIR | 0755 : S_IFREG | 0644, 4);
	buffer_add_be(&out, 1500000000, 4);
	buffer_add_be(&out, 1500000000, 4);
}

static void add_name(const char *name, bool is_folder, uint64_t size)
{
	add_string(name);
	add_string("");
	add_attributes(is_folder, size);
}

/* Each of these adds a reply's body, and returns its type. */

static int status(unsigned code)
{
	buffer_add_be(&out, code, 4);
	add_string("");
	add_string("");
	return STATUS;
}

static int open_folder(const char *path)
{
	char *rest;
	uint64_t folders = strtoull(path + (path[0] == '/'), &rest, 10);
	uint64_t files = *rest == 'x' ? strtoull(rest + 1, &rest, 10) : 0;
	struct folder folder = {.is_root = strncmp(rest, "/n", 2) != 0};
	char handle[32];

	if (folders == 0)
		return status(NO_SUCH_FILE);
	folder.number = folder.is_root ? 0 : (unsigned)strtoul(rest + 2, NULL, 10);
	folder.count = folder.is_root ? folders : files;
	snprintf(handle, sizeof(handle), "%zu", handles.size / sizeof(folder));
	buffer_add(&handles, &folder, sizeof(folder));
	add_string(handle);
	return HANDLE;
}

static int read_folder(size_t handle)
{
	if (handle >= handles.size / sizeof(struct folder))
		return status(NO_SUCH_FILE);
	struct folder *folder = (struct folder *)handles.data + handle;
	uint64_t batch = min_u64(folder->count - folder->sent, NAMES_AT_ONCE);
	char name[64];

	if (batch == 0)
		return status(END);
	buffer_add_be(&out, batch, 4);
	for (; batch > 0; batch--) {
		uint64_t number = folder->sent++ * SCRAMBLE % folder->count;

		if (folder->is_root)
			snprintf(name, sizeof(name), "n%08" PRIu64, number);
		else
			snprintf(name, sizeof(name), "n%08u_%" PRIu64 ".JPEG", folder->number, number);
		add_name(name, folder->is_root, 100000 + number % 20000);
	}
	return NAME;
}

static int answer(int type, const char *argument)
{
	switch (type) {
	case INIT:
		return INIT_REPLY;
	case REALPATH:
		buffer_add_be(&out, 1, 4);
		add_name(argument, true, 0);
		return NAME;
	case STAT:
	case LSTAT:
		add_attributes(true, 0);
		return ATTRS;
	case OPENDIR:
		return open_folder(argument);
	case READDIR:
		return read_folder(strtoul(argument, NULL, 10));
	default:
		return status(type == CLOSE ? OK : UNSUPPORTED);
	}
}

static void serve(struct cursor packet, struct buffer *replies)
{
	int type = cursor_u8(&packet);
	uint64_t id = cursor_be(&packet, 4); /* of INIT, the version, which is echoed just the same */
	struct cursor text = cursor_slice(&packet, cursor_be(&packet, 4));
	char argument[256];

	snprintf(argument, sizeof(argument), "%.*s", (int)text.left, text.left ? (const char *)text.at : "");
	buffer_cut(&out, 0);
	int reply = answer(type, argument);
	buffer_add_be(replies, out.size + 5, 4);
	buffer_add_be(replies, (uint64_t)reply, 1);
	buffer_add_be(replies, id, 4);
	buffer_add(replies, out.data, out.size);
}

int main(void)
{
	AUTO_BUFFER struct buffer replies = {0};
	static uint8_t in[65536];
	size_t held = 0;
	ssize_t got;

	while ((got = read(STDIN_FILENO, in + held, sizeof(in) - held)) > 0) {
		struct cursor rest = cursor_make(in, held + (size_t)got);

		for (struct cursor next = rest;; rest = next) {
			struct cursor packet = cursor_slice(&next, cursor_be(&next, 4));

			if (next.failed)
				break;
			serve(packet, &replies);
		}
		held = rest.left;
		memmove(in, rest.at, held);
		if (file_write(STDOUT_FILENO, replies.data, replies.size) < 0)
			return 1;
		buffer_cut(&replies, 0);
	}
	return 0;
}
