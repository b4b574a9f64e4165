/* Preloaded into a mount, this stands for a kernel that we have never seen. It refuses the proper reply to
 * every FUSE_READLINK, and its FUSE_STATFS has a number that means nothing yet. A FUSE_LOOKUP of "slow"
 * keeps its thread for a second, and each FUSE_INTERRUPT is logged. */
#include <errno.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define FUTURE_OPCODE 4000

static _Atomic uint64_t last_readlink;

ssize_t writev(int fd, const struct iovec *parts, int count)
{
	const struct fuse_out_header *reply = parts[0].iov_base;

	if (last_readlink && parts[0].iov_len == sizeof(*reply) && reply->unique == last_readlink &&
	    !reply->error) {
		errno = EINVAL;
		return -1;
	}
	return syscall(SYS_writev, fd, parts, count);
}

ssize_t read(int fd, void *data, size_t size)
{
	ssize_t length = syscall(SYS_read, fd, data, size);
	struct fuse_in_header *request = data;

	if (length < (ssize_t)sizeof(*request) || request->len != length)
		return length;
	if (request->opcode == FUSE_LOOKUP && strcmp((char *)(request + 1), "slow") == 0)
		sleep(1);
	if (request->opcode == FUSE_INTERRUPT)
		syscall(SYS_write, STDERR_FILENO, "interrupt\n", strlen("interrupt\n"));
	if (request->opcode == FUSE_READLINK)
		last_readlink = request->unique;
	if (request->opcode == FUSE_STATFS)
		request->opcode = FUTURE_OPCODE;
	return length;
}
