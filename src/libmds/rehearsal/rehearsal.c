#include "libmds/rehearsal/rehearsal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libmds/rehearsal/calls.h"
#include "libmds/rehearsal/mapping.h"
#include "libmds/rehearsal/take.h"

int mds_rehearsal_watch_opens(void)
{
	static bool watching;

	if (watching)
		return 0;
	int status = mds_take_prepare();
	if (status == 0)
		status = mds_calls_catch_opens();
	watching = status == 0;
	return status;
}

int mds_rehearsal_adopt_descriptor(int fd, const char *path, uint64_t position)
{
	mds_take_lock();
	const struct file *file = mds_file_find(AT_FDCWD, path);
	int stand_in = file ? mds_file_stand_in(file, 0) : -ENODEV;
	mds_take_unlock();
	if (stand_in < 0)
		return stand_in;
	int status = lseek(stand_in, (off_t)position, SEEK_SET) < 0 || dup2(stand_in, fd) < 0 ? -errno : 0;
	close(stand_in);
	return status;
}

int mds_rehearsal_adopt_mapping(void *start, size_t length, const char *path, uint64_t offset)
{
	mds_take_lock();
	const struct file *file = mds_file_find(AT_FDCWD, path);
	long result = file ? mds_mapping_add(start, length, MAP_FIXED, file, offset) : -ENODEV;
	mds_file_keep();
	mds_take_unlock();
	return result < 0 ? (int)result : 0;
}

int mds_rehearsal_watch_reads(void)
{
	int status = mds_mapping_catch_faults();

	return status < 0 ? status : mds_calls_catch_reads();
}

void mds_rehearsal_begin(enum rehearsal_mode mode, int64_t last_depth, size_t last_count)
{
	mds_take_lock();
	mds_file_forget();
	mds_take_begin(mode, (uintptr_t)__builtin_frame_address(0), last_depth, last_count);
	mds_take_unlock();
}

size_t mds_rehearsal_end(const struct rehearsal_access **accesses)
{
	mds_take_lock();
	size_t count = mds_take_end(accesses);
	mds_mapping_reset();
	mds_take_unlock();
	return count;
}
