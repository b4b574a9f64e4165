#include "libmds/rehearsal/inherited.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "abi/control.h"
#include "abi/object.h"
#include "abi/rehearsal.h"
#include "base/proc.h"
#include "libmds/rehearsal/mapping.h"
#include "libmds/rehearsal/trace.h"

#pragma weak mdsfs_preload_list_mappings

/* Puts `other` in its place, at the same position. A process that retires lets go of it. */
static bool replace(int fd, int other)
{
	if (other < 0)
		return false;
	lseek(other, lseek(fd, 0, SEEK_CUR), SEEK_SET);
	bool is_replaced = dup3(other, fd, O_CLOEXEC) >= 0;
	close(other);
	return is_replaced;
}

/* Gives a file that is being read, such as a table of labels, a position of its own. */
static bool reopen(int fd)
{
	struct stat info;
	int flags = fcntl(fd, F_GETFL);

	return (flags & O_ACCMODE) != O_WRONLY && !(flags & O_APPEND) && fstat(fd, &info) == 0 &&
	       mds_file_is_harmless(&info) && replace(fd, open(PROC_LINK(fd), O_RDONLY));
}

/* Closing it would hand its number, still in use, to a new file. */
static int cut_off_descriptor(void *context UNUSED, int folder, const struct proc_name *record)
{
	int fd = (int)strtol(record->name, NULL, 10);

	if (fd != folder && (fd <= STDERR_FILENO || !reopen(fd)) && !replace(fd, open("/dev/null", O_RDWR)))
		close(fd);
	return 0;
}

static int cut_off_area(void *spared, const struct proc_mapping *area)
{
	size_t length = (size_t)(area->end - area->start);

	if (area->access[1] != 'w' || area->access[3] != 's' || area->start == spared)
		return 0;
	/* Even reading a device's memory may do something. */
	if (fnmatch("@(anon_inode:*|/dev/!(shm*|zero*))", area->path, FNM_EXTMATCH) == 0)
		return mprotect(area->start, length, PROT_NONE);
	return fnmatch("/memfd:mds*", area->path, 0) != 0 && !mds_mapping_unshare(area->start, length);
}

static int watch_descriptor(void *context UNUSED, int folder UNUSED, const struct proc_name *record)
{
	int fd = (int)strtol(record->name, NULL, 10);
	char path[PATH_MAX] = "";
	struct stat info;

	if (fstat(fd, &info) < 0 || !S_ISREG(info.st_mode))
		return 0;
	if ((uint64_t)info.st_size > CACHE_WHOLE_MAX && readlink(PROC_LINK(fd), path, sizeof(path) - 1) > 0 &&
	    getxattr(path, CONTROL_NODE_XATTR, NULL, 0) >= 0)
		replace(fd, mds_file_watch(mds_file_new(path, &info), 0));
	else if (fd > STDERR_FILENO)
		reopen(fd);
	return 0;
}

static void watch_mapping(void *start, size_t length, const char *path, uint64_t offset)
{
	struct stat info;

	if (stat(path, &info) == 0 && (uint64_t)info.st_size > CACHE_WHOLE_MAX)
		mds_mapping_watch(start, length, MAP_FIXED, mds_file_new(path, &info), offset);
}

static int watch_area(void *context UNUSED, const struct proc_mapping *area)
{
	if (area->path[0] == '/' && mds_file_is_mounted(area->device, area->path))
		watch_mapping(area->start, (size_t)(area->end - area->start), area->path, area->offset);
	return 0;
}

bool mds_inherited_cut_off(void *spared)
{
	return access("/proc/self/maps", R_OK) == 0 &&
	       !proc_each_name(AT_FDCWD, "/proc/self/fd", cut_off_descriptor, NULL) &&
	       !proc_each_mapping("self", cut_off_area, spared);
}

bool mds_inherited_watch(void)
{
	mds_trace_lock();
	bool is_well = !proc_each_name(AT_FDCWD, "/proc/self/fd", watch_descriptor, NULL) &&
	               !proc_each_mapping("self", watch_area, NULL);
	if (mdsfs_preload_list_mappings)
		mdsfs_preload_list_mappings(watch_mapping);
	mds_trace_unlock();
	return is_well;
}
