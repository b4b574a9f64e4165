#include "engine/engine.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "engine/state.h"

#define TICK (250 * MILLISECOND)
/* Long enough for the fill to start once a schedule's readers have stopped. */
#define ACTIVE_FOR (2 * SECOND)
#define HOLDING_TICK (5 * SECOND)
#define RING_POLL (4 * MILLISECOND)
#define RING_AWAKE_FOR (500 * MILLISECOND)
#define LOG_LINES_A_MINUTE 50
#define MAX_DEFAULT_MEMORY (4 * GIB)

void engine_log(struct engine *e, uint32_t node, const char *what)
{
	char path[INDEX_PATH_SIZE];
	uint64_t now = clock_now();

	if (now >= e->log_period_end) {
		e->log_period_end = now + 60 * SECOND;
		e->log_lines = 0;
	}
	if (++e->log_lines > LOG_LINES_A_MINUTE)
		return;
	index_path(&e->index, node, path);
	log_line("%s/%s: %s%s", e->config.shared->mount_point, path, what,
	         e->log_lines == LOG_LINES_A_MINUTE ? " (and no more such lines this minute)" : "");
}

void engine_trace(struct engine *e, const char *what, uint32_t node, uint32_t reader, uint64_t bytes,
                  uint64_t start, uint64_t end)
{
	char path[INDEX_PATH_SIZE];

	if (!metrics_tracing(e->config.metrics))
		return;
	index_path(&e->index, node, path);
	metrics_trace(e->config.metrics, what, path, reader, bytes, start, end);
}

static void count_noted_open(struct engine *e, uint32_t node, uint32_t reader, uint64_t now)
{
	struct metrics_open open = {.reader = reader,
	                            .outcome = OPEN_HIT,
	                            .cause = CAUSE_DISK,
	                            .schedule = -1,
	                            .start = now,
	                            .end = now};

	if (node < e->index.count && e->index.nodes[node].kind == INDEX_FILE) {
		open.schedule = prefetch_note_open(e, node, reader, true, now);
		open.epoch = open.schedule < 0 ? 0 : e->follower.tracks[open.schedule].epoch;
		open.bytes = e->index.nodes[node].size;
		engine_trace(e, "open", node, reader, open.bytes, now, now);
	}
	metrics_open(e->config.metrics, &open);
}

void engine_drain_ring(struct engine *e)
{
	struct shared *shared = e->config.shared;
	uint64_t head = atomic_load(&shared->ring_head);

	if (shared->ring_tail == head)
		return;
	uint64_t now = e->ring_active_at = clock_now();
	if (head - shared->ring_tail > UINT32_MAX)
		shared->ring_tail = head; /* a stray write, not a backlog */
	for (; shared->ring_tail != head; shared->ring_tail++) {
		uint64_t entry = atomic_load_explicit(&shared->ring[shared->ring_tail % SHARED_RING_SIZE],
		                                      memory_order_acquire);
		bool written = entry >> 52 == shared_ring_lap(shared->ring_tail);

		/* Its writer is between two instructions, or was killed there. */
		if (!written && head - shared->ring_tail < SHARED_RING_SIZE / 2) {
			e->ring_stuck_since = e->ring_stuck_since ? e->ring_stuck_since : now;
			if (now - e->ring_stuck_since < 50 * MILLISECOND)
				return;
		}
		e->ring_stuck_since = 0;
		count_noted_open(e, written ? entry & (INDEX_MAX_NODES - 1) : INDEX_NONE,
		                 written ? entry >> 30 & 0x3fffff : 0, now);
	}
}

static void poll_ring(struct loop_timer *timer)
{
	struct engine *e = container_of(timer, struct engine, ring_timer);
	struct shared *shared = e->config.shared;

	engine_drain_ring(e);
	if (clock_now() - e->ring_active_at > RING_AWAKE_FOR) {
		atomic_store(&shared->ring_asleep, true);
		if (atomic_load(&shared->ring_head) == shared->ring_tail)
			return;
	}
	loop_timer_start(e->config.loop, timer, RING_POLL);
}

void engine_wake(struct engine *e)
{
	e->ring_active_at = clock_now();
	atomic_store(&e->config.shared->ring_asleep, false);
	poll_ring(&e->ring_timer);
	prefetch_soon(e);
}

struct metrics *engine_metrics(struct engine *e)
{
	struct cache_usage usage = cache_usage(e->config.cache);
	struct metrics_values *values = e->values;

