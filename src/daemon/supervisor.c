#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "daemon/state.h"
#include "fuse/front.h"

/* A server that keeps dying this young is given up on, so that readers get an error and not a hang. */
#define SHORT_LIFE (2 * SECOND)
#define MAX_SHORT_LIVES 30
#define STOP_TIMEOUT_MS 5000

struct supervisor {
	struct mount_state state;
	int starter, signals, channel;
	pid_t server;
	bool ending;
	int status; /* why the mount is ending, or the server failed */
	struct error *error;
};

static void tell_starter(struct supervisor *s, int status)
{
	struct control_message message = {.code = status};

	if (s->starter < 0)
		return;
	snprintf(message.text, sizeof(message.text), "%s", status < 0 ? s->error->text : "");
	control_send(s->starter, &message, 0);
	close(s->starter);
	s->starter = -1;
}

static int start_server(struct supervisor *s)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	s->server = fork();
	int status = s->server < 0 ? -errno : 0;
	if (s->server == 0) {
		close(ends[0]);
		close(s->signals);
		file_close_variable(&s->starter);
		exit(server_run(&s->state, ends[1]));
	}
	close(ends[1]);
	file_close_variable(&s->channel);
	s->channel = ends[0];
	return status;
}

static void stop(struct supervisor *s, int status)
{
	s->ending = true;
	s->status = status;
	if (s->state.serving)
		control_send(s->channel, &(struct control_message){.code = CHANNEL_STOP}, MSG_DONTWAIT);
	else
		kill(s->server, SIGKILL);
}

static void replace_fd(int *fd, struct control_message *message)
{
	file_close_variable(fd);
	*fd = message->fd_count ? message->fds[--message->fd_count] : -1;
}

static void let_serve(struct supervisor *s)
{
	int status = state_mount(&s->state, s->error);
	struct control_message serve = {
	    .code = CHANNEL_SERVE, .fd_count = s->state.fuse_fd >= 0, .fds = {s->state.fuse_fd}};

	if (status < 0)
		stop(s, status);
	else
		control_send(s->channel, &serve, 0);
}

static void go_to_background(struct supervisor *s)
{
	struct mount_state *state = &s->state;

	state->serving = true;
	if (s->starter >= 0)
		setsid();
	if (state->log_path)
		log_to_file(state->log_path);
	log_line("serving %s at %s", state->shared->source_name, state->runtime.mount_point);
	tell_starter(s, 0);
}

/* Returns false when there is nothing to read. */
static bool take_message(struct supervisor *s)
{
	struct control_message message;

	if (control_receive(s->channel, &message, MSG_DONTWAIT) < 0)
		return false;
	if (message.code == CHANNEL_INDEX) {
		replace_fd(&s->state.index_fd, &message);
		if (!s->state.serving && !s->ending)
			let_serve(s);
	} else if (message.code == CHANNEL_SCHEDULE && message.values[0] < FOLLOW_MAX_TRACKS) {
		replace_fd(&s->state.schedules[message.values[0]], &message);
	} else if (message.code == CHANNEL_READY && !s->state.serving && !s->ending) {
		go_to_background(s);
	} else if (message.code == CHANNEL_FAILED && !s->ending) {
		s->status = error_set(s->error, -(int)message.values[0], "%s", message.text);
	} else if (message.code == CHANNEL_ENDING) {
		message.fd_count = 0; /* open until we exit */
		s->ending = true;
	}
	control_close_fds(&message);
	return true;
}

static void take_signal(struct supervisor *s)
{
	struct signalfd_siginfo signal;

	if (read(s->signals, &signal, sizeof(signal)) != sizeof(signal) || signal.ssi_signo == SIGCHLD ||
	    s->ending)
		return;
	if (!s->state.serving)
		stop(s, error_set(s->error, -EINTR, "interrupted; nothing was mounted"));
	else if (state_ends_on(&s->state, (int)signal.ssi_signo))
		stop(s, 0);
}

/* Returns the server's wait status. */
static int watch_server(struct supervisor *s)
{
	bool channel_open = true;
	int result = 0;

	while (waitpid(s->server, &result, WNOHANG) == 0) {
		struct pollfd fds[] = {{s->signals, POLLIN, 0},
		                       {channel_open ? s->channel : -1, POLLIN, 0},
		                       {s->ending ? -1 : s->starter, 0, 0}};

		if (poll(fds, ARRAY_SIZE(fds), s->ending ? STOP_TIMEOUT_MS : -1) == 0) {
			log_line("%s: the server is slow to end; killing it", s->state.runtime.mount_point);
			kill(s->server, SIGKILL);
		}
		if (fds[1].revents)
			channel_open = take_message(s);
		if (fds[0].revents)
			take_signal(s);
		if (fds[2].revents && s->starter >= 0)
			stop(s, -EINTR); /* nobody is waiting for this mount any more */
	}
	while (take_message(s))
		;
	return result;
}

static const char *describe(int result, char text[64])
{
	if (WIFSIGNALED(result))
		snprintf(text, 64, "was killed by signal %d (%s)", WTERMSIG(result),
		         strsignal(WTERMSIG(result)));
	else
		snprintf(text, 64, "exited with status %d", WEXITSTATUS(result));
	return text;
}

static int supervise(struct supervisor *s)
{
	struct mount_state *state = &s->state;
	bool asked = false;
	char text[64];

	for (unsigned short_lives = 0; short_lives < MAX_SHORT_LIVES;) {
		uint64_t start = clock_now();
		int status = start_server(s);

		if (status < 0)
			return error_set(s->error, status, "can't start the server: %s", strerror(-status));
		s->status = 0;
		int result = watch_server(s);
		if (s->ending)
			return s->status;
		if (!state->serving && s->status == -EKEYREJECTED && !asked) {
			asked = true;
			status = source_login(&state->options->source, state->runtime.folder, s->error);
			if (status < 0)
				return status;
			continue;
		}
		if (!state->serving)
			return s->status
			           ? s->status
			           : error_set(s->error, -EIO, "the server %s before the mount was ready",
			                       describe(result, text));
		log_line("%s: the server %s%s%s; starting another", state->runtime.mount_point,
		         describe(result, text), s->status ? ": " : "", s->status ? s->error->text : "");
		metrics_values(state->metrics)->restarts++;
		short_lives = clock_now() - start < SHORT_LIFE ? short_lives + 1 : 0;
		clock_sleep((uint64_t)short_lives * 20 * MILLISECOND);
	}
	return error_set(s->error, -EIO, "%s: the server keeps dying, so the mount ends",
	                 state->runtime.mount_point);
}

static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < 65536) {
		limit.rlim_cur = min_u64(limit.rlim_max, 65536);
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int supervisor_run(const struct daemon_options *options, int starter, struct error *error)
{
	static struct supervisor
	    supervisor; /* a forked server must find all that it inherits still referenced */
	struct supervisor *s = &supervisor;
	sigset_t signals = state_signals();

	*s = (struct supervisor){.starter = starter, .channel = -1, .error = error};
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	s->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	raise_descriptor_limit();

	int status = state_open(&s->state, options, error);
	s->state.journal = front_journal_new();
	if (status == 0)
		status = supervise(s);
	if (s->state.serving && status < 0 && starter >= 0)
		log_line("%s", error->text);
	else if (s->state.serving && status == 0)
		log_line("%s is unmounted", s->state.runtime.mount_point);
	state_close(&s->state);
	file_close_variable(&s->state.lock);
	tell_starter(s, status < 0 ? status : -EINTR);
	return status;
}
