#include "changes/layer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "changes/copy.h"
#include "changes/folder.h"

#define POLL (250 * MILLISECOND)
#define WAITING_POLL (20 * MILLISECOND)
/* A mount that takes longer to notice is taken for dead. */
#define MAX_WAIT (10 * SECOND)
#define LEFTOVER_SECONDS (24 * 3600)
#define ID_SIZE 17

struct snapshot {
	struct index index;
	struct snapshot *older;
};

/* There is one job at a time, and what follows `job` is that job's while it runs. */
struct layer {
	struct layer_config config;
	struct changes_state *state;
	struct snapshot *snapshot;
	_Atomic unsigned users; /* see layer_retain */
	char id[ID_SIZE];
	struct list beginning, copies;
	uint64_t started, copies_made;
	struct loop_timer timer;
	bool busy, stopping;

	struct loop_job job;
	const struct index *index;
	bool wanted; /* somebody waits to make a change */
	bool swept, noticed, complained;
	uint64_t waiting_since;
	int status;
};

/* The same for a later mount in this one's place, which so clears up after it. */
static void make_id(const struct shared *shared, char id[ID_SIZE])
{
	char host[HOST_NAME_MAX + 1] = "";
	struct stat namespace = {0};

	gethostname(host, sizeof(host) - 1);
	stat("/proc/self/ns/mnt", &namespace);
	AUTO_FREE char *place =
	    mem_printf("%s %ju %s", host, (uintmax_t) namespace.st_ino, shared->mount_point);
	snprintf(id, ID_SIZE, "%016" PRIx64, (uint64_t)XXH3_64bits(place, strlen(place)));
}

