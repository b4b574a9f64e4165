/* mdsfs index: a listing made once, for many mounts. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/guard.h"
#include "base/janitor.h"
#include "base/mem.h"
#include "base/proc.h"
#include "base/spool.h"
#include "base/thread.h"
#include "base/units.h"
#include "cmd/command.h"
#include "daemon/daemon.h"

/* So that a source, which knows the cause, gives up before the guard does. */
#define GUARD_DELAY (6 * SECOND)
#define PROGRESS_INTERVAL (125 * MILLISECOND)

struct index_job {
	struct daemon_options options;
	const char *output;
	struct index earlier; /* what `output` holds now, if that is sound */
	struct snapshot_request request;
	struct progress progress;
	bool finished;
	int status;
	struct error *error;
};

static const struct option_spec own_specs[] = {
    {"output", OPTION_TEXT, offsetof(struct index_job, output), "FILE", "where to write the listing", 'o'},
    {0},
};

static void on_done(struct snapshot_request *request, int status, const char *why)
{
	struct index_job *job = container_of(request, struct index_job, request);

	job->finished = true;
	job->status = status < 0 ? error_set(job->error, status, "%s", why) : 0;
}

static int take_snapshot(struct index_job *job, const char *runtime_folder)
{
	struct snapshot_request *request = &job->request;
	struct source_stats stats = {0};
	int status = loop_new(NULL, &request->loop, job->error);

	if (status < 0)
		return status;
	struct source_config config = {.options = &job->options.source,
	                               .loop = request->loop,
	                               .stats = &stats,
	                               .runtime_folder = runtime_folder};
	status = source_open(&config, &request->source, job->error);
	if (status == 0) {
		job->finished = false;
		snapshot_take(request);
		while (!job->finished)
			loop_run_once(request->loop);
		status = job->status;
		source_close(request->source);
	}
	loop_free(request->loop);
	return status;
}

struct login {
	const struct source_options *source;
	const char *folder;
};

static void end_login(void *context)
{
	const struct login *login = context;

	source_logout(login->source, login->folder);
	file_remove_tree(AT_FDCWD, login->folder);
}

static int log_in_and_take_snapshot(struct index_job *job)
{
	char folder[] = "/tmp/mdsfs-index-XXXXXX"; /* not TMPDIR, which may be too long for a socket's path */
	struct login login = {&job->options.source, folder};

	if (!mkdtemp(folder))
		return error_set(job->error, -errno, "can't make a folder in /tmp: %s", strerror(errno));
	struct janitor janitor = janitor_start(end_login, &login);
	guard_pause(true);
	int status = source_login(login.source, folder, job->error);
	guard_pause(false);
	if (status == 0)
		status = take_snapshot(job, folder);
	janitor_finish(&janitor);
	return status == -ENOTTY ? -EKEYREJECTED : status;
}

struct rereading {
	struct index_job *job;
	int fd, folder;
	_Atomic uint64_t copied, checked;
};

static void *reread(void *argument)
{
	struct rereading *r = argument;
	AUTO_CLOSE int copy = file_private_copy(r->fd, r->folder, &r->copied);

	if (index_map(&r->job->earlier, copy) == 0 && index_verify(&r->job->earlier, &r->checked) == 0)
		r->job->request.saved = &r->job->earlier;
	return NULL;
}

/* While nothing moves it wakes ever more rarely, or the guard would never see that a file system hangs. */
static void show_rereading(struct rereading *r, uint64_t size, pthread_t thread)
{
	uint64_t interval = PROGRESS_INTERVAL, before = 0;
	struct timespec until;

	do {
		uint64_t copied = r->copied, checked = r->checked;

		progress_show(
		    &r->job->progress,
		    checked ? (struct progress_step){"Checking the earlier index", checked / 2, .total = size}
		            : (struct progress_step){"Reading the earlier index", copied, .total = size});
		interval = copied + checked == before ? 2 * interval : PROGRESS_INTERVAL;
		before = copied + checked;
		clock_gettime(CLOCK_REALTIME, &until);
		uint64_t rest = (uint64_t)until.tv_nsec + interval;

		until.tv_sec += (time_t)(rest / SECOND);
		until.tv_nsec = (long)(rest % SECOND);
	} while (pthread_timedjoin_np(thread, NULL, &until) == ETIMEDOUT);
	progress_end(&r->job->progress);
}

