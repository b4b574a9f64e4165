#include "preload/mount.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

/* The kernel numbers file systems that have no disk from the other end of this range. */
#define FIRST_INVENTED_MINOR 0xfff00

struct mount_table mounts;

/* Each thread retains the last two views that it was given of each mount, so a hook may see a refresh between
 * two paths, and no call pays for counting. */
static THREAD_LOCAL const struct view *recent[PRELOAD_MAX_MOUNTS][2];
static pthread_key_t thread_end;
static bool has_thread_end;

/* A copy, because programs that set their title write over the environment. */
static struct mount_path read_variable(const char *prefix, unsigned slot)
{
	static char copies[PRELOAD_MAX_MOUNTS * (2 * PATH_MAX + 2 * CONTROL_PATH_SIZE)];
	static size_t used;
	char name[PRELOAD_NAME_SIZE];

	snprintf(name, sizeof(name), "%s%u", prefix, slot);
	const char *value = secure_getenv(name);
	size_t length = value ? strlen(value) : 0;
	if (length < 2 || value[0] != '/' || length >= PATH_MAX || length >= sizeof(copies) - used)
		return (struct mount_path){0};
	char *copy = memcpy(copies + used, value, length + 1);
	used += length + 1;
	return (struct mount_path){copy, length};
}

static void add_name(const char *path)
{
	const char *name = path ? strrchr(path, '/') + 1 : "";

	if (*name)
		mounts.names[mounts.name_count++] = (struct mount_path){name, strlen(name)};
}

static bool read_mount(struct mount *mount, unsigned slot)
{
	struct mount_path socket = read_variable(PRELOAD_SOCKET, slot);
	struct stat covered;

	mount->point = read_variable(PRELOAD_MOUNT, slot);
	if (!mount->point.text || !socket.text || socket.length >= CONTROL_PATH_SIZE)
		return false;
	mount->socket_path = socket.text;
	mount->alias = read_variable(PRELOAD_ALIAS, slot);
	add_name(mount->point.text);
	add_name(mount->alias.text);
	mount->skeleton = read_variable(PRELOAD_SKELETON, slot);
	mounts.any_without_fuse |= !mount_has_fuse(mount);
	if (!mount_has_fuse(mount) && stat(mount->point.text, &covered) == 0) {
		mount->covered_device = covered.st_dev;
		mount->covered_inode = covered.st_ino;
		mounts.any_covering = true;
	}
	return true;
}

static void release_recent(void *unused UNUSED)
{
	for (unsigned slot = 0; slot < mounts.count; slot++)
		for (int i = 0; i < 2; i++)
			view_release(__atomic_exchange_n(&recent[slot][i], NULL, __ATOMIC_RELAXED));
}

void mount_read_environment(void)
{
	unsigned count = 0;

	while (count < PRELOAD_MAX_MOUNTS && read_mount(&mounts.slots[count], count))
		count++;
	/* An index knows nothing of what is mounted inside it, so the kernel serves such a mount. */
	for (unsigned slot = count; slot-- > 0;)
		for (unsigned inner = 0; inner < count; inner++) {
			const char *rest =
			    mount_path_below(mounts.slots[slot].point, mounts.slots[inner].point.text);

			if (rest && *rest) {
				mounts.slots[slot] = mounts.slots[--count];
				break;
			}
		}
	has_thread_end = count && pthread_key_create(&thread_end, release_recent) == 0;
	mounts.count = count;
}

int mount_path_join(char path[PATH_MAX], struct mount_path folder, const char *rest)
{
	size_t length = strlen(rest);

	if (folder.length + length >= PATH_MAX)
		return -ENAMETOOLONG;
	memmove(path + folder.length, rest, length + 1);
	memcpy(path, folder.text, folder.length);
	return 0;
}

struct mount *mount_holding(const char *path)
{
	mount_for_each (mount)
		if (mount_path_below(mount->point, path))
			return mount;
	return NULL;
}

struct mount *mount_named(const char **path)
{
	mount_for_each (mount) {
		const char *rest =
		    mount_path_below(mount->point, *path) ?: mount_path_below(mount->alias, *path);

		if (rest) {
			*path = rest;
			return mount;
		}
	}
	return NULL;
}

size_t mount_mention(const char *path)
{
	/* Every call pays for this. strchrnul is vectorised, and strstr often isn't. */
	for (const char *part = path, *end;; part = end + 1) {
		end = strchrnul(part, '/');
		for (const struct mount_path *name = mounts.names; name < mounts.names + mounts.name_count;
		     name++)
			if (name->length == (size_t)(end - part) &&
			    memcmp(name->text, part, name->length) == 0)
				return (size_t)(end - path);
		if (!*end)
			return 0;
	}
}

struct mount *mount_beyond(const char *path, size_t length)
{
	mount_for_each (mount)
		if (mount_path_below((struct mount_path){path, length}, mount->point.text))
			return mount;
	return NULL;
}

struct mount *mount_covering(const struct stat *info)
{
	if (!mounts.any_covering || !S_ISDIR(info->st_mode))
		return NULL;
	mount_for_each (mount)
		if (mount->covered_inode == info->st_ino && mount->covered_device == info->st_dev)
			return mount;
	return NULL;
}