/* Opening the folder makes an NFS client ask the server about it. */
static bool has_files(const struct changes_state *state)
{
	AUTO_CLOSE int folder = open(state->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return folder >= 0 && faccessat(folder, CHANGES_FILES, F_OK, 0) == 0;
}

static int start_waiting(const struct changes_state *state, const char *id)
{
	AUTO_FREE char *folder = mem_printf("%s/" CHANGES_WAITING, state->folder);
	AUTO_FREE char *path = mem_printf("%s/%s", folder, id);
	int status = -ENOENT;

	/* A mount that ends removes the folders if they are empty. */
	for (int attempt = 0; status == -ENOENT && attempt < 10; attempt++) {
		status = file_make_folders(folder, 0700);
		AUTO_CLOSE int fd = status < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
		if (status == 0 && fd < 0)
			status = -errno;
	}
	return status;
}

static void stop_waiting(const struct changes_state *state, const char *id)
{
	AUTO_FREE char *path = mem_printf("%s/" CHANGES_WAITING "/%s", state->folder, id);

	unlink(path);
	*strrchr(path, '/') = '\0';
	rmdir(path);
}

/* A source that was only read leaves no folder behind. */
static void leave(const struct changes_state *state, const char *id)
{
	stop_waiting(state, id);
	rmdir(state->folder);
}

static bool is_below(const char *path, const char *folder)
{
	return strncmp(path, folder, strlen(folder)) == 0 && path[strlen(folder)] == '/';
}

/* Those whose clients may answer from memory what another machine has changed. Lustre, GPFS and Ceph don't.
 */
static bool caches_loosely(const char *path)
{
	static const uint32_t magics[] = {0x6969 /* NFS */, 0xff534d42 /* CIFS */, 0xfe534d42 /* SMB2 */,
	                                  0x01021997 /* 9P */, 0x65735546 /* FUSE */};
	struct statfs info = {0};

	statfs(path, &info);
	for (size_t i = 0; i < ARRAY_SIZE(magics); i++)
		if ((uint32_t)info.f_type == magics[i])
			return true;
	return false;
}

int layer_set_up(struct shared *shared, const char *chosen, const char *identity, struct error *error)
{
	struct changes_state *state = &shared->changes;
	char id[ID_SIZE], name[PATH_MAX];
	int status = changes_locate(chosen, XXH3_64bits(identity, strlen(identity)), state->folder, error);

	if (status < 0)
		return status;
	/* A source that holds the default folder is served read-only. */
	if (!chosen && is_below(state->folder, identity))
		return 0;
	if (is_below(state->folder, shared->mount_point) || is_below(state->folder, identity))
		return error_set(error, -EINVAL,
		                 "changes can't be kept inside %s; choose another folder with --changes-dir",
		                 is_below(state->folder, identity) ? "the source" : "the mount");
	status = changes_read_format(state->folder, name, error);
	if (status < 0)
		return status;
	make_id(shared, id);
	status = start_waiting(state, id);
	/* A job that only reads must not fail for a home folder that is full or read-only. */
	if (status < 0 && chosen && status != -ENOSPC && status != -EDQUOT && !has_files(state))
		return error_set(error, status, "--changes-dir %s: %s; name a folder that you can write",
		                 chosen, strerror(-status));
	state->writable = true;
	state->chosen = chosen;
	state->remote = caches_loosely(state->folder);
	leave(state, id);
	return 0;
}

/* Removes this mount's files whose names go on with `kind` and a number below `end`, and anybody's that have
 * long lain untouched. */
static void sweep_work(const struct layer *layer, const char *kind, uint64_t end)
{
	AUTO_FREE char *path = mem_printf("%s/" CHANGES_WORK, layer->state->folder);
	AUTO_FREE char *prefix = mem_printf("%s.%s", layer->id, kind);
	DIR *listing = file_list(AT_FDCWD, path);
	struct stat info;

	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if ((strncmp(entry->d_name, prefix, strlen(prefix)) == 0 &&
		     strtoull(strrchr(entry->d_name, '.') + 1, NULL, 16) < end) ||
		    (fstatat(dirfd(listing), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
		     S_ISREG(info.st_mode) && info.st_ctime < time(NULL) - LEFTOVER_SECONDS))
			unlinkat(dirfd(listing), entry->d_name, 0);
	if (listing)
		closedir(listing);
}

/* 0 once no mount is waiting, and until then -EINPROGRESS. */
static int check_others(struct layer *layer)
{
	AUTO_FREE char *path = mem_printf("%s/" CHANGES_WAITING, layer->state->folder);
	DIR *listing = file_list(AT_FDCWD, path);
	bool any = false;

	for (struct dirent *entry; listing && !any && (entry = readdir(listing));)
		any = entry->d_name[0] != '.';
	if (listing)
		closedir(listing);
	if (any && clock_now() - layer->waiting_since < MAX_WAIT)
		return -EINPROGRESS;
	if (any) {
		log_line("%s: a mount that shares this folder doesn't answer, and is taken for dead",
		         layer->state->folder);
		file_remove_tree(AT_FDCWD, path);
	}
	return 0;
}

static void look(struct loop_job *job)
{
	struct layer *layer = container_of(job, struct layer, job);
	struct changes_state *state = layer->state;

	layer->status = 0;
	if (!layer->swept && layer->config.restarted)
		sweep_work(layer, "copy", layer->started);
	else if (!layer->swept)
		sweep_work(layer, "", UINT64_MAX);
	layer->swept = true;
	if (layer->wanted && !layer->waiting_since) {
		layer->status = changes_create(state->folder, layer->config.shared->source_name);
		layer->waiting_since = layer->status == 0 ? clock_now() : 0;
	}
	if (state->present && !layer->noticed) {
		layer->config.forget(layer->config.context, layer->index);
		stop_waiting(state, layer->id);
		layer->noticed = true;
	}
	if (!state->present && (layer->waiting_since || has_files(state)))
		layer->status = -EAGAIN;
	else if (layer->wanted && layer->status == 0)
		layer->status = check_others(layer);
}

static void free_snapshots(struct snapshot **first)
{
	for (struct snapshot *snapshot; (snapshot = *first); free(snapshot)) {
		*first = snapshot->older;
		index_unmap(&snapshot->index);
	}
}

static void drop_older_snapshots(struct layer *layer)
{
	if (!layer->users && !layer->busy && list_empty(&layer->copies))
		free_snapshots(&layer->snapshot->older);
}

static void start_looking(struct loop_timer *timer)
{
	struct layer *layer = container_of(timer, struct layer, timer);

	layer->busy = true;
	layer->wanted = !list_empty(&layer->beginning);
	layer->index = &layer->snapshot->index;
	loop_work(layer->config.loop, &layer->job);
}

static void end_beginning(struct layer *layer)
{
	if (layer->status < 0 && !layer->complained)
		log_line("can't keep changes in %s: %s; choose another folder with --changes-dir",
		         layer->state->folder, strerror(-layer->status));
	layer->complained |= layer->status < 0;
	layer->state->begun = layer->status == 0;
	layer->state->failure = -layer->status;
	layer_wake(&layer->beginning, layer->status);
}

static void looked(struct loop_job *job)
{
	struct layer *layer = container_of(job, struct layer, job);
	bool found = layer->status == -EAGAIN, others_wait = layer->status == -EINPROGRESS;

	/* Set on this thread, so that no answer given without it is still on its way when the kernel forgets.
	 */
	if (found)
		layer->state->present = true;
	else if (layer->wanted && !others_wait)
		end_beginning(layer);
	layer->busy = false;
	drop_older_snapshots(layer);
	if (layer->stopping)
		return;
	if (found || !list_empty(&layer->beginning))
		loop_timer_start(layer->config.loop, &layer->timer, others_wait ? WAITING_POLL : 0);
	else if (!layer->noticed)
		loop_timer_start(layer->config.loop, &layer->timer, POLL);
}

struct layer *layer_new(const struct layer_config *config)
{
	struct layer *layer = mem_new(struct layer);

	layer->config = *config;
	layer->started = clock_now();
	layer->state = &config->shared->changes;
	layer->timer.fire = start_looking;
	layer->job = (struct loop_job){.run = look, .done = looked};
	list_init(&layer->beginning);
	list_init(&layer->copies);
	make_id(config->shared, layer->id);
	if (!config->restarted) {
		start_waiting(layer->state, layer->id);
		layer->noticed = has_files(layer->state);
		layer->state->present = layer->noticed;
		if (layer->noticed)
			stop_waiting(layer->state, layer->id);
	}
	loop_timer_start(config->loop, &layer->timer, 0);
	return layer;
}

void layer_stop(struct layer *layer)
{
	if (!layer)
		return;
	layer->stopping = true;
	loop_timer_stop(layer->config.loop, &layer->timer);
	while (layer->busy)
		loop_run_once(layer->config.loop);
}

void layer_free(struct layer *layer)
{
	if (!layer)
		return;
	copy_abandon_all(&layer->copies);
	while (!list_empty(&layer->copies))
		loop_run_once(layer->config.loop);
	sweep_work(layer, "", UINT64_MAX);
	leave(layer->state, layer->id);
	free_snapshots(&layer->snapshot);
	free(layer);
}

int layer_set_index(struct layer *layer, int index_fd)
{
	struct snapshot *snapshot = mem_new(struct snapshot);
	int status = index_map(&snapshot->index, index_fd);

	if (status < 0) {
		free(snapshot);
		return status;
	}
	snapshot->older = layer->snapshot;
	layer->snapshot = snapshot;
	drop_older_snapshots(layer);
	return 0;
}

void layer_retain(struct layer *layer)
{
	layer->users++;
}

void layer_release(struct layer *layer)
{
	if (--layer->users == 0)
		drop_older_snapshots(layer);
}

struct overlay layer_overlay(const struct layer *layer)
{
	return (struct overlay){&layer->snapshot->index, layer->state};
}

static void work_path(const struct layer *layer, const char *kind, uint64_t number, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.2048s/" CHANGES_WORK "/%s.%s.%" PRIx64, layer->state->folder, layer->id,
	         kind, number);
}

void layer_orphan_path(const struct layer *layer, uint64_t number, char path[PATH_MAX])
{
	work_path(layer, "open", number, path);
}

void layer_begin(struct layer *layer, struct layer_wait *wait)
{
	list_append(&layer->beginning, &wait->link);
	if (!layer->busy && !layer->stopping)
		loop_timer_start(layer->config.loop, &layer->timer, 0);
}

void layer_copy(struct layer *layer, const struct layer_copy *copy, struct layer_wait *wait)
{
	char temporary[PATH_MAX], orphan[PATH_MAX];

	work_path(layer, "copy", clock_now() + layer->copies_made++, temporary);
	layer_orphan_path(layer, copy->orphan, orphan);
	copy_start(&layer->copies,
	           &(struct copy_config){layer->config.loop, layer->config.engine, layer_overlay(layer),
	                                 temporary, orphan},
	           copy, wait);
}

void layer_note_renamed(struct layer *layer, uint64_t real_inode)
{
	layer->state->renamed[layer->state->renamed_count % CHANGES_MAX_RENAMED] = real_inode;
	layer->state->renamed_count++;
}