/* Only an index, or an empty file, is ever replaced. */
static int open_earlier(struct index_job *job)
{
	AUTO_CLOSE int fd = open(job->output, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char magic[sizeof(INDEX_MAGIC)] = "";
	struct stat info;

	if (fd < 0 && errno == ENOENT)
		return 0;
	if (fd < 0 || fstat(fd, &info) < 0)
		return error_set(job->error, -errno, "%s: %s", job->output, strerror(errno));
	if (S_ISREG(info.st_mode))
		file_read_at(fd, magic, sizeof(magic) - 1, 0);
	if (!S_ISREG(info.st_mode) || (info.st_size > 0 && strcmp(magic, INDEX_MAGIC) != 0))
		return error_set(job->error, -EEXIST, "%s exists and isn't an index; choose another name",
		                 job->output);
	AUTO_FREE char *path = mem_string(job->output);
	bool is_large = (uint64_t)info.st_size > SPOOL_SMALL_FILE;
	AUTO_CLOSE int folder = is_large ? open(dirname(path), O_PATH | O_CLOEXEC) : -1;
	struct rereading rereading = {.job = job, .fd = fd, .folder = folder};
	pthread_t thread;

	if (is_large && thread_start(&thread, reread, &rereading) == 0)
		show_rereading(&rereading, (uint64_t)info.st_size, thread);
	else
		reread(&rereading);
	return 0;
}

/* Where the file system allows, the file has no name until it is complete, so an interrupt leaves nothing. */
static int create_draft(const char *output, const char *draft, bool *named)
{
	AUTO_FREE char *copy = mem_string(output);
	int fd =
	    access("/proc/self/fd", X_OK) ? -1 : open(dirname(copy), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);

	*named = fd < 0;
	return *named ? open(draft, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666) : fd;
}

static int publish(int fd, const char *draft, bool named, const char *output)
{
	if (fsync(fd) < 0 ||
	    (!named && linkat(AT_FDCWD, PROC_LINK(fd), AT_FDCWD, draft, AT_SYMLINK_FOLLOW) < 0))
		return -errno;
	return rename(draft, output) < 0 ? -errno : 0;
}

static void print_summary(int fd, const char *output)
{
	struct index_header header;

	if (file_read_at(fd, &header, sizeof(header), 0) == 0)
		printf("%s: %s file%s in %s folder%s, %s\n", output, units_count(header.files).text,
		       header.files == 1 ? "" : "s", units_count(header.folders).text,
		       header.folders == 1 ? "" : "s", units_size(header.bytes).text);
}

static void remove_draft(void *draft)
{
	unlink(draft);
}

static int write_index(struct index_job *job)
{
	AUTO_FREE char *draft = mem_printf("%s.%d.part", job->output, getpid());
	bool named;
	AUTO_CLOSE int fd = create_draft(job->output, draft, &named);

	if (fd < 0)
		return error_set(job->error, -errno, "can't write %s: %s", job->output, strerror(errno));
	struct janitor janitor = named ? janitor_start(remove_draft, draft) : (struct janitor){0};
	job->request.fd = fd;
	int status = take_snapshot(job, NULL);
	if (status == -EKEYREJECTED)
		status = log_in_and_take_snapshot(job);
	if (status == 0) {
		status = publish(fd, draft, named, job->output);
		if (status < 0)
			error_set(job->error, status, "can't write %s: %s", job->output, strerror(-status));
	}
	janitor_finish(&janitor);
	if (status < 0)
		unlink(draft);
	else
		print_summary(fd, job->output);
	return status;
}

static int make_index(struct index_job *job)
{
	if (!job->output || !job->output[0])
		return error_set(job->error, -EINVAL,
		                 "say where to write the listing: mdsfs index SOURCE -o FILE");
	job->request = (struct snapshot_request){.options = &job->options.snapshot,
	                                         .timeout = job->options.source.timeout,
	                                         .progress = &job->progress,
	                                         .done = on_done};
	AUTO_FREE char *complaint = mem_printf("the file system of %s did not answer in time", job->output);
	guard_start(job->options.source.timeout + GUARD_DELAY, complaint);
	int status = open_earlier(job);
	if (status == 0)
		status = write_index(job);
	index_unmap(&job->earlier);
	return status;
}

static int run(int argc, char **argv, struct error *error)
{
	struct index_job job = {.options = DAEMON_DEFAULTS, .error = error};
	const struct option_group groups[] = {
	    {own_specs, &job},
	    {snapshot_option_specs, &job.options.snapshot},
	    {source_option_specs, &job.options.source},
	    {0},
	};
	struct command_line line = {
	    .name = "mdsfs index",
	    .operands = "SOURCE -o FILE",
	    .summary = "Lists SOURCE once, so that `mdsfs mount --index FILE` needn't.",
	    .min_operands = 1,
	    .max_operands = 1,
	    .groups = groups,
	    .topics = source_topics,
	};
	int status = options_parse(&line, argc, argv, error);

	if (status == 0) {
		job.options.source.address = line.operand[0];
		snapshot_options_settle(&job.options.snapshot, line.operand[0]);
		status = make_index(&job);
	}
	buffer_free(&job.options.snapshot.include);
	buffer_free(&job.options.snapshot.exclude);
	return status > 0 ? 0 : status;
}

const struct command index_command = {"index", "list a source once, for many mounts", run};