	engine_drain_ring(e);
	schedules_check(e);
	values->files = e->index.header->files;
	values->dataset_bytes = e->index.header->bytes;
	values->cache_bytes = usage.own;
	values->cache_limit = usage.limit;
	values->staged_bytes = e->fetches.unkept_bytes;
	values->depth = e->depth.reads;
	values->evictions += usage.evictions - e->room.evictions_by_cache;
	e->room.evictions_by_cache = usage.evictions;
	metrics_tick(e->config.metrics, clock_now());
	return e->config.metrics;
}

static void tick(struct loop_timer *timer)
{
	struct engine *e = container_of(timer, struct engine, tick);
	uint64_t now = clock_now();

	if (e->active || e->fetches.running)
		e->active_at = now;
	if (!e->values->source.down)
		e->descriptors.up_at = now;
	engine_metrics(e);
	fetch_expire(e, now, false);
	warm_report(e, true);
	e->ticking = now - e->active_at < ACTIVE_FOR || !list_empty(&e->warms);
	if (e->ticking) {
		prefetch_soon(e);
		loop_timer_start(e->config.loop, timer, TICK);
	} else if (e->fetches.count) {
		loop_timer_start(e->config.loop, timer, HOLDING_TICK);
	}
	e->active = false;
}

void engine_note_activity(struct engine *e)
{
	e->active = true;
	if (!e->ticking && !e->closing) {
		e->ticking = true;
		loop_timer_start(e->config.loop, &e->tick, TICK);
	}
}

/* An eighth of the machine's memory, or of the job's if it has a limit. */
static uint64_t default_memory(void)
{
	uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	AUTO_CLOSE int groups = open("/proc/self/cgroup", O_RDONLY | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = {0};
	char *group = groups >= 0 && file_read_all(groups, &text) == 0 ? strstr(text.data, "0::/") : NULL;

	for (char *end = group ? strchrnul(group, '\n') : NULL; end; end = strrchr(group, '/')) {
		*end = '\0';
		AUTO_FREE char *path = mem_printf("/sys/fs/cgroup%s/memory.max", group + strlen("0::"));
		AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
		char limit[32] = "";

		if (fd >= 0 && read(fd, limit, sizeof(limit) - 1) > 0 && strtoull(limit, NULL, 10) > 0)
			bytes = min_u64(bytes, strtoull(limit, NULL, 10));
	}
	return min_u64(bytes / 8, MAX_DEFAULT_MEMORY);
}

int engine_set_index(struct engine *e, int index_fd)
{
	struct index index;
	int fd = fcntl(index_fd, F_DUPFD_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	int status = index_map(&index, fd);
	if (status < 0) {
		close(fd);
		return status;
	}
	index_unmap(&e->index);
	file_close_variable(&e->index_fd);
	e->index = index;
	e->index_fd = fd;
	keep_grow(&e->keep, index.count);
	fill_restart(e);
	room_survey(e);
	return 0;
}

const struct index *engine_index(const struct engine *e)
{
	return &e->index;
}

int engine_new(const struct engine_config *config, int index_fd, struct engine **engine)
{
	struct engine *e = mem_new(struct engine);

	e->config = *config;
	e->config.memory = config->memory ? config->memory : default_memory();
	e->values = metrics_values(config->metrics);
	e->index_fd = -1;
	objects_init(&e->objects, &e->index, config->cache, config->shared);
	e->tick.fire = tick;
	e->ring_timer.fire = poll_ring;
	fetches_init(&e->fetches);
	depth_init(&e->depth);
	prefetch_init(e);
	list_init(&e->warms);
	list_init(&e->descriptors.waiting);
	list_init(&e->descriptors.parked);
	list_init(&e->disk_queue);

	int status = engine_set_index(e, index_fd);
	if (status < 0) {
		free(e);
		return status;
	}
	engine_wake(e);
	*engine = e;
	return 0;
}

bool engine_is_expanding(const struct engine *e)
{
	return !list_empty(&e->fetches.expansions);
}

void engine_free(struct engine *e)
{
	if (!e)
		return;
	struct source *source = e->config.source;

	engine_metrics(e);
	e->closing = true;
	e->room.stop_survey = true;
	e->config.source = NULL;
	loop_timer_stop(e->config.loop, &e->tick);
	loop_timer_stop(e->config.loop, &e->ring_timer);
	loop_timer_stop(e->config.loop, &e->prefetch.timer);
	source_close(source);
	pagecache_flush(e);
	while (e->fetches.running || e->fetches.storing || e->disk_reads || e->room.jobs || e->pagecache.jobs)
		loop_run_once(e->config.loop);
	warm_report(e, false);
	fetch_expire(e, 0, true);
	schedules_free(e);
	objects_free(&e->objects);
	keep_free(&e->keep);
	buffer_free(&e->room.strangers);
	index_unmap(&e->index);
	close(e->index_fd);
	free(e);
}
