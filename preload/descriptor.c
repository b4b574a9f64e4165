#include "preload/descriptor.h"

#include <stdlib.h>

#include "preload/sample.h"
#include "preload/skeleton.h"

#define TABLE_SIZE (1 << 20) /* the kernel's usual ceiling; untouched pages cost nothing */
#define MEMFD_PREFIX "/memfd:" OBJECT_MEMFD_PREFIX
#define KEY_DIGITS (INDEX_KEY_PATH_SIZE - 3)

/* Otherwise an entry is the mount's slot plus one, above 32 bits of node; and above both, a file's stand-in
 * has its tag. */
#define TAG_SHIFT 40
#define WRITES (UINT64_C(1) << 39)
#define RECOGNISED (UINT64_C(1) << 38)
#define UNKNOWN 0
#define FOREIGN 1

/* All relaxed: a program orders its own use of each descriptor. */
static _Atomic uint64_t table[TABLE_SIZE];
static _Atomic unsigned table_used;

static uint64_t get(int fd)
{
	return (unsigned)fd < TABLE_SIZE ? atomic_load_explicit(&table[fd], memory_order_relaxed) : UNKNOWN;
}

static int set(int fd, uint64_t entry)
{
	sample_forget(fd, entry == UNKNOWN);
	if ((unsigned)fd >= TABLE_SIZE || get(fd) == entry)
		return fd;
	atomic_store_explicit(&table[fd], entry, memory_order_relaxed);
	unsigned used = atomic_load_explicit(&table_used, memory_order_relaxed);
	while (used <= (unsigned)fd && !atomic_compare_exchange_weak(&table_used, &used, (unsigned)fd + 1))
		continue;
	return fd;
}

static uint64_t entry_for(const struct mount *mount, uint32_t node)
{
	return (uint64_t)(mount - mounts.slots + 1) << 32 | node;
}

static const struct view *entry_view(uint64_t entry, uint32_t *node)
{
	const struct view *view =
	    entry > FOREIGN ? mount_view(&mounts.slots[(entry % RECOGNISED >> 32) - 1]) : NULL;

	*node = (uint32_t)entry;
	return view && *node < view->client.index.count ? view : NULL;
}

int descriptor_note(int fd, const struct view *view, uint32_t node)
{
	return set(fd, entry_for(view->mount, node));
}

int descriptor_note_foreign(int fd)
{
	return set(fd, FOREIGN);
}

int descriptor_note_copy(int fd, int original)
{
	return set(fd, get(original));
}

int descriptor_forget(int fd)
{
	return set(fd, UNKNOWN);
}

void descriptor_forget_range(unsigned first, unsigned last, int (*before)(int fd))
{
	sample_make_all_real(); /* they may be staying open */
	/* A vfork's child would make its parent's other threads lose sight of theirs. */
	unsigned used = hook_owns_memory() ? table_used : 0;
	for (unsigned fd = first; fd <= last && fd < used; fd++)
		descriptor_forget(before ? before((int)fd) : (int)fd);
}

void descriptor_note_fork(void)
{
	for (unsigned fd = 0; fd < table_used; fd++)
		if (table[fd] > FOREIGN)
			table[fd] |= RECOGNISED;
}

const struct view *descriptor_peek(int fd, uint32_t *node)
{
	return entry_view(get(fd), node);
}

bool descriptor_may_write(int fd)
{
	return get(fd) & WRITES;
}

int descriptor_amend_flags(int fd, int flags)
{
	return !descriptor_may_write(fd)
	           ? flags
	           : (flags & ~DESCRIPTOR_WRITE_ONLY) | (flags & DESCRIPTOR_WRITE_ONLY ? O_WRONLY : O_RDWR);
}

bool descriptor_may_be_inherited(int fd)
{
	return get(fd) & RECOGNISED;
}

int descriptor_next(int fd, const struct view *view, uint32_t *node)
{
	while ((unsigned)++fd < table_used) {
		uint64_t entry = get(fd);

		*node = (uint32_t)entry;
		if (entry % RECOGNISED == entry_for(view->mount, *node) && *node < view->client.index.count)
			return sample_make_real(fd);
	}
	return -1;
}

static bool has_key(const struct view *view, uint32_t node, uint64_t size, const char *digits)
{
	char path[INDEX_KEY_PATH_SIZE];

	if (view_node(view, node)->size != size || view_node(view, node)->kind != INDEX_FILE)
		return false;
	index_key_path(index_key(&view->client.index, node), path);
	return memcmp(path + 2, digits, KEY_DIGITS) == 0;
}

