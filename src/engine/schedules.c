/* The schedules' life cycle: mapping, naming, replacing and dropping them. follow.h does the following. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "engine/state.h"

#define MAX_ENTRIES (UINT64_C(1) << 32)

_Static_assert(FOLLOW_MAX_TRACKS <= METRICS_MAX_SCHEDULES, "each slot is reported");

static size_t mapped_size(uint64_t capacity)
{
	return sizeof(struct schedule) + capacity * sizeof(uint32_t);
}

static void unmap(struct engine *e, int slot)
{
	const struct track *track = &e->follower.tracks[slot];

	munmap(track->schedule, mapped_size(track->capacity));
	follow_remove(&e->follower, slot);
}

static void report(struct engine *e, int slot)
{
	const struct track *t = &e->follower.tracks[slot];
	const struct schedule *s = t->schedule;
	char path[INDEX_PATH_SIZE];
	struct metrics_schedule status = {
	    .serial = t->serial,
	    .rank = s->rank,
	    .world_size = s->world_size,
	    .epoch = t->epoch,
	    .position = t->position,
	    .length = t->published,
	    .epoch_position = t->position - min_u64(t->position, t->epoch_start),
	    .epoch_length = t->epoch_end - t->epoch_start,
	    .lead = t->cursor - min_u64(t->cursor, t->position),
	    .predicted = t->predicted,
	    .strayed = t->strayed,
	};

	index_path(&e->index, t->folder, path);
	snprintf(status.folder, sizeof(status.folder), "%s", path);
	memcpy(status.publisher, s->publisher, sizeof(status.publisher) - 1);
	memcpy(status.origin, s->origin, sizeof(status.origin) - 1);
	metrics_schedule(e->config.metrics, slot, &status);
}

static void drop(struct engine *e, int slot)
{
	report(e, slot);
	unmap(e, slot);
	metrics_schedule(e->config.metrics, slot, NULL);
	e->config.schedule_dropped(e->config.context, slot);
}

void engine_withdraw(struct engine *e, uint32_t folder, uint32_t rank, const char *publisher)
{
	engine_drain_ring(e);
	for (int slot = 0; slot < e->follower.slots; slot++) {
		const struct track *t = &e->follower.tracks[slot];

		if (t->schedule && t->folder == folder && t->schedule->rank == rank &&
		    strncmp(t->schedule->publisher, publisher, sizeof(t->schedule->publisher) - 1) == 0)
			drop(e, slot);
	}
	prefetch_soon(e);
}

static bool is_running(int32_t pid)
{
	return pid > 0 && (kill(pid, 0) == 0 || errno == EPERM);
}

void schedules_check(struct engine *e)
{
	for (int slot = 0; slot < e->follower.slots; slot++) {
		if (!e->follower.tracks[slot].schedule)
			continue;
		if (e->owners[slot] && !is_running(e->owners[slot]))
			drop(e, slot);
		else
			report(e, slot);
	}
}

void schedules_free(struct engine *e)
{
	while (e->follower.slots)
		unmap(e, e->follower.slots - 1);
}

/* A free slot; or else the oldest schedule's, since a schedule is only a hint and the newest is the best. */
static int make_slot(struct engine *e)
{
	int oldest = 0;

	for (int slot = 0; slot < FOLLOW_MAX_TRACKS; slot++) {
		if (!e->follower.tracks[slot].schedule)
			return slot;
		if (e->follower.tracks[slot].serial < e->follower.tracks[oldest].serial)
			oldest = slot;
	}
	drop(e, oldest);
	return oldest;
}

int engine_publish(struct engine *e, int fd, int slot, struct error *error)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat info;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &info) < 0 ||
	    (size_t)info.st_size < sizeof(struct schedule))
		return error_set(error, -EBADMSG, "that isn't a schedule; publish one through libmds");
	uint64_t capacity =
	    min_u64(((size_t)info.st_size - sizeof(struct schedule)) / sizeof(uint32_t), MAX_ENTRIES);
	struct schedule *schedule =
	    mmap(NULL, mapped_size(capacity), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (schedule == MAP_FAILED)
		return error_set(error, -errno, "can't map the schedule: %s", strerror(errno));

	uint32_t folder = schedule->folder;
	char publisher[sizeof(schedule->publisher)] = "";
	if (memcmp(schedule->magic, SCHEDULE_MAGIC, sizeof(schedule->magic)) != 0 ||
	    schedule->version != SCHEDULE_VERSION || folder >= e->index.count) {
		munmap(schedule, mapped_size(capacity));
		return error_set(
		    error, -EBADMSG,
		    "the schedule is damaged, or from a later libmds; mount with the same version");
	}
	if (slot < 0) {
		memcpy(publisher, schedule->publisher, sizeof(publisher) - 1);
		engine_withdraw(e, folder, schedule->rank, publisher);
		slot = make_slot(e);
	}
	/* An owner that we can't see is in another PID namespace. */
	e->owners[slot] = is_running(schedule->owner) ? schedule->owner : 0;
	follow_add(&e->follower, slot, schedule, capacity, folder);
	report(e, slot);
	prefetch_soon(e);
	return slot;
}
