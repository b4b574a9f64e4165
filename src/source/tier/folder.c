/* A folder as the tier's storage. A cluster file system can hang for good, so its calls run on threads that
 * serve nothing else and that nobody waits for: the last one to end frees what they share. */
#include <errno.h>
#include <grp.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/thread.h"
#include "source/local/root.h"
#include "source/tier/files.h"

#define MAX_THREADS 32
#define IDLE_SECONDS 5

struct job {
	struct storage_request request;
	struct list link;
	bool taken;
	int status;
	struct error why;
};

struct folder {
	struct storage storage;
	struct loop_watch *watch;
	struct files *files;
	int eventfd; /* says that `finished` isn't empty */

	pthread_mutex_t lock; /* guards the rest, and each job's `link` and `taken` */
	pthread_cond_t work;
	struct list queued, finished;
	unsigned threads, idle, backlog;
	bool closed;
};

static struct folder *folder_of(struct storage *storage)
{
	return container_of(storage, struct folder, storage);
}

static void destroy(struct folder *f)
{
	list_for_each (link, &f->finished)
		storage_request_free(&container_of(link, struct job, link)->request);
	files_free(f->files);
	close(f->eventfd);
	pthread_cond_destroy(&f->work);
	pthread_mutex_destroy(&f->lock);
	free(f);
}

/* These three run with the lock held. */
static void dequeue(struct folder *f, struct job *job)
{
	list_remove(&job->link);
	job->taken = true;
	f->backlog--;
}

static void hand_back(struct folder *f, struct job *job)
{
	if (list_empty(&f->finished))
		eventfd_write(f->eventfd, 1);
	list_append(&f->finished, &job->link);
}

static bool wait_for_job(struct folder *f)
{
	struct timespec until;
	int status = 0;

	clock_gettime(CLOCK_REALTIME, &until);
	until.tv_sec += IDLE_SECONDS;
	f->idle++;
	while (!f->backlog && !f->closed && status == 0)
		status = pthread_cond_timedwait(&f->work, &f->lock, &until);
	f->idle--;
	return f->backlog;
}

static void *work(void *argument)
{
	struct folder *f = argument;

	pthread_mutex_lock(&f->lock);
	do {
		while (wait_for_job(f)) {
			struct job *job = list_first(&f->queued, struct job, link);

			dequeue(f, job);
			pthread_mutex_unlock(&f->lock);
			job->status = files_run(f->files, &job->request, &job->why);
			pthread_mutex_lock(&f->lock);
			hand_back(f, job);
		}
		if (f->threads == 1) {
			pthread_mutex_unlock(&f->lock);
			files_rest(f->files);
			pthread_mutex_lock(&f->lock);
		}
	} while (f->backlog);
	bool last = --f->threads == 0 && f->closed;

	pthread_mutex_unlock(&f->lock);
	if (last)
		destroy(f);
	return NULL;
}

static void folder_start(struct storage *storage, struct storage_request *request)
{
	struct folder *f = folder_of(storage);
	struct job *job = container_of(request, struct job, request);
	pthread_t thread;

	pthread_mutex_lock(&f->lock);
	(request->urgent ? list_prepend : list_append)(&f->queued, &job->link);
	/* With no thread to be had, the request times out. */
	if (++f->backlog > f->idle && f->threads < MAX_THREADS && thread_start(&thread, work, f) == 0) {
		pthread_detach(thread);
		f->threads++;
	}
	pthread_mutex_unlock(&f->lock);
	pthread_cond_signal(&f->work);
}

static bool folder_cancel(struct storage *storage, struct storage_request *request)
{
	struct folder *f = folder_of(storage);
	struct job *job = container_of(request, struct job, request);

	pthread_mutex_lock(&f->lock);
	bool in_time = !job->taken;

	if (in_time)
		dequeue(f, job);
	pthread_mutex_unlock(&f->lock);
	return in_time;
}

static void collect(void *context, unsigned events UNUSED)
{
	struct folder *f = context;
	struct list jobs;
	eventfd_t ignored;

	list_init(&jobs);
	pthread_mutex_lock(&f->lock);
	eventfd_read(f->eventfd, &ignored);
	list_for_each (link, &f->finished) {
		list_remove(link);
		list_append(&jobs, link);
	}
	pthread_mutex_unlock(&f->lock);
	list_for_each (link, &jobs) {
		struct job *job = container_of(link, struct job, link);

		storage_finish(&job->request, job->status, job->why.text);
	}
}

static void folder_close(struct storage *storage)
{
	struct folder *f = folder_of(storage);

	loop_watch_remove(f->watch);
	pthread_mutex_lock(&f->lock);
	bool last = f->threads == 0;

	f->closed = true;
	pthread_cond_broadcast(&f->work);
	pthread_mutex_unlock(&f->lock);
	if (last)
		destroy(f);
}

static int find_group(const char *name, gid_t *group, struct error *error)
{
	const struct group *found = getgrnam(name);
	char *end;
	unsigned long number = strtoul(name, &end, 10);

	if (!found && (end == name || *end || number >= FILES_PRIVATE))
		return error_set(error, -EINVAL, "there is no group '%s'; id -Gn lists yours", name);
	*group = found ? found->gr_gid : (gid_t)number;
	if (geteuid() != 0 && *group != getegid() && !group_member(*group))
		return error_set(error, -EPERM, "you aren't in the group '%s'; id -Gn lists yours", name);
	return 0;
}

int folder_storage_open(const struct tier_config *config, struct storage **storage, struct error *error)
{
	static const struct storage_type type = {sizeof(struct job), folder_start, folder_cancel,
	                                         folder_close};
	const struct tier_options *options = config->options;
	gid_t group = FILES_PRIVATE;
	int status = options->group ? find_group(options->group, &group, error) : 0;

	if (status < 0)
		return status;
	struct root root = {0};
	status = root_find(&root, options->address, SECOND);
	AUTO_FREE char *path = root.path;
	AUTO_FREE char *real_path = root.real_path;
	if (status < 0 && status != -ETIMEDOUT)
		return error_set(error, status, "--shared-cache %s: %s", options->address, strerror(-status));
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (fd < 0)
		return error_set(error, -errno, "can't make an eventfd: %s", strerror(errno));

	struct folder *f = mem_new(struct folder);
	storage_init(&f->storage, &type, config, path);
	f->storage.identity = mem_printf("%s/" TIER_FORMAT, real_path);
	f->files = files_new(path, group);
	f->eventfd = fd;
	f->watch = loop_watch_add(config->loop, fd, POLLIN, collect, f);
	pthread_mutex_init(&f->lock, NULL);
	pthread_cond_init(&f->work, NULL);
	list_init(&f->queued);
	list_init(&f->finished);
	*storage = &f->storage;
	return 0;
}
