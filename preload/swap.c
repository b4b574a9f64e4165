#include "preload/swap.h"

#include <stdlib.h>
#include <sys/file.h>

#include "base/digits.h"
#include "preload/descriptor.h"
#include "preload/hook.h"
#include "preload/kernel.h"
#include "preload/lock.h"
#include "preload/region.h"

/* The tag is the number that F_SETSIG keeps, up to 64, which means nothing for a file. Above the access mode:
 */
#define TAG_SYNC 4
#define TAG_PROBE 8

#define MAX_DESCRIPTORS 256
#define MAX_LOCKS 32

struct swap {
	const struct view *view;
	uint32_t node;
	const char *copy;
	struct swapped result;
	int descriptors[MAX_DESCRIPTORS];
	struct held {
		int fd, command; /* 0 for flock */
		struct flock lock;
	} locks[MAX_LOCKS];
	unsigned count, lock_count;
};

static int control(int fd, int command, long value)
{
	return (int)syscall(SYS_fcntl, fd, command, value);
}

void swap_tag(int fd, int flags)
{
	control(fd, F_SETSIG, (flags & O_ACCMODE) | (flags & O_DSYNC ? TAG_SYNC : 0));
}

int swap_tag_of(int fd)
{
	KEEP_ERRNO;
	int tag = control(fd, F_GETSIG, 0);

	return tag < 0 ? 0 : (tag & O_ACCMODE) | (tag & TAG_SYNC ? O_DSYNC : 0);
}

struct visitor {
	void (*visit)(void *context, int fd);
	void *context;
};

static int visit_name(void *context, int folder, const struct overlay_dirent *record)
{
	const struct visitor *visitor = context;
	int fd = (int)strtol(record->name, NULL, 10);

	if (fd != folder)
		visitor->visit(visitor->context, fd);
	return 0;
}

void swap_each_descriptor(void (*visit)(void *context, int fd), void *context)
{
	overlay_each_name("/proc/self/fd", visit_name, &(struct visitor){visit, context});
}

static void collect(void *context, int fd)
{
	struct swap *swap = context;
	uint32_t node;
	const struct view *view = descriptor_find(fd, NULL, &node);

	if (view && view->mount == swap->view->mount && node == swap->node && swap->count < MAX_DESCRIPTORS)
		swap->descriptors[swap->count++] = fd;
}

/* From "lock: 1: POSIX ADVISORY READ 123 08:01:456 0 EOF", which ends with the first and the last byte. */
static struct held parse_lock(int fd, char *line)
{
	char *last = strrchr(line, ' ');

	*last++ = '\0';
	off_t start = strtoll(strrchr(line, ' '), NULL, 10);
	return (struct held){fd,
	                     strstr(line, "FLOCK")    ? 0
	                     : strstr(line, "OFDLCK") ? F_OFD_SETLK
	                                              : F_SETLK,
	                     {.l_type = strstr(line, "WRITE") ? F_WRLCK : F_RDLCK,
	                      .l_start = start,
	                      .l_len = *last == 'E' ? 0 : strtoll(last, NULL, 10) - start + 1}};
}

OWN_FRAME static void note_locks(struct swap *swap, int fd)
{
	char text[2048];

	digits_decimal(stpcpy(text, "/proc/self/fdinfo/"), (unsigned)fd);
	int info = kernel_open(AT_FDCWD, text, O_RDONLY | O_CLOEXEC, 0);
	ssize_t size = info < 0 ? -1 : kernel_pread(info, text, sizeof(text) - 1, 0);
	kernel_close(info);
	text[size < 0 ? 0 : size] = '\0';
	for (char *line = text, *end; (end = strchr(line, '\n')) && swap->lock_count < MAX_LOCKS;
	     line = end + 1) {
		*end = '\0';
		if (strncmp(line, "lock:", 5) != 0)
			continue;
		swap->locks[swap->lock_count] = parse_lock(fd, line);
		swap->lock_count += swap->locks[swap->lock_count].lock.l_start != CACHE_PIN_OFFSET;
	}
}

