#include "libmds/rehearsal/calls.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "abi/object.h"
#include "abi/rehearsal.h"
#include "libmds/rehearsal/mapping.h"
#include "libmds/rehearsal/take.h"
#include "libmds/rehearsal/trap.h"

#define ZEROS_SIZE 10240 /* one record of a tar */
#define AT_POSITION (-1)

static void *pointer(long argument)
{
	return (void *)argument; /* NOLINT(performance-no-int-to-ptr): a register held it */
}

static int open_in_mount(int folder, const char *path, int flags, uintptr_t stack)
{
	enum rehearsal_mode mode = mds_take_mode();
	const struct file *file =
	    mode == REHEARSAL_OFF || flags & O_PATH ? NULL : mds_file_find(folder, path);

	if (!file)
		return REHEARSAL_CARRY_ON;
	if (mode == REHEARSAL_EMPTY || mode == REHEARSAL_ZEROS)
		return mds_file_blank(mode == REHEARSAL_ZEROS ? ZEROS_SIZE : 0, flags);
	bool is_small = file->size <= CACHE_WHOLE_MAX;
	if (mode == REHEARSAL_RANGES && !is_small)
		return mds_file_stand_in(file, flags);
	bool missed = !mds_take_is_allowed(file, mode == REHEARSAL_RANGES ? 0 : REHEARSAL_IGNORED, 1);
	if (mode == REHEARSAL_RANGES ? !file->size : !missed)
		return REHEARSAL_CARRY_ON;
	missed &= mode != REHEARSAL_ALL_OPENS || !is_small;
	mds_take_note_call(file, 0, file->size, stack, missed);
	return missed ? -EIO : REHEARSAL_CARRY_ON;
}

static int open_file(int folder, const char *path, int flags, uintptr_t stack)
{
	int result = open_in_mount(folder, path, flags, stack);

	return result == REHEARSAL_CARRY_ON && flags & (O_ACCMODE | O_CREAT | O_TRUNC) ? -EACCES : result;
}

int mds_rehearsal_open(const char *path, int flags)
{
	if (!mds_take_lock())
		return REHEARSAL_CARRY_ON;
	int result = open_file(AT_FDCWD, path, flags, (uintptr_t)__builtin_frame_address(0));
	mds_take_unlock();
	return result;
}

static long read_file(const struct call *call, const struct iovec *parts, long count, long offset)
{
	int fd = (int)call->arguments[0];
	const struct file *file = mds_file_behind(fd);

	if (!file)
		return REHEARSAL_CARRY_ON;
	uint64_t start = (uint64_t)(offset == AT_POSITION ? syscall(SYS_lseek, fd, 0L, SEEK_CUR) : offset);
	uint64_t length = 0, done = 0;
	for (long i = 0; i < count; i++)
		length += parts[i].iov_len;
	if (start >= file->size || !length)
		return 0;
	length = min_u64(length, file->size - start);
	bool missed = !mds_take_is_allowed(file, start, length);
	mds_take_note_call(file, start, length, call->stack, missed);
	if (missed)
		return -EIO;
	for (long i = 0; i < count && done < length; i++) {
		ssize_t got = mds_file_read(file, parts[i].iov_base, parts[i].iov_len, start + done);

		if (got < 0)
			return got;
		done += (uint64_t)got;
	}
	if (offset == AT_POSITION)
		syscall(SYS_lseek, fd, start + done, SEEK_SET);
	return (long)done;
}

static long map_file(const long *arguments)
{
	const struct file *file = mds_file_behind((int)arguments[4]);

	return file ? mds_mapping_add(pointer(arguments[0]), (size_t)arguments[1], (int)arguments[3], file,
	                              (uint64_t)arguments[5])
	            : REHEARSAL_CARRY_ON;
}

static long answer(const struct call *call)
{
	const long *a = call->arguments;
	struct iovec buffer = {pointer(a[1]), (size_t)a[2]};

	switch (call->number) {
#ifdef SYS_open
	case SYS_open:
		return open_file(AT_FDCWD, pointer(a[0]), (int)a[1], call->stack);
#endif
	case SYS_openat:
		return open_file((int)a[0], pointer(a[1]), (int)a[2], call->stack);
	case SYS_read:
		return read_file(call, &buffer, 1, AT_POSITION);
	case SYS_pread64:
		return read_file(call, &buffer, 1, a[3]);
	case SYS_readv:
		return read_file(call, pointer(a[1]), a[2], AT_POSITION);
	case SYS_preadv:
	case SYS_preadv2:
		return read_file(call, pointer(a[1]), a[2], a[3]);
	case SYS_mmap:
		return map_file(a);
	case SYS_munmap:
		mds_mapping_forget(pointer(a[0]), (size_t)a[1]);
		return REHEARSAL_CARRY_ON;
	default:
		return REHEARSAL_CARRY_ON;
	}
}

static long on_call(const struct call *call)
{
	long result = REHEARSAL_CARRY_ON;

	if (mds_take_lock()) {
		result = answer(call);
		mds_take_unlock();
	}
	return result == REHEARSAL_CARRY_ON ? mds_trap_pass(call) : result;
}

int mds_calls_catch_opens(void)
{
	static const long numbers[] = {
#ifdef SYS_open
	    SYS_open,
#endif
	    SYS_openat};
	static const long changes[] = {
#ifdef SYS_open
	    SYS_creat,    SYS_link,    SYS_mkdir,     SYS_rename,    SYS_rmdir,    SYS_symlink, SYS_unlink,
#endif
#ifdef SYS_renameat
	    SYS_renameat,
#endif
	    SYS_linkat,   SYS_mkdirat, SYS_renameat2, SYS_symlinkat, SYS_truncate, SYS_unlinkat};
	static const long attributes[] = {
#ifdef SYS_open
	    SYS_chmod,     SYS_chown,     SYS_lchown,
#endif
	    SYS_fchmod,    SYS_fchmodat,  SYS_fchown,      SYS_fchownat,     SYS_utimensat,   SYS_setxattr,
	    SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr};
	int status = mds_trap_refuse(changes, ARRAY_SIZE(changes), EACCES);

	if (status == 0)
		status = mds_trap_refuse(attributes, ARRAY_SIZE(attributes), EACCES);
	/* It seems to succeed. A take that is stopped would keep a real lock from the workers. */
	if (status == 0)
		status = mds_trap_refuse((const long[]){SYS_flock}, 1, 0);
	return status < 0 ? status : mds_trap_calls(numbers, ARRAY_SIZE(numbers), on_call);
}

int mds_calls_catch_reads(void)
{
	static const long numbers[] = {SYS_read,    SYS_pread64, SYS_readv, SYS_preadv,
	                               SYS_preadv2, SYS_mmap,    SYS_munmap};

	return mds_trap_calls(numbers, ARRAY_SIZE(numbers), on_call);
}
