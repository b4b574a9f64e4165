/* mdsfs top: the terminal and the clock around live.h. */
#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/file.h"
#include "base/mem.h"
#include "client/runtime.h"
#include "cmd/command.h"
#include "report/live.h"
#include "report/show.h"

#define MIN_INTERVAL (50 * MILLISECOND)

struct top_options {
	uint64_t interval, count;
};

/* Signal handlers use these. They do the restoring themselves, as a request to the mount may be blocked. */
static struct termios cooked;
static bool has_keyboard;
/* SIGWINCH gets through only during the wait, or a resize just before it would be missed. */
static sigset_t waiting_mask;

/* The other screen, with no cursor and no wrapping. */
static void enter_screen(void)
{
	static const char codes[] = "\033[?1049h\033[?25l\033[?7l";
	struct termios raw = cooked;

	raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	raw.c_cc[VMIN] = 1;
	if (has_keyboard)
		tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	file_write(STDOUT_FILENO, codes, sizeof(codes) - 1);
}

static void leave_screen(void)
{
	static const char codes[] = "\033[m\033[?7h\033[?25h\033[?1049l";

	file_write(STDOUT_FILENO, codes, sizeof(codes) - 1);
	if (has_keyboard)
		tcsetattr(STDIN_FILENO, TCSANOW, &cooked);
}

static void on_signal(int number)
{
	struct sigaction usual = {.sa_handler = SIG_DFL}, ours;
	int saved = errno;

	if (number == SIGWINCH) /* interrupting poll is all that it takes */
		return;
	leave_screen();
	sigaction(number, &usual, &ours);
	raise(number);
	/* Only Ctrl-Z comes back. */
	sigaction(number, &ours, NULL);
	enter_screen();
	errno = saved;
}

static void take_terminal(void)
{
	static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
	struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_NODEFER};
	sigset_t resize;

	sigemptyset(&resize);
	sigaddset(&resize, SIGWINCH);
	sigprocmask(SIG_BLOCK, &resize, &waiting_mask);
	setlocale(LC_CTYPE, "");
	has_keyboard = tcgetattr(STDIN_FILENO, &cooked) == 0;
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaction(signals[i], &action, NULL);
	enter_screen();
}

static int draw_screen(const struct live *live)
{
	AUTO_BUFFER struct buffer out = {0};
	struct winsize window = {0};

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
	struct terminal terminal = {
	    .out = &out,
	    .width = window.ws_col ? window.ws_col : 80,
	    .height = window.ws_row ? window.ws_row : 24,
	    .colour = terminal_wants_colour(),
	    .unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0,
	    .live = true,
	};

	buffer_add_text(&out, "\033[H");
	live_draw(live, &terminal);
	if (terminal.row < terminal.height)
		buffer_add_text(&out, "\033[J");
	return file_write(STDOUT_FILENO, out.data, out.size);
}

static int print_line(const struct live *live, bool first)
{
	AUTO_BUFFER struct buffer out = {0};

	if (first)
		live_add_heading(&out);
	live_add_line(live, &out);
	return file_write(STDOUT_FILENO, out.data, out.size);
}

/* Returns false if the user asks to quit. */
static bool wait_until(uint64_t deadline, const struct live *live, bool screen)
{
	struct pollfd keyboard = {.fd = has_keyboard ? STDIN_FILENO : -1, .events = POLLIN};

	for (uint64_t now = clock_now(); now < deadline; now = clock_now()) {
		struct timespec left = {(time_t)((deadline - now) / SECOND),
		                        (long)((deadline - now) % SECOND)};
		int ready = ppoll(&keyboard, 1, &left, screen ? &waiting_mask : NULL);
		char key;

		if (ready > 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
			return false;
		if (ready < 0 && screen)
			draw_screen(live);
	}
	return true;
}

static int watch(const struct client *client, const struct top_options *options, bool screen,
                 struct error *error)
{
	AUTO_FREE struct live *live = mem_new(struct live);
	int status = 0;

	live->interval = options->interval;
	for (uint64_t frame = 1;; frame++) {
		struct record *record;

		status = show_fetch(client, RECORD_GET, &record, error);
		if (frame > 1 && (status == -ENOENT || status == -ECONNREFUSED))
			error_set(error, status, "the mount has ended");
		if (status < 0)
			break;
		live_update(live, record);
		status = screen ? draw_screen(live) : print_line(live, frame == 1);
		if (status < 0 || frame == options->count ||
		    !wait_until(clock_now() + live->interval, live, screen))
			break;
	}
	live_free(live);
	return status;
}

static int run(int argc, char **argv, struct error *error)
{
	static const struct option_spec specs[] = {
	    OPTION("interval", OPTION_DURATION, struct top_options, interval, "TIME",
	           "time between updates (1s)"),
	    {"count", OPTION_COUNT, offsetof(struct top_options, count), "N", "stop after this many updates",
	     'n'},
	    {0},
	};
	struct top_options options = {.interval = SECOND};
	struct command_line line = {
	    .name = "mdsfs top",
	    .operands = "DIR",
	    .summary =
	        "Watch a mount: throughput, hits, the cache, each rank and each worker. Press q to quit.\n"
	        "To a pipe or a file, prints one plain line for each update.",
	    .min_operands = 1,
	    .max_operands = 1,
	    .groups = (struct option_group[]){{specs, &options}, {0}},
	};
	const char *term = getenv("TERM");
	bool screen = isatty(STDOUT_FILENO) && !(term && strcmp(term, "dumb") == 0);
	struct client client;
	int status = options_parse(&line, argc, argv, error);

	if (status != 0)
		return status < 0 ? status : 0;
	if (options.interval < MIN_INTERVAL)
		return error_set(error, -EINVAL, "--interval must be at least 50ms");
	status = runtime_find_mount(&client, line.operand[0], error);
	if (status < 0)
		return status;
	if (screen)
		take_terminal();
	status = watch(&client, &options, screen, error);
	if (screen)
		leave_screen();
	return status;
}

const struct command top_command = {"top", "watch a mount live", run};
