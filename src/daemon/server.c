#include "daemon/server.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "changes/set-up.h"
#include "daemon/listing.h"
#include "fuse/front.h"
#include "stats/opens.h"

#define HOLDERS_POLL (500 * MILLISECOND)

int server_tell(struct server *server, enum channel_code code, uint64_t value, int fd)
{
	struct control_message message = {.code = code, .values = {value}, .fd_count = fd >= 0, .fds = {fd}};

	return server->channel < 0 ? 0 : control_send(server->channel, &message, MSG_DONTWAIT);
}

int server_adopt_index(struct server *server, int fd)
{
	struct index index;
	struct stat shared;
	int status = index_map(&index, fd);

	if (status == 0) {
		off_t size = (off_t)shared_size(index.count);

		index_unmap(&index);
		if (fstat(server->state->shared_fd, &shared) < 0 ||
		    (shared.st_size < size && ftruncate(server->state->shared_fd, size) < 0))
			status = -errno;
	}
	if (status == 0 && server_tell(server, CHANNEL_INDEX, 0, fd) == -EAGAIN)
		status = -EAGAIN;
	if (status == 0 && server->engine)
		status = engine_set_index(server->engine, fd);
	if (status == 0 && server->layer)
		status = layer_set_index(server->layer, fd);
	if (status < 0) {
		close(fd);
		return status;
	}
	file_close_variable(&server->index_fd);
	server->index_fd = fd;
	atomic_fetch_add_explicit(&server->state->shared->generation, 1, memory_order_release);
	return 0;
}

void server_check_holders(struct server *server)
{
	if (state_is_released(server->state))
		server->stopping = true;
}

static void poll_holders(struct loop_timer *timer)
{
	struct server *server = container_of(timer, struct server, holders_timer);

	server_check_holders(server);
	loop_timer_start(server->loop, timer, HOLDERS_POLL);
}

static void take_signal(void *context, unsigned events UNUSED)
{
	struct server *server = context;
	struct signalfd_siginfo signal;

	if (read(server->signals, &signal, sizeof(signal)) == sizeof(signal) &&
	    state_ends_on(server->state, (int)signal.ssi_signo))
		server->stopping = true;
}

static void take_message(void *context, unsigned events UNUSED)
{
	struct server *server = context;
	struct control_message message;
	int status = control_receive(server->channel, &message, MSG_DONTWAIT);

	control_close_fds(&message);
	if (status == 0 && message.code == CHANNEL_STOP)
		server->stopping = true;
	if (status == 0 && message.code == CHANNEL_PING) {
		server_tell(server, CHANNEL_PING, 0, -1);
		progress_show_board(&server->progress, &server->state->shared->board);
	}
	if (status != -ECONNRESET)
		return;
	loop_watch_remove(server->channel_watch);
	server->channel_watch = NULL;
	close(server->channel);
	server->channel = -1;
	if (server->engine)
		log_line("%s: the supervisor is gone; serving goes on, but won't survive a crash",
		         server->state->runtime.mount_point);
	else
		server->stopping = true;
}

static void schedule_dropped(void *context, int slot)
{
	server_tell(context, CHANNEL_SCHEDULE, (uint64_t)slot, -1);
}

static void front_ended(void *context)
{
	((struct server *)context)->stopping = true;
}

static void describe_mount(struct server *server)
{
	const struct mount_state *state = server->state;
	struct metrics_values *values = metrics_values(state->metrics);

	snprintf(values->source_name, sizeof(values->source_name), "%s", server->source->name);
	snprintf(values->mount_point, sizeof(values->mount_point), "%s", state->runtime.mount_point);
	snprintf(values->io_engine, sizeof(values->io_engine), "%s", loop_engine(server->loop));
	snprintf(values->log_path, sizeof(values->log_path), "%s", state->log_path ? state->log_path : "");
	values->pid = (uint64_t)getpid();
	values->offline = state->options->offline;
	values->bandwidth_limit = state->options->source.bandwidth_limit;
	values->source.connections = 0;
	values->source.down = false;
	state->shared->board = (struct progress_board){0};
	snprintf(state->shared->changes.own_lock, sizeof(state->shared->changes.own_lock), "%s/locks",
	         state->runtime.folder);
	snprintf(state->shared->source_name, sizeof(state->shared->source_name), "%s", server->source->name);
	snprintf(state->shared->cache_path, sizeof(state->shared->cache_path), "%s",
	         cache_safe_path(server->cache));
}

