/* Reading and seeking. libc goes first, so that only a stand-in, which the kernel refuses, costs anything. */
#include <sys/uio.h>

#include "preload/hooks/hooks.h"
#include "preload/rehearsal.h"
#include "preload/stream.h"
#include "preload/write/swap.h"

#define LARGE_READ (256 * KIB)
#define MAX_ASKED (64 * MIB)

static ssize_t read_at(const struct view *view, uint32_t node, const struct iovec *parts, int count,
                       uint64_t offset)
{
	uint64_t done = 0;

	for (int i = 0; i < count; i++) {
		struct extent range = {node, offset + done, parts[i].iov_len};
		ssize_t length = stream_read(view, range, parts[i].iov_base);

		if (length < 0)
			return length;
		done += (uint64_t)length;
	}
	return (ssize_t)done;
}

/* Moves the position first, in one step, so that threads and processes that share it never get the same
 * bytes. */
static ssize_t read_at_position(int fd, const struct view *view, uint32_t node, const struct iovec *parts,
                                int count)
{
	uint64_t size = view_node(view, node)->size, wanted = 0;
	off_t position = kernel_seek(fd, 0, SEEK_CUR);

	for (int i = 0; i < count; i++)
		wanted += min_u64(parts[i].iov_len, size);
	wanted = min_u64(wanted, minus_u64(size, (uint64_t)position));
	off_t end = position < 0 || !wanted ? position : kernel_seek(fd, wanted, SEEK_CUR);
	if (end < 0 || !wanted)
		return end < 0 ? -errno : 0;
	ssize_t length = read_at(view, node, parts, count, (uint64_t)end - wanted);
	if (length < (ssize_t)wanted)
		kernel_seek(fd, (length < 0 ? 0 : length) - (off_t)wanted, SEEK_CUR);
	return length;
}

/* After the kernel has refused. */
static ssize_t read_refused(int fd, const struct iovec *parts, int count, off_t offset, int errno_before)
{
	uint32_t node;
	ssize_t length;

	if (errno != EISDIR) {
		int fresh = offset < 0 ? -1 : swap_reopen_unplaced(fd, false);

		if (fresh < 0)
			return -1;
		length = syscall(SYS_preadv, fresh, parts, count, offset, 0L);
		kernel_close(fresh);
		return length;
	}
	errno = errno_before;
	if (sample_read(fd, parts, count, offset, &length))
		return length;
	const struct view *view = descriptor_find_stand_in(fd, &node);

	/* The file may have been copied: by another process, or by another thread since the call. */
	if (!view || (swap_before_use(fd) && !descriptor_peek(fd, &node)))
		return syscall(SYS_preadv2, fd, parts, count, offset, 0L, 0);
	if (descriptor_is_write_only(fd))
		return hook_fail(EBADF);
	length = offset == AT_POSITION ? read_at_position(fd, view, node, parts, count)
	                               : read_at(view, node, parts, count, (uint64_t)offset);
	errno = length < 0 ? (int)-length : errno_before;
	return length < 0 ? -1 : length;
}

/* The kernel takes one large read for the start of a stream, and asks FUSE for twice as much again. Pages
 * that it was told to get start no read-ahead, which leaves that to the server. A real stream needs both. */
static void ask_for_no_more(int fd, off_t offset, uint64_t size)
{
	static THREAD_LOCAL uint64_t last_end;
	KEEP_ERRNO;
	struct stat info;

	if (!mounts.count || rehearsal_is_on() || kernel_fstat(fd, &info) < 0 ||
	    (uint64_t)info.st_size <= CACHE_WHOLE_MAX)
		return;
	mount_for_each (mount) {
		const struct view *view = mount_has_fuse(mount) && mount->view ? mount_view(mount) : NULL;

		if (!view || info.st_dev != view->device)
			continue;
		offset = offset == AT_POSITION ? kernel_seek(fd, 0, SEEK_CUR) : offset;
		bool is_stream = offset && (uint64_t)offset == last_end;
		last_end = (uint64_t)offset + size;
		for (uint64_t at = 0; !is_stream && offset >= 0 && at < min_u64(size, MAX_ASKED); at += MIB)
			posix_fadvise(fd, offset + (off_t)at, (off_t)min_u64(MIB, size - at),
			              POSIX_FADV_WILLNEED);
	}
}

/* `call` is libc's. */
#define READ(parts, count, offset, call)                                                                     \
	({                                                                                                   \
		const int errno_before = errno;                                                              \
		swap_before_use(fd);                                                                         \
		ssize_t length = sample_note_read(fd, call);                                                 \
		length >= 0 ? length : read_refused(fd, parts, count, offset, errno_before);                 \
	})
/* Only here is the size known beforehand: a vector's address may be bad, which is for the kernel to say. */
#define READ_ONE(offset, call)                                                                               \
	(size >= LARGE_READ ? ask_for_no_more(fd, offset, size) : (void)0,                                   \
	 READ(ONE_PART(out, size), 1, offset, call))

FORWARD(ssize_t, read, (int fd, void *out, size_t size),
        READ_ONE(AT_POSITION, NEXT_OR_KERNEL(ssize_t, read, fd, out, size)));
FORWARD64(ssize_t, pread, (int fd, void *out, size_t size, off_t offset),
          READ_ONE(offset, NEXT(pread)(fd, out, size, offset)));
FORWARD(ssize_t, readv, (int fd, const struct iovec *parts, int count),
        READ(parts, count, AT_POSITION, NEXT(readv)(fd, parts, count)));
FORWARD64(ssize_t, preadv, (int fd, const struct iovec *parts, int count, off_t offset),
          READ(parts, count, offset, NEXT(preadv)(fd, parts, count, offset)));
FORWARD(ssize_t, preadv2, (int fd, const struct iovec *parts, int count, off_t offset, int flags),
        READ(parts, count, offset, NEXT(preadv2)(fd, parts, count, offset, flags)));
EXPORT_AS(preadv64v2, preadv2);
FORWARD(ssize_t, __read_chk, (int fd, void *out, size_t size, size_t room),
        hook_read(fd, out, WITHIN(room, size)));
FORWARD(ssize_t, __pread_chk, (int fd, void *out, size_t size, off_t offset, size_t room),
        hook_pread(fd, out, WITHIN(room, size), offset));
EXPORT_AS(__pread64_chk, __pread_chk);

/* A stand-in keeps the position, but doesn't know where the file ends. */
HOOK64(off_t, lseek, int fd, off_t offset, int whence)
{
	bool needs_size = whence == SEEK_END || whence == SEEK_DATA || whence == SEEK_HOLE;
	uint32_t node;

	swap_before_use(fd);
	if (sample_seek(fd, offset, whence, &offset))
		return offset;
	const struct view *view =
	    needs_size && mounts.any_without_fuse ? descriptor_find(fd, NULL, &node) : NULL;

	if (!view || view_is_folder(view, node)) {
		off_t position = NEXT_OR_KERNEL(off_t, lseek, fd, offset, whence);

		return position < 0 && whence != SEEK_CUR && swap_reopen_unplaced(fd, true) >= 0
		           ? kernel_seek(fd, offset, whence)
		           : position;
	}
	off_t size = (off_t)view_node(view, node)->size;
	if (whence != SEEK_END)
		return offset < 0 || offset >= size
		           ? hook_fail(ENXIO)
		           : kernel_seek(fd, whence == SEEK_DATA ? offset : size, SEEK_SET);
	return __builtin_add_overflow(offset, size, &offset) ? hook_fail(EINVAL)
	                                                     : kernel_seek(fd, offset, SEEK_SET);
}
