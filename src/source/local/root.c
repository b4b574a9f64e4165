#include "source/local/root.h"

#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/thread.h"

#define MAX_LINKS 40
#define ZFS_MAGIC 0x2fc12fc1

/* Shared with a thread that may return late, or never. */
struct search {
	pthread_mutex_t lock; /* guards the text of `path`, which only that thread changes */
	char path[PATH_MAX];
	bool remote;
	atomic_bool half_done; /* the thread or its starter is done with this; the second frees it */
};

static void let_go(struct search *search)
{
	if (atomic_exchange(&search->half_done, true))
		free(search);
}

bool root_is_local(const struct statfs *system)
{
	static const uint32_t disks[] = {EXT4_SUPER_MAGIC,     XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
	                                 F2FS_SUPER_MAGIC,     TMPFS_MAGIC,     ZFS_MAGIC,
	                                 OVERLAYFS_SUPER_MAGIC};

	for (size_t i = 0; i < ARRAY_SIZE(disks); i++)
		if ((uint32_t)system->f_type == disks[i])
			return true;
	return false;
}

/* Absolute, and without "." or repeated slashes. NULL sets errno. */
static char *absolute_path(const char *address)
{
	AUTO_FREE char *here = address[0] == '/' ? mem_string("") : getcwd(NULL, 0);

	if (!here)
		return NULL;
	char *path = mem_printf("%s/%s", here, address), *end = path;

	for (const char *at = path; *at;) {
		size_t length = 1 + strcspn(at + 1, "/");

		if (length > 2 || (length == 2 && at[1] != '.'))
			end = (char *)memmove(end, at, length) + length;
		at += length;
	}
	end[end == path] = '\0';
	return path;
}

/* Takes out the ".." or the link that ends at `end`. NULL if there is neither; then errno is EINVAL if all is
 * well. */
static char *simplify(const char *path, size_t end)
{
	AUTO_FREE char *head = mem_printf("%.*s", (int)end, path);
	char *name = strrchr(head, '/'), text[PATH_MAX];
	ssize_t length = readlink(head, text, sizeof(text));

	if (length < 0 && (errno != EINVAL || strcmp(name, "/..") != 0))
		return NULL;
	*name = '\0';
	if (length < 0)
		return mem_printf("%.*s/%s", *head ? (int)(strrchr(head, '/') - head) : 0, head, path + end);
	return mem_printf("%s/%.*s%s", text[0] == '/' ? "" : head, (int)length, text, path + end);
}

/* As realpath, but each step can be seen at once, and a failure leaves the rest of the path as it is. */
static void follow_links(struct search *search)
{
	struct statfs system;

	for (size_t end = 0, steps = 0; search->path[end] && steps < MAX_LINKS;) {
		end += 1 + strcspn(search->path + end + 1, "/");
		AUTO_FREE char *simpler = simplify(search->path, end);

		if (!simpler && errno != EINVAL)
			break;
		if (!simpler)
			continue;
		AUTO_FREE char *next = absolute_path(simpler);
		pthread_mutex_lock(&search->lock);
		snprintf(search->path, sizeof(search->path), "%s", next);
		pthread_mutex_unlock(&search->lock);
		end = 0;
		steps++;
	}
	search->remote = statfs(search->path, &system) < 0 || !root_is_local(&system);
}

static void *search_thread(void *search)
{
	follow_links(search);
	let_go(search);
	return NULL;
}

int root_find(struct root *root, const char *address, uint64_t timeout)
{
	struct timespec deadline;
	pthread_t thread;
	bool late = false;

	root->path = absolute_path(address);
	if (!root->path)
		return -errno;
	struct search *search = mem_new(struct search);
	pthread_mutex_init(&search->lock, NULL);
	snprintf(search->path, sizeof(search->path), "%s", root->path);
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += (time_t)divide_up(timeout, SECOND);
	if (thread_start(&thread, search_thread, search) < 0) {
		follow_links(search);
		search->half_done = true;
	} else {
		late = pthread_timedjoin_np(thread, NULL, &deadline) != 0;
	}

	pthread_mutex_lock(&search->lock);
	root->real_path = mem_string(search->path);
	pthread_mutex_unlock(&search->lock);
	root->remote = late || search->remote;
	if (late)
		pthread_detach(thread);
	let_go(search);
	return late ? -ETIMEDOUT : 0;
}
