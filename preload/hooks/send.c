/* Writing, sending and copying. The kernel can't fill a lazy mapping or read a stand-in, so bytes from those
 * go through a buffer. */
#include <sys/ioctl.h>
#include <sys/uio.h>

#include "preload/hooks/hooks.h"
#include "preload/region.h"
#include "preload/stream.h"
#include "preload/write/swap.h"

#define BOUNCE_SIZE MIB
/* Memory for one call, or MAP_FAILED with errno set. */
#define NEW_BOUNCE() kernel_map(NULL, BOUNCE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)

/* Where the bytes go. */
struct sink {
	int fd, flags;
	off_t offset;
	const struct msghdr *message; /* for a socket: the address and control data */
};

/* With no lazy mapping we leave the caller's pointers to the kernel, which answers a bad one with EFAULT. */
#define IS_LAZY(parts, count) (region_overlaps(NULL, SIZE_MAX) && has_lazy_part(parts, (size_t)(count)))

static bool has_lazy_part(const struct iovec *parts, size_t count)
{
	for (size_t i = 0; parts && count <= IOV_MAX && i < count; i++)
		if (region_overlaps(parts[i].iov_base, parts[i].iov_len))
			return true;
	return false;
}

static ssize_t emit(const struct sink *sink, struct iovec part, size_t sent)
{
	if (!sink->message)
		return pwritev2(sink->fd, &part, 1,
		                sink->offset == AT_POSITION ? sink->offset : sink->offset + (off_t)sent,
		                sink->flags);
	struct msghdr message = *sink->message;
	message.msg_iov = &part;
	message.msg_iovlen = 1;
	if (sent)
		message.msg_controllen = 0;
	return sendmsg(sink->fd, &message, sink->flags);
}

/* Copies from the parts, after their first `skip` bytes, and returns how many it took. */
static size_t gather(char *bounce, const struct iovec *parts, size_t count, size_t skip)
{
	size_t used = 0;

	for (size_t i = 0; i < count; i++) {
		size_t skipped = min_u64(skip, parts[i].iov_len);
		size_t length = min_u64(parts[i].iov_len - skipped, BOUNCE_SIZE - used);

		if (length)
			memcpy(bounce + used, (const char *)parts[i].iov_base + skipped, length);
		skip -= skipped;
		used += length;
	}
	return used;
}

static ssize_t relay(struct sink sink, const struct iovec *parts, size_t count)
{
	const int errno_before = errno;
	char *bounce = NEW_BOUNCE();
	size_t sent = 0, size;

	if (bounce == MAP_FAILED)
		return -1;
	while ((size = gather(bounce, parts, count, sent))) {
		ssize_t length = emit(&sink, (struct iovec){bounce, size}, sent);

		sent += length < 0 ? 0 : (size_t)length;
		if (length != (ssize_t)size)
			break;
	}
	kernel_unmap(bounce, BOUNCE_SIZE);
	if (sent)
		errno = errno_before;
	return sent ? (ssize_t)sent : -1;
}

/* `call` is libc's. */
#define WRITE(parts, count, offset, flags, call)                                                             \
	(IS_LAZY(parts, count) ? relay((struct sink){fd, flags, offset, NULL}, parts, (size_t)(count))       \
	                       : SWAP_RETRY(fd, UINT64_MAX, call))

FORWARD(ssize_t, write, (int fd, const void *data, size_t size),
        WRITE(ONE_PART(data, size), 1, AT_POSITION, 0, NEXT_OR_KERNEL(ssize_t, write, fd, data, size)));
FORWARD64(ssize_t, pwrite, (int fd, const void *data, size_t size, off_t offset),
          WRITE(ONE_PART(data, size), 1, offset, 0, NEXT(pwrite)(fd, data, size, offset)));
FORWARD(ssize_t, writev, (int fd, const struct iovec *parts, int count),
        WRITE(parts, count, AT_POSITION, 0, NEXT(writev)(fd, parts, count)));
FORWARD64(ssize_t, pwritev, (int fd, const struct iovec *parts, int count, off_t offset),
          WRITE(parts, count, offset, 0, NEXT(pwritev)(fd, parts, count, offset)));