static bool attach(struct view *view, struct mount *mount)
{
	struct statfs system;

	view->mount = mount;
	stpcpy(view->client.socket_path, mount->socket_path);
	if (stat(mount->socket_path, &view->socket) < 0)
		view->socket = (struct stat){.st_uid = geteuid(), .st_gid = getegid()};
	struct stat root = view->socket;
	root.st_dev = makedev(0, FIRST_INVENTED_MINOR + (unsigned)(mount - mounts.slots));
	/* A daemon that is about to mount there may have this library in it, and must not wait for itself. */
	if (mount_has_fuse(mount) &&
	    (syscall(SYS_statfs, mount->point.text, &system) < 0 || system.f_type != CLIENT_FUSE_MAGIC ||
	     stat(mount->point.text, &root) < 0))
		return false;
	view->device = root.st_dev;
	view->owner = root.st_uid;
	view->group = root.st_gid;
	return client_attach(&view->client, NULL) == 0;
}

/* Threads that get here together each attach, and all but one undo it: a lock could be held across a fork. */
static bool replace_view(struct mount *mount, struct view *old)
{
	KEEP_ERRNO;
	struct view *view =
	    mmap(NULL, sizeof(*view), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (view == MAP_FAILED)
		return false;
	bool attached = attach(view, mount);
	view->users = 1;
	if (attached && atomic_compare_exchange_strong(&mount->view, &old, view)) {
		view_release(old);
		return true;
	}
	client_detach(&view->client);
	munmap(view, sizeof(*view));
	return attached;
}

bool view_retain(const struct view *view)
{
	_Atomic unsigned *users = &((struct view *)view)->users;
	unsigned seen = *users;

	while (seen && !atomic_compare_exchange_weak(users, &seen, seen + 1))
		continue;
	return seen;
}

/* The struct itself stays, for view_retain to find it unused. */
void view_release(const struct view *view)
{
	KEEP_ERRNO;
	struct view *own = (struct view *)view;

	if (!own || atomic_fetch_sub(&own->users, 1) != 1)
		return;
	connection_close_all(&own->connections);
	if (connection_is_intact(own->cache_folder, S_IFDIR, &(struct stat){0}))
		kernel_close(connection_socket(own->cache_folder));
	client_detach(&own->client);
}

/* False if the view has just lost its last user. */
static bool retain_for_thread(const struct view *view)
{
	const struct view **slot = recent[view->mount - mounts.slots];

	if (view == slot[0])
		return true;
	if (!view_retain(view))
		return false;
	/* Exchanges, so that a signal handler that comes in between releases nothing twice. */
	const struct view *previous = __atomic_exchange_n(&slot[0], view, __ATOMIC_RELAXED);
	view_release(__atomic_exchange_n(&slot[1], previous, __ATOMIC_RELAXED));
	if (has_thread_end)
		pthread_setspecific(thread_end, slot);
	return true;
}

const struct view *mount_view(struct mount *mount)
{
	for (;;) {
		struct view *view = atomic_load_explicit(&mount->view, memory_order_acquire);

		if (view && !retain_for_thread(view))
			continue;
		if (view && view_is_current(view))
			return view;
		if (!replace_view(mount, view))
			return NULL;
	}
}

static bool is_same_daemon(const struct view *view)
{
	struct stat now;

	if (stat(view->client.socket_path, &now) == 0)
		return now.st_ino == view->socket.st_ino &&
		       memcmp(&now.st_mtim, &view->socket.st_mtim, sizeof(now.st_mtim)) == 0;
	int owner = control_spare_owner(view->client.socket_path);
	return owner < 0 || owner == view->client.shared->supervisor;
}

bool view_was_replaced(const struct view *view)
{
	struct view *expected = (struct view *)view;

	if (is_same_daemon(view))
		return false;
	if (atomic_compare_exchange_strong(&view->mount->view, &expected, NULL))
		view_release(view);
	return true;
}

void view_claim(const struct view *view, struct stat *out)
{
	out->st_dev = view->device;
	out->st_uid = view->owner;
	out->st_gid = view->group;
}

static void cache_file_path(const struct view *view, uint32_t node, uint64_t copy, char *path)
{
	const char *folder = view->client.shared->cache_path; /* a new server may change it */

	cache_data_path(index_key(&view->client.index, node), copy,
	                stpcpy(mempcpy(path, folder, strnlen(folder, PATH_MAX)), "/"));
}

OWN_FRAME int view_open_cache_file(const struct view *view, uint32_t node, uint64_t copy, int flags)
{
	char path[PATH_MAX + 1 + CACHE_PATH_SIZE];

	cache_file_path(view, node, copy, path);
	return kernel_open(AT_FDCWD, path, O_RDONLY | flags, 0);
}

OWN_FRAME bool view_has_cache_file(const struct view *view, uint32_t node, uint64_t copy)
{
	char path[PATH_MAX + 1 + CACHE_PATH_SIZE];

	cache_file_path(view, node, copy, path);
	return syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0;
}

int view_path(const struct view *view, uint32_t node, char path[PATH_MAX])
{
	size_t length = index_path(&view->client.index, node, path);

	return mount_path_join(path, (struct mount_path){"/", length > 0}, path)
	           ?: mount_path_join(path, view->mount->point, path);
}