static int open_cache(const struct server *server, struct cache **cache, struct error *error)
{
	const struct daemon_options *options = server->state->options;
	struct cache_config config = {options->cache_folder, options->cache_size, server->source->identity,
	                              server->source->name, options->offline};

	return cache_open(&config, cache, error);
}

/* A folder that was named is judged before it is made, or DIR would no longer be empty for the next try. */
static int open_cache_outside(struct server *server, struct error *error)
{
	const struct mount_state *state = server->state;
	const char *chosen = state->options->cache_folder, *point = state->runtime.mount_point;
	struct runtime located;

	if (state->serving || !chosen || runtime_locate(chosen, &located, NULL) < 0 ||
	    !path_is_within(located.mount_point, point)) {
		int status = open_cache(server, &server->cache, error);

		if (status < 0 || !path_is_within(cache_path(server->cache), point))
			return status;
	}
	return error_set(error, -EINVAL,
	                 "the cache can't be inside the mount; choose another folder with --cache-dir");
}

static int open_tier(struct server *server, struct error *error)
{
	struct mount_state *state = server->state;
	const struct daemon_options *options = state->options;
	struct tier_config config = {
	    .options = &options->tier,
	    .source_options = &options->source,
	    .loop = server->loop,
	    .stats = &metrics_values(state->metrics)->tier,
	    .mount_point = state->runtime.mount_point,
	};

	if (!options->tier.address || options->offline)
		return tier_check_options(&options->tier, error);
	return tier_open(&config, &server->source, error);
}

static int open_source_and_cache(struct server *server, struct error *error)
{
	struct mount_state *state = server->state;
	const struct daemon_options *options = state->options;
	const char *mount_point = state->runtime.mount_point;
	struct source_config source = {
	    .options = &options->source,
	    .loop = server->loop,
	    .stats = &metrics_values(state->metrics)->source,
	    .runtime_folder = state->runtime.folder,
	    .mount_point = mount_point,
	    .threads = state->threads,
	    .patient = state->serving || options->offline,
	};
	int status = source_open(&source, &server->source, error);

	if (status == -ETIMEDOUT)
		return error_set(error, status, "%s (--offline serves what is cached)", error->text);
	if (status < 0)
		return status;
	status = open_tier(server, error);
	if (status == 0)
		status = open_cache_outside(server, error);
	if (status < 0)
		return status;
	describe_mount(server);
	if (!options->writable || state->serving)
		return 0;
	return changes_set_up(state->shared, options->changes_folder, server->source->identity, error);
}

/* The first server makes the index; then the supervisor mounts, so that nothing is served before it is whole.
 */
static int take_first_index(struct server *server, struct error *error)
{
	struct control_message order;
	int fd = listing_first(server, error);
	int status = fd < 0 ? fd : server_adopt_index(server, fd);

	if (fd < 0)
		return fd;
	if (status == 0)
		status = control_receive(server->channel, &order, 0);
	if (status < 0)
		return error_set(error, status, "can't start serving: %s", strerror(-status));
	if (order.fd_count)
		server->state->fuse_fd = order.fds[0];
	return 0;
}

static int start_engine(struct server *server, struct error *error)
{
	struct mount_state *state = server->state;
	const struct daemon_options *options = state->options;
	struct engine_config config = {
	    .loop = server->loop,
	    .source = options->offline ? NULL : server->source,
	    .cache = server->cache,
	    .metrics = state->metrics,
	    .shared = state->shared,
	    .timeout = options->source.timeout,
	    .memory = options->memory,
	    .fill = options->fill      ? FILL_ALWAYS
	            : options->no_fill ? FILL_NEVER
	                               : FILL_EARNED,
	    .hedge = source_has_stragglers(options->source.address),
	    .save_index = !options->index_path,
	    .schedule_dropped = schedule_dropped,
	    .context = server,
	};
	int status = engine_new(&config, server->index_fd, &server->engine);

	if (status < 0)
		return error_set(error, status, "can't map the index: %s", strerror(-status));
	for (int slot = 0; slot < SCHEDULE_MAX_SLOTS; slot++) {
		AUTO_CLOSE int fd = state->schedules[slot];

		if (fd >= 0 && engine_publish(server->engine, fd, slot, NULL) < 0)
			schedule_dropped(server, slot);
	}
	return 0;
}

static void forget_attributes(void *context, const struct index *index)
{
	const struct server *server = context;

	if (server->front)
		front_forget_attributes(server->front, index);
}

