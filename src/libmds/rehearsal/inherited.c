#include "libmds/rehearsal/inherited.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "abi/control.h"
#include "abi/object.h"
#include "abi/rehearsal.h"
#include "base/mem.h"
#include "libmds/rehearsal/mapping.h"
#include "libmds/rehearsal/trace.h"

#pragma weak mdsfs_preload_list_mappings

/* A visit must leave no new one open. */
static bool visit_descriptors(void (*visit)(int fd, const char *link))
{
	DIR *folder = opendir("/proc/self/fd");
	char link[32];

	if (!folder)
		return false;
	for (struct dirent *entry; (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		if (entry->d_name[0] != '.' && fd != dirfd(folder))
			visit(fd, link);
	}
	return closedir(folder) == 0;
}

/* Puts `other` in its place, at the same position. */
static bool replace(int fd, int other)
{
	if (other < 0)
		return false;
	lseek(other, lseek(fd, 0, SEEK_CUR), SEEK_SET);
	bool is_replaced = dup2(other, fd) >= 0;
	close(other);
	return is_replaced;
}

/* Gives a file that is being read, such as a table of labels, a position of its own. */
static bool reopen(int fd, const char *link)
{
	struct stat info;
	int flags = fcntl(fd, F_GETFL);

	return (flags & O_ACCMODE) != O_WRONLY && !(flags & O_APPEND) && fstat(fd, &info) == 0 &&
	       mds_file_is_harmless(&info) && replace(fd, open(link, O_RDONLY));
}

/* Closing it would hand its number, still in use, to a new file. */
static void cut_off_descriptor(int fd, const char *link)
{
	if ((fd <= STDERR_FILENO || !reopen(fd, link)) && !replace(fd, open("/dev/null", O_RDWR)))
		close(fd);
}

static bool cut_off_area(char *start, size_t length, const char *name)
{
	/* Even reading a device's memory may do something. */
	if (fnmatch("@(anon_inode:*|/dev/!(shm*|zero*))", name, FNM_EXTMATCH) == 0)
		return mprotect(start, length, PROT_NONE) == 0;
	return fnmatch("/memfd:mds*", name, 0) == 0 || mds_mapping_unshare(start, length);
}

static void watch_descriptor(int fd, const char *link)
{
	char path[PATH_MAX] = "";
	struct stat info;

	if (fstat(fd, &info) < 0 || !S_ISREG(info.st_mode))
		return;
	if ((uint64_t)info.st_size > CACHE_WHOLE_MAX && readlink(link, path, sizeof(path) - 1) > 0 &&
	    getxattr(path, CONTROL_NODE_XATTR, NULL, 0) >= 0)
		replace(fd, mds_file_watch(mds_file_new(path, &info), 0));
	else if (fd > STDERR_FILENO)
		reopen(fd, link);
}

static void watch_mapping(void *start, size_t length, const char *path, uint64_t offset)
{
	struct stat info;

	if (stat(path, &info) == 0 && (uint64_t)info.st_size > CACHE_WHOLE_MAX)
		mds_mapping_watch(start, length, MAP_FIXED, mds_file_new(path, &info), offset);
}

/* Watches those of mounts, or else cuts off those that are shared for writing. */
static bool visit_areas(bool watches, const void *spared)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	AUTO_FREE char *text = NULL;
	/* All at once, since visiting changes it. */
	bool is_well = maps && getdelim(&text, &(size_t){0}, '\0', maps) > 0;

	for (char *rest = text, *line; is_well && (line = strsep(&rest, "\n")) && *line;) {
		char *start = (char *)strtoul(line, &line, 16); /* NOLINT(performance-no-int-to-ptr) */
		size_t length = strtoul(line + 1, &line, 16) - (uintptr_t)start;
		bool is_shared_for_writing = line[2] == 'w' && line[4] == 's';
		uint64_t offset = strtoull(line + 5, &line, 16);
		unsigned long high = strtoul(line, &line, 16), low = strtoul(line + 1, &line, 16);
		const char *name = line + strspn(line, " 0123456789");

		if (watches && name[0] == '/' && mds_file_is_mounted(makedev(high, low), name))
			watch_mapping(start, length, name, offset);
		else if (!watches && is_shared_for_writing && start != spared)
			is_well = cut_off_area(start, length, name);
	}
	if (maps)
		fclose(maps);
	return is_well;
}

bool mds_inherited_cut_off(const void *spared)
{
	return visit_descriptors(cut_off_descriptor) && visit_areas(false, spared);
}

bool mds_inherited_watch(void)
{
	mds_trace_lock();
	bool is_well = visit_descriptors(watch_descriptor) && visit_areas(true, NULL);
	if (mdsfs_preload_list_mappings)
		mdsfs_preload_list_mappings(watch_mapping);
	mds_trace_unlock();
	return is_well;
}