static uint32_t node_with_key(const struct view *view, uint64_t size, const char *digits)
{
	struct shared *shared = view->client.shared;
	uint64_t head = shared->ring_head;
	uint32_t count = view->client.index.count;

	/* It was most likely opened a moment ago, and then the ring saves a pass over the index. */
	for (uint64_t back = 1; back <= min_u64(head, SHARED_RING_SIZE); back++) {
		uint32_t node = shared->ring[(head - back) % SHARED_RING_SIZE] % INDEX_MAX_NODES;

		if (node < count && has_key(view, node, size, digits))
			return node;
	}
	for (uint32_t node = count; node-- > 0;)
		if (has_key(view, node, size, digits))
			return node;
	return INDEX_NONE;
}

/* The path is .../DATASET/a/DIGITS, and may go on, as with " (deleted)". */
static uint64_t recognise_cache_file(const char *path, uint64_t size)
{
	const char *digits = strrchr(path, '/') + 1;

	if (digits - path < 4 || digits[-3] != '/' || digits[-2] != digits[0] ||
	    strspn(digits, "0123456789abcdef") < KEY_DIGITS)
		return FOREIGN;
	mount_for_each (mount) {
		const struct view *view = mount_view(mount);
		const char *dataset = view ? strrchr(view->client.shared->cache_path, '/') : NULL;
		size_t length = dataset ? strlen(dataset) : 0;

		if (!dataset || length > (size_t)(digits - 3 - path) ||
		    memcmp(digits - 3 - length, dataset, length) != 0)
			continue;
		uint32_t node = node_with_key(view, size, digits);
		if (node != INDEX_NONE)
			return entry_for(mount, node);
	}
	return FOREIGN;
}

/* `name` may be `prefix` and then the rest of what object_memfd_name writes. */
static uint64_t recognise_name(const char *name, const char *prefix)
{
	char *end = "";
	long supervisor =
	    strncmp(name, prefix, strlen(prefix)) == 0 ? strtol(name + strlen(prefix), &end, 10) : 0;

	mount_for_each (mount) {
		const struct view *view = *end == ':' ? mount_view(mount) : NULL;

		if (view && view->client.shared->supervisor == supervisor)
			return entry_for(mount, (uint32_t)strtoul(end + 1, NULL, 10)) |
			       (strchr(end, *DESCRIPTOR_WRITES) ? WRITES : 0);
	}
	return FOREIGN;
}

/* Tells a stand-in from any other that had the same descriptor, since the entry decides which bytes are read.
 */
static uint64_t tag_of(const struct view *view, const struct stat *real)
{
	return (real->st_ino + (uint64_t)view->client.shared->supervisor) | UINT64_C(1) << (63 - TAG_SHIFT);
}

int descriptor_note_stand_in(int fd, const struct view *view, uint32_t node, bool writes)
{
	struct stat real = {0};

	kernel_fstat(fd, &real);
	return set(fd,
	           entry_for(view->mount, node) | (writes ? WRITES : 0) | tag_of(view, &real) << TAG_SHIFT);
}

bool descriptor_path_is_of(const char *path, const struct view *view, uint32_t node)
{
	const char *name = basename(path);

	return recognise_name(path, MEMFD_PREFIX) == entry_for(view->mount, node) ||
	       (strspn(name, "0123456789abcdef") >= KEY_DIGITS &&
	        has_key(view, node, view_node(view, node)->size, name));
}

/* A memfd, a cache file or a file's stand-in, by the kernel's path for it. */
static uint64_t recognise_file(const char *path, const struct stat *real)
{
	if (S_ISREG(real->st_mode)) {
		uint64_t entry = recognise_name(path, MEMFD_PREFIX);

		return entry == FOREIGN ? recognise_cache_file(path, (uint64_t)real->st_size) : entry;
	}
	uint64_t entry = recognise_name(strrchr(path, '/') + 1, OBJECT_MEMFD_PREFIX);
	const struct view *view = entry_view(entry, &(uint32_t){0});
	return view ? entry | tag_of(view, real) << TAG_SHIFT : FOREIGN;
}

static uint64_t recognise_folder(char *path)
{
	struct mount *mount = skeleton_strip(path) ? mount_holding(path) : NULL;
	const struct view *view = mount ? mount_view(mount) : NULL;

	if (!view)
		return FOREIGN;
	/* Once there are changes a folder is known by its path, so any folder's node will do. */
	uint32_t node = index_find(&view->client.index, INDEX_ROOT,
	                           view_changes(view)->present ? "" : path + mount->point.length);
	return node == INDEX_NONE ? FOREIGN : entry_for(mount, node);
}

static int read_link(const char *link, char text[PATH_MAX])
{
	ssize_t length = kernel_readlink(AT_FDCWD, link, text, PATH_MAX - 1);

	if (length < 0)
		return -errno;
	text[length] = '\0';
	return (int)length;
}