static int start_layer(struct server *server, struct error *error)
{
	const struct mount_state *state = server->state;
	const struct snapshot_options *chosen = &state->options->snapshot;
	struct layer_config config = {.loop = server->loop,
	                              .engine = server->engine,
	                              .shared = state->shared,
	                              .sockets = state->layer_sockets,
	                              .restarted = state->serving,
	                              .partial = chosen->include.size || chosen->exclude.size,
	                              .forget = forget_attributes,
	                              .context = server};

	return layer_new(&config, server->index_fd, &server->layer, error);
}

static int start(struct server *server, struct error *error)
{
	struct mount_state *state = server->state;
	sigset_t signals = state_signals();
	int status = loop_new(state->options->io_engine, &server->loop, error);

	if (status < 0)
		return status;
	loop_spread(server->loop, state->threads);
	server->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	server->signal_watch = loop_watch_add(server->loop, server->signals, POLLIN, take_signal, server);
	server->channel_watch = loop_watch_add(server->loop, server->channel, POLLIN, take_message, server);
	metrics_log_opens(state->metrics, runtime_open(&state->runtime, OPENS_NAME, O_RDWR | O_CREAT),
	                  state->runtime.mount_point);
	status = metrics_start(state->metrics, state->options->trace_path, error);
	if (status == 0)
		status = open_source_and_cache(server, error);
	if (status == 0 && !state->serving)
		status = take_first_index(server, error);
	else if (status == 0)
		status = server_adopt_index(server, state->index_fd);
	if (status < 0)
		return status;

	if (state->log_path)
		log_to_file(state->log_path);
	server->movers = movers_new(state->threads > 1 ? state->threads : 0);
	status = start_engine(server, error);
	if (status == 0 && state->shared->changes.writable)
		status = start_layer(server, error);
	if (status == 0 && state->fuse_fd >= 0) {
		struct front_config front = {
		    state->fuse_fd, state->journal, server->loop,  server->engine, state->runtime.socket_path,
		    front_ended,    server,         server->layer, server->movers};

		server->front = front_start(&front);
	}
	if (status < 0)
		return status;
	server->service = service_new(server);
	if (state->options->transient) {
		server->holders_timer.fire = poll_holders;
		loop_timer_start(server->loop, &server->holders_timer, HOLDERS_POLL);
	}
	return 0;
}

static void finish(struct server *server)
{
	bool engine_has_source = server->engine && !server->state->options->offline;

	movers_stop(server->movers);
	service_free(server->service);
	layer_stop(server->layer);
	front_stop(server->front);
	layer_free(server->layer);
	engine_free(server->engine);
	server->engine = NULL;
	movers_free(server->movers);
	if (!engine_has_source)
		source_close(server->source);
	metrics_stop(server->state->metrics);
	loop_watch_remove(server->signal_watch);
	loop_watch_remove(server->channel_watch);
	loop_free(server->loop);
	cache_close(server->cache);
}

static void serve(struct server *server)
{
	while (!server->stopping || service_is_forgetting(server->service))
		loop_run_once(server->loop);
}

int server_run(struct mount_state *state, int channel)
{
	struct server server = {.state = state, .channel = channel, .index_fd = -1, .signals = -1};
	struct control_message failure = {.code = CHANNEL_FAILED};
	struct error error = {""};

	setsid(); /* the terminal's signals are the supervisor's to act on */
	/* Sample buffers come and go by the thousand: reuse them, rather than map and fault each one in. */
	mallopt(M_MMAP_THRESHOLD, 8 * MIB);
	mallopt(M_TRIM_THRESHOLD, 128 * MIB);
	if (shared_max_nodes() < INDEX_MAX_NODES)
		mallopt(M_ARENA_MAX, 1); /* under ulimit -v: each further one reserves 64 MiB */

	int status = start(&server, &error);
	if (status < 0) {
		failure.values[0] = (uint64_t)-status;
		snprintf(failure.text, sizeof(failure.text), "%s",
		         error.text[0] ? error.text : strerror(-status));
		control_send(channel, &failure, 0);
	} else {
		server_tell(&server, CHANNEL_READY, 0, -1);
		serve(&server);
		server_tell(&server, CHANNEL_ENDING, 0, -1);
	}
	/* A listing, a call that hangs or an archive's decoding can't be called off, and being killed is a
	 * fate we are built for. */
	bool busy = status == -ETIMEDOUT || service_is_refreshing(server.service) ||
	            (server.engine && engine_is_decompressing(server.engine));
	if (!busy)
		finish(&server);
	if (server.channel < 0)
		state_close(state);
	if (busy) {
		/* A thread that hangs would keep them open, and whoever reads them waiting. */
		syscall(SYS_close_range, 0, ~0U, 0);
		_exit(status < 0);
	}
	return status < 0;
}
