#include "libmds/rehearsal/reads.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "abi/object.h"
#include "libmds/rehearsal/mapping.h"
#include "libmds/rehearsal/trace.h"

#define ZEROS_SIZE 10240 /* one record of a tar */
#define AT_POSITION (-1)

static int open_in_mount(const struct file *file, int flags, int64_t depth)
{
	enum rehearsal_mode mode = mds_trace_mode;

	if (!file || mode == REHEARSAL_OFF)
		return REHEARSAL_CARRY_ON;
	if (mode == REHEARSAL_EMPTY || mode == REHEARSAL_ZEROS)
		return mds_file_blank(mode == REHEARSAL_ZEROS ? ZEROS_SIZE : 0, flags);
	if (file->size > CACHE_WHOLE_MAX)
		return mds_file_watch(file, flags);
	int substitute = mode == REHEARSAL_GUESS ? mds_file_substitute(file, flags) : -1;
	enum rehearsal_outcome outcome =
	    mds_trace_note(file, 0, file->size, depth, substitute < 0 ? ACCESS_MISS : ACCESS_GUESS, false);

	if (outcome != ACCESS_HIT)
		return outcome == ACCESS_MISS ? -EIO : substitute;
	KERNEL(close, substitute);
	mds_file_keep_as_substitute(file);
	return REHEARSAL_CARRY_ON;
}

int mds_rehearsal_open(const char *path, int flags)
{
	struct stat info;
	int result = REHEARSAL_CARRY_ON;
	int64_t depth = mds_trace_depth((uintptr_t)__builtin_frame_address(0));

	if (mds_trace_mode == REHEARSAL_OFF || flags & O_PATH || !mds_trace_lock())
		return result;
	if (stat(path, &info) == 0)
		result = open_in_mount(mds_file_new(path, &info), flags, depth);
	mds_trace_unlock();
	return result;
}

static long open_file(int folder, const char *path, int flags, int64_t depth)
{
	struct stat info;

	if (flags & O_PATH)
		return REHEARSAL_CARRY_ON;
	long status = KERNEL(newfstatat, folder, (long)path, (long)&info, 0);
	if (status < 0 && !(flags & O_CREAT))
		return status;
	if ((flags & O_ACCMODE) == O_WRONLY)
		return KERNEL(openat, AT_FDCWD, (long)"/dev/null", flags & (O_WRONLY | O_CLOEXEC));
	if (status < 0 || flags & (O_TRUNC | O_EXCL | O_APPEND) || (flags & O_TMPFILE) == O_TMPFILE)
		return mds_file_blank(0, flags);
	if (!mds_file_is_harmless(&info))
		return -EACCES;
	const struct file *file = mds_trace_mode == REHEARSAL_OFF ? NULL : mds_file_find(folder, path, &info);
	int result = open_in_mount(file, flags, depth);
	/* Many a library that only reads asks to write too. */
	return result == REHEARSAL_CARRY_ON
	           ? KERNEL(openat, folder, (long)path, flags & ~(O_ACCMODE | O_CREAT))
	           : result;
}

static long read_file(int fd, const struct iovec *parts, long count, long offset, int64_t depth)
{
	const struct file *file = mds_file_behind(fd);

	if (!file)
		return REHEARSAL_CARRY_ON;
	uint64_t start = (uint64_t)(offset == AT_POSITION ? KERNEL(lseek, fd, 0, SEEK_CUR) : offset);
	uint64_t length = 0, done = 0;
	for (long i = 0; i < count; i++)
		length += parts[i].iov_len;
	if (start >= file->size || !length)
		return 0;
	length = min_u64(length, file->size - start);
	if (mds_trace_note(file, start, length, depth, ACCESS_MISS, false) == ACCESS_MISS)
		return -EIO;
	for (long i = 0; i < count && done < length; i++) {
		ssize_t got = mds_file_read(file, parts[i].iov_base, parts[i].iov_len, start + done);

		if (got < 0)
			return got;
		done += (uint64_t)got;
	}
	if (offset == AT_POSITION)
		KERNEL(lseek, fd, (long)(start + done), SEEK_SET);
	return (long)done;
}

static long map_file(void *start, size_t length, int protection, int flags, int fd, long offset)
{
	const struct file *file = mds_file_behind(fd);

	if (file)
		return mds_mapping_watch(start, length, flags, file, (uint64_t)offset);
	/* The file may have been asked for with writing. */
	if (protection & PROT_WRITE && (KERNEL(fcntl, fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
		flags = (flags & ~MAP_TYPE) | MAP_PRIVATE | MAP_NORESERVE;
	return KERNEL(mmap, (long)start, (long)length, protection, flags, fd, offset);
}

long mds_reads_handle(const struct call *call)
{
	const long *a = call->arguments;
	void *const *p = call->pointers;
	int64_t depth = mds_trace_depth(call->stack);
	long offset = call->number == SYS_read || call->number == SYS_readv ? AT_POSITION : a[3];

	switch (call->number) {
#ifdef SYS_open
	case SYS_open:
		return open_file(AT_FDCWD, p[0], (int)a[1], depth);
#endif
	case SYS_openat:
		return open_file((int)a[0], p[1], (int)a[2], depth);
	case SYS_read:
	case SYS_pread64:
		return read_file((int)a[0], &(struct iovec){p[1], (size_t)a[2]}, 1, offset, depth);
	case SYS_readv:
	case SYS_preadv:
	case SYS_preadv2:
		return read_file((int)a[0], p[1], a[2], offset, depth);
	case SYS_mmap:
		return map_file(p[0], (size_t)a[1], (int)a[2], (int)a[3], (int)a[4], a[5]);
	case TRAP_FAULT:
		return mds_mapping_fill(p[0], p[1], depth) ? 0 : -EFAULT;
	case SYS_munmap:
		mds_mapping_forget(p[0], (size_t)a[1]);
	}
	return REHEARSAL_CARRY_ON;
}