OWN_FRAME static uint64_t recognise(int fd, const struct stat *real)
{
	char path[PATH_MAX];
	uint64_t entry = FOREIGN;

	if (read_link(PROC_LINK(fd), path) > 0 && path[0] == '/' &&
	    (entry = recognise_file(path, real)) == FOREIGN && S_ISDIR(real->st_mode))
		entry = recognise_folder(path);
	if (!hook_owns_memory())
		return entry;
	set(fd, entry == FOREIGN ? entry : entry | RECOGNISED);
	/* It may have got a copy while we didn't know of it. */
	struct view *view = (struct view *)entry_view(entry, &(uint32_t){0});
	if (view)
		view->copies_followed = view->copies_claimed = 0;
	return entry;
}

/* An entry outlives its descriptor when that is closed behind our back, as by a raw system call. */
static bool looks_like(const struct view *view, uint64_t entry, const struct stat *real)
{
	uint32_t node = (uint32_t)entry;

	if (entry >> TAG_SHIFT)
		return S_ISDIR(real->st_mode) && (entry ^ tag_of(view, real) << TAG_SHIFT) >> TAG_SHIFT == 0;
	if (view_is_folder(view, node))
		return S_ISDIR(real->st_mode);
	return S_ISREG(real->st_mode) && (uint64_t)real->st_size == view_node(view, node)->size;
}

const struct view *descriptor_find(int fd, struct stat *real, uint32_t *node)
{
	if (!mounts.count || (get(fd) == FOREIGN && !mounts.any_covering))
		return NULL;
	KEEP_ERRNO;
	struct stat info;

	if (!real && kernel_fstat(fd, real = &info) < 0)
		return NULL;
	struct mount *covering = mount_covering(real);
	if (covering)
		set(fd, entry_for(covering, INDEX_ROOT));
	uint64_t entry = get(fd);
	if (entry == FOREIGN)
		return NULL;
	const struct view *view = entry_view(entry, node);
	if (view && (looks_like(view, entry, real) || (S_ISDIR(real->st_mode) && sample_is_held(fd))))
		return view;
	/* A sample's stand-in that another thread has just made real, or whose entry is of no more use. */
	if (S_ISDIR(real->st_mode) && (entry != UNKNOWN || sample_is_held(fd)) &&
	    kernel_fstat(sample_make_real(fd), real) < 0)
		return NULL;
	if (!S_ISREG(real->st_mode) && !(S_ISDIR(real->st_mode) && mounts.any_without_fuse))
		return NULL;
	entry = recognise(fd, real);
	view = entry_view(entry, node);
	return view && looks_like(view, entry, real) ? view : NULL;
}

const struct view *descriptor_find_once(int fd, uint32_t *node)
{
	if (get(fd) != UNKNOWN || !mounts.count)
		return descriptor_peek(fd, node);
	KEEP_ERRNO;
	struct stat real;

	if (kernel_fstat(fd, &real) < 0)
		return NULL;
	const struct view *view = descriptor_find(fd, &real, node);
	if (get(fd) == UNKNOWN && hook_owns_memory())
		set(fd, FOREIGN);
	return view;
}

const struct view *descriptor_find_stand_in(int fd, uint32_t *node)
{
	KEEP_ERRNO;
	struct stat real;

	sample_make_real(fd);
	if (!mounts.any_without_fuse || kernel_fstat(fd, &real) < 0 || !S_ISDIR(real.st_mode))
		return NULL;
	if (!(get(fd) >> TAG_SHIFT))
		descriptor_forget(fd);
	const struct view *view = descriptor_find(fd, &real, node);
	return view && !view_is_folder(view, *node) ? view : NULL;
}

bool descriptor_is_uncopied(int fd)
{
	return mounts.any_without_fuse && descriptor_find(fd, NULL, &(uint32_t){0}) &&
	       descriptor_may_write(fd);
}

const struct view *descriptor_find_folder(int fd, uint32_t *node)
{
	sample_make_real(fd);
	return mounts.any_without_fuse ? descriptor_find_once(fd, node) : NULL;
}

int descriptor_read_link(const char *link, char text[PATH_MAX])
{
	KEEP_ERRNO;
	if (strstr(link, "/fd"))
		sample_make_all_real();
	int length = read_link(link, text);
	struct stat real;
	uint32_t node;

	if (length <= 0 || text[0] != '/')
		return length;
	const struct view *view = strstr(link, "/fd/") && stat(link, &real) == 0
	                              ? entry_view(recognise_file(text, &real), &node)
	                              : NULL;
	if (!view)
		skeleton_strip(text);
	return view && view_path(view, node, text) < 0 ? -ENAMETOOLONG : (int)strlen(text);
}