FORWARD(ssize_t, pwritev2, (int fd, const struct iovec *parts, int count, off_t offset, int flags),
        WRITE(parts, count, offset, flags, NEXT(pwritev2)(fd, parts, count, offset, flags)));
EXPORT_AS(pwritev64v2, pwritev2);

FORWARD(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags),
        sample_before_sending(message) && IS_LAZY(message->msg_iov, message->msg_iovlen)
            ? relay((struct sink){fd, flags, 0, message}, message->msg_iov, message->msg_iovlen)
            : NEXT(sendmsg)(fd, message, flags));

HOOK(ssize_t, sendto, int fd, const void *data, size_t size, int flags, struct sockaddr *to,
     socklen_t to_size)
{
	struct msghdr message = {.msg_name = to, .msg_namelen = to_size};

	return region_overlaps(data, size)
	           ? relay((struct sink){fd, flags, 0, &message}, ONE_PART(data, size), 1)
	           : NEXT(sendto)(fd, data, size, flags, to, to_size);
}

FORWARD(ssize_t, send, (int fd, const void *data, size_t size, int flags),
        hook_sendto(fd, data, size, flags, NULL, 0));

/* Copies a start of what was asked for, as all of these calls may. NULL offsets are the descriptors' own. */
static ssize_t copy_stand_in(int in, off_t *in_offset, int out, off_t *out_offset, size_t size,
                             int errno_before)
{
	uint32_t node;
	const struct view *view = descriptor_find_stand_in(in, &node);
	if (view && descriptor_is_write_only(in))
		return hook_fail(EBADF);
	char *bounce = !view || (in_offset && *in_offset < 0) ? MAP_FAILED : NEW_BOUNCE();

	if (bounce == MAP_FAILED)
		return -1;
	errno = errno_before;
	off_t offset = in_offset ? *in_offset : kernel_seek(in, 0, SEEK_CUR);
	ssize_t length = hook_result((int)stream_read(
	    view, (struct extent){node, (uint64_t)offset, min_u64(size, BOUNCE_SIZE)}, bounce));
	if (length > 0)
		length = out_offset ? hook_pwrite(out, bounce, (size_t)length, *out_offset)
		                    : hook_write(out, bounce, (size_t)length);
	kernel_unmap(bounce, BOUNCE_SIZE);
	if (length > 0 && out_offset)
		*out_offset += length;
	if (length > 0 && in_offset)
		*in_offset += length;
	else if (length > 0)
		kernel_seek(in, length, SEEK_CUR);
	return length;
}

/* The caller may be the pipe's reader too, so no more goes in than surely fits. */
static size_t pipe_space(int pipe)
{
	KEEP_ERRNO;
	int capacity = fcntl(pipe, F_GETPIPE_SZ), unread = 0;

	return capacity > 0 && syscall(SYS_ioctl, pipe, FIONREAD, &unread) == 0 && !unread ? (size_t)capacity
	                                                                                   : PIPE_BUF;
}

#define COPY(in_offset, out_offset, size, call)                                                              \
	({                                                                                                   \
		const int errno_before = errno;                                                              \
		swap_before_use(sample_make_real(in));                                                       \
		ssize_t length = SWAP_RETRY(out, UINT64_MAX, call);                                          \
		length >= 0 || (errno != EISDIR && errno != EINVAL)                                          \
		    ? length                                                                                 \
		    : copy_stand_in(in, in_offset, out, out_offset, size, errno_before);                     \
	})

FORWARD64(ssize_t, sendfile, (int out, int in, off_t *offset, size_t size),
          COPY(offset, NULL, size, NEXT(sendfile)(out, in, offset, size)));
FORWARD(ssize_t, copy_file_range, (int in, off_t *from, int out, off_t *to, size_t size, unsigned flags),
        COPY(from, to, size, NEXT(copy_file_range)(in, from, out, to, size, flags)));
FORWARD(ssize_t, splice, (int in, off_t *from, int out, off_t *to, size_t size, unsigned flags),
        COPY(from, to, min_u64(size, pipe_space(out)), NEXT(splice)(in, from, out, to, size, flags)));
