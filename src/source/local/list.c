/* Listing a plain folder, on the pool. One job reads a batch of names and the next job carries on from there,
 * while the batch is examined; so a huge folder on NFS has many stats in flight, and memory stays bounded. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "source/local/local.h"

#define BATCH_NAMES 512
#define BATCHES_AT_ONCE 16
/* Each holds a descriptor. */
#define LISTINGS_AT_ONCE 32

struct listing {
	struct list link; /* while waiting for its turn */
	struct local *local;
	struct source_list *request;
	char *path;
	DIR *stream; /* advanced by one job at a time */
	size_t batches;
	bool probe, reading, at_end;
	int status;
	struct error why;
};

struct batch {
	struct loop_job job;
	struct listing *listing;
	char *names[BATCH_NAMES];
	struct source_entry entries[BATCH_NAMES]; /* `name` is NULL for one that vanished */
	size_t count;
	bool last, examined;
	int status;
	const char *culprit;
};

static void describe(struct source_entry *entry, const struct stat *status)
{
	entry->kind = S_ISREG(status->st_mode)   ? SOURCE_FILE
	              : S_ISDIR(status->st_mode) ? SOURCE_FOLDER
	                                         : SOURCE_BROKEN;
	entry->size = entry->kind == SOURCE_FILE ? (uint64_t)status->st_size : 0;
	entry->version = local_version(status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
	entry->mtime = (int64_t)entry->version;
}

static int examine(const struct listing *l, const char *name, struct source_entry *entry)
{
	struct stat status;

	if (fstatat(dirfd(l->stream), name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : -errno;
	bool link = S_ISLNK(status.st_mode);

	entry->name = name;
	if (link && fstatat(dirfd(l->stream), name, &status, 0) < 0) {
		/* A link that leads nowhere is a broken entry, but a failing disk could be hiding a folder.
		 */
		if (errno == EACCES)
			log_line("%s/%s: cannot follow this link: permission denied", l->path, name);
		else if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
			return -errno;
	}
	describe(entry, &status);
	if (link && entry->kind == SOURCE_FOLDER) {
		AUTO_FREE char *path = mem_printf("%s/%s", l->path, name);

		if (!(entry->real_path = realpath(path, NULL)))
			return -errno;
	}
	return 0;
}

static void examine_batch(struct loop_job *job)
{
	struct batch *b = container_of(job, struct batch, job);

	for (size_t i = 0; i < b->count && b->status == 0; i++) {
		b->status = examine(b->listing, b->names[i], &b->entries[i]);
		b->culprit = b->status < 0 ? b->names[i] : NULL;
	}
	b->examined = true;
}

static void read_names(struct loop_job *job)
{
	struct batch *b = container_of(job, struct batch, job);
	struct listing *l = b->listing;

	if (!l->stream && !(l->stream = opendir(l->path))) {
		b->status = -errno;
		b->last = b->examined = true;
		return;
	}
	while (!b->last && b->count < BATCH_NAMES) {
		errno = 0;
		const struct dirent *found = readdir(l->stream);

		if (!found) {
			b->status = -errno;
			b->last = true;
		} else if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0) {
			b->names[b->count++] = mem_string(found->d_name);
		}
	}
	if (b->last)
		examine_batch(job);
}

static void probe_root(struct loop_job *job)
{
	struct batch *b = container_of(job, struct batch, job);
	const char *path = b->listing->path;
	struct stat status;

	b->last = b->examined = true;
	b->count = 1;
	if (stat(path, &status) < 0 || !(b->entries[0].real_path = realpath(path, NULL))) {
		b->status = -errno;
		return;
	}
	b->entries[0].name = strrchr(path, '/') + 1;
	describe(&b->entries[0], &status);
}

static void explain(struct listing *l, int status, const char *name)
{
	l->status = status;
	if (l->probe && status == -ENOENT)
		error_set(&l->why, status, "%s: no such file or folder", l->path);
	else if (name)
		error_set(&l->why, status, "cannot list %s: %s: %s", l->path, name, strerror(-status));
	else
		error_set(&l->why, status, "cannot list %s: %s", l->path, strerror(-status));
}

static void report_batch(struct batch *b)
{
	struct listing *l = b->listing;

	if (l->status == 0 && (b->status < 0 || l->local->closing))
		explain(l, l->local->closing ? -ECANCELED : b->status, b->culprit);
	for (size_t i = 0; i < b->count; i++) {
		if (l->status == 0 && b->entries[i].name)
			l->request->entry(l->request, &b->entries[i]);
		free((char *)b->entries[i].real_path);
		free(b->names[i]);
	}
	free(b);
	l->batches--;
}

static void batch_done(struct loop_job *job);

static void start_batch(struct listing *l)
{
	struct batch *b = mem_new(struct batch);

	b->job = (struct loop_job){.run = l->probe ? probe_root : read_names, .done = batch_done};
	b->listing = l;
	l->reading = true;
	l->batches++;
	loop_work(l->local->config.loop, &b->job);
}

static void start_listings(struct local *local)
{
	while (local->listings < LISTINGS_AT_ONCE && !list_empty(&local->waiting_listings)) {
		struct listing *l = list_first(&local->waiting_listings, struct listing, link);

		list_remove(&l->link);
		local->listings++;
		start_batch(l);
	}
}

static void finish_listing(struct listing *l)
{
	struct local *local = l->local;

	if (l->stream)
		closedir(l->stream);
	l->request->done(l->request, l->status, l->status < 0 ? l->why.text : NULL);
	free(l->path);
	free(l);
	local->listings--;
	start_listings(local);
}

static void batch_done(struct loop_job *job)
{
	struct batch *b = container_of(job, struct batch, job);
	struct listing *l = b->listing;

	if (job->run != examine_batch) {
		l->reading = false;
		l->at_end = b->last;
	}
	if (b->examined) {
		report_batch(b);
	} else {
		job->run = examine_batch;
		loop_work(l->local->config.loop, job);
	}
	if (!l->reading && !l->at_end && l->status == 0 && l->batches < BATCHES_AT_ONCE)
		start_batch(l);
	if (!l->batches)
		finish_listing(l);
}

static void queue_listing(struct local *local, struct source_list *request, bool probe)
{
	struct listing *l = mem_new(struct listing);

	l->local = local;
	l->request = request;
	l->probe = probe;
	l->path = local_full_path(local, probe ? "" : request->path);
	list_append(&local->waiting_listings, &l->link);
	start_listings(local);
}

void local_probe(struct source *source, struct source_list *request)
{
	queue_listing(local_of(source), request, true);
}

void local_list(struct source *source, struct source_list *request)
{
	queue_listing(local_of(source), request, false);
}