static bool share_open_file(int a, int b)
{
	int tag = control(a, F_GETSIG, 0), before = control(b, F_GETSIG, 0);

	control(a, F_SETSIG, tag ^ TAG_PROBE);
	bool shared = control(b, F_GETSIG, 0) != before;
	control(a, F_SETSIG, tag);
	return shared;
}

static void replace(struct swap *swap, int fd, int copy)
{
	if (syscall(SYS_dup3, copy, fd, control(fd, F_GETFD, 0) & FD_CLOEXEC ? O_CLOEXEC : 0) < 0)
		swap->result.status = -errno;
	descriptor_note_foreign(fd);
	swap->result.any = true;
}

/* The last descriptor, and those that are its duplicates. */
static void swap_last(struct swap *swap)
{
	int fd = swap->descriptors[--swap->count];
	int copy = kernel_open(AT_FDCWD, swap->copy, swap_tag_of(fd) | O_CLOEXEC | O_NOFOLLOW, 0);

	if (copy < 0) {
		swap->result.status = -errno;
		return;
	}
	kernel_seek(copy, kernel_seek(fd, 0, SEEK_CUR), SEEK_SET);
	for (unsigned i = swap->count; i-- > 0;) {
		if (share_open_file(fd, swap->descriptors[i])) {
			replace(swap, swap->descriptors[i], copy);
			swap->descriptors[i] = swap->descriptors[--swap->count];
		}
	}
	replace(swap, fd, copy);
	kernel_close(copy);
}

static void swap_mappings(struct swap *swap)
{
	for (struct region *region = region_next(NULL); region;) {
		if (region->view->mount != swap->view->mount || region->node != swap->node ||
		    !(region->flags & MAP_SHARED)) {
			region = region_next(region);
			continue;
		}
		bool writes = region->protection & PROT_WRITE;
		size_t length = (size_t)(region->end - region->start);
		int fd = kernel_open(AT_FDCWD, swap->copy, (writes ? O_RDWR : O_RDONLY) | O_CLOEXEC, 0);

		if (fd < 0 || kernel_map(region->start, length, region->protection, MAP_SHARED | MAP_FIXED,
		                         fd, region->offset) == MAP_FAILED)
			swap->result.status = -errno;
		kernel_close(fd);
		if (swap->result.status < 0)
			return;
		swap->result.any = true;
		swap->result.read_mapping |= region->filled && !writes;
		region_remove(region->start, length);
		region = region_next(NULL);
	}
}

struct swapped swap_to_copy(const struct view *view, uint32_t node, const char *copy)
{
	struct swap swap = {.view = view, .node = node, .copy = copy};
	struct stat real;

	swap_each_descriptor(collect, &swap);
	LOCKED;
	/* Another thread may have been quicker. */
	for (unsigned i = swap.count; kernel_stat(AT_FDCWD, copy, &real, 0) == 0 && i-- > 0;) {
		struct stat now;

		if (kernel_fstat(swap.descriptors[i], &now) < 0 ||
		    (now.st_dev == real.st_dev && now.st_ino == real.st_ino))
			swap.descriptors[i] = swap.descriptors[--swap.count];
		else
			note_locks(&swap, swap.descriptors[i]);
	}
	swap_mappings(&swap);
	while (swap.count)
		swap_last(&swap);
	/* Last, since closing any descriptor of a file drops the process's locks on it. */
	for (struct held *held = swap.locks; held < swap.locks + swap.lock_count; held++) {
		if (held->command)
			syscall(SYS_fcntl, held->fd, held->command, &held->lock);
		else
			syscall(SYS_flock, held->fd,
			        (held->lock.l_type == F_WRLCK ? LOCK_EX : LOCK_SH) | LOCK_NB);
	}
	return swap.result;
}
