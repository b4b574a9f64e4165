#include "stats/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/units.h"

#define FLUSH_SIZE (64 * KIB)
#define MAX_PATH_SIZE (4 * KIB)
/* Perfetto keeps 0 for the kernel's idle task, and no process has this id. */
#define SERVER_PID 4194304

static const char ending[] = "\n]\n";

/* After a failure, what went before is made whole again. */
static int write_pending(struct trace *trace)
{
	size_t events = trace->pending.size;

	buffer_add_text(&trace->pending, ending);
	int status = file_write_at(trace->fd, trace->pending.data, trace->pending.size, *trace->size);

	buffer_cut(&trace->pending, 0);
	if (status == 0)
		*trace->size += events;
	else if (*trace->size && ftruncate(trace->fd, (off_t)*trace->size) == 0)
		file_write_at(trace->fd, ending, strlen(ending), *trace->size);
	return status;
}

static void release(struct trace *trace)
{
	close(trace->fd);
	buffer_free(&trace->pending);
	trace->open = false;
}

static void add_json(struct buffer *out, const char *before, json_t *value)
{
	buffer_add_text(out, before);
	json_add(out, value);
	json_decref(value);
}

int trace_open(struct trace *trace, const char *path, uint64_t *size, uint64_t limit, struct error *error)
{
	/* O_NONBLOCK, or a FIFO with no reader would hang the mount. */
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
	struct stat file;

	if (fd < 0)
		return error_set(error, -errno, "can't write the trace to %s: %s", path, strerror(errno));
	*trace = (struct trace){.open = true, .fd = fd, .limit = limit, .size = size};
	if (fstat(fd, &file) < 0 || !S_ISREG(file.st_mode)) {
		release(trace);
		return error_set(error, -EINVAL, "--trace needs a regular file, and %s isn't one", path);
	}
	if ((uint64_t)file.st_size < *size)
		*size = 0;
	if (*size == 0)
		add_json(&trace->pending, "[\n",
		         json_pack("{ss ss si s{ss}}", "ph", "M", "name", "process_name", "pid", SERVER_PID,
		                   "args", "name", "mdsfs"));
	int status = ftruncate(fd, (off_t)*size) < 0 ? -errno : write_pending(trace);

	if (status == 0)
		return 0;
	release(trace);
	return error_set(error, status, "can't write the trace to %s: %s", path, strerror(-status));
}

/* Takes `value`, which goes under `key`. */
static void add_event(struct buffer *out, const struct trace_event *event, const char *phase, const char *key,
                      json_t *value)
{
	bool end = *phase == 'e';
	json_t *arguments = end ? NULL
	                        : json_pack("{sI so}", "bytes", (json_int_t)event->bytes, "path",
	                                    json_from_name(event->path, MAX_PATH_SIZE));

	add_json(out, ",\n",
	         json_pack("{ss ss ss si si sf so so*}", "ph", phase, "name", event->what, "cat", "mdsfs",
	                   "pid", event->pid ? event->pid : SERVER_PID, "tid",
	                   event->thread ? event->thread : SERVER_PID, "ts",
	                   (double)(end ? event->end : event->start) / MICROSECOND, key, value, "args",
	                   arguments));
}

void trace_add(struct trace *trace, const struct trace_event *event)
{
	if (!trace->open)
		return;
	uint64_t *thread_end = &trace->thread_ends[event->thread % ARRAY_SIZE(trace->thread_ends)];
	size_t before = trace->pending.size;

	/* Perfetto drops slices that overlap on one thread, as fetches and the kernel's read-ahead do. */
	if (event->thread && event->start >= *thread_end) {
		add_event(&trace->pending, event, "X", "dur",
		          json_real((double)(event->end - event->start) / MICROSECOND));
	} else {
		json_t *id = json_pack("{so}", "local", json_sprintf("0x%" PRIx64, *trace->size + before));

		add_event(&trace->pending, event, "b", "id2", json_incref(id));
		add_event(&trace->pending, event, "e", "id2", id);
	}
	if (*trace->size + trace->pending.size + strlen(ending) > trace->limit) {
		log_line("the trace has reached its limit of %s, and ends here",
		         units_size(trace->limit).text);
		buffer_cut(&trace->pending, before);
		trace_close(trace);
		return;
	}
	*thread_end = max_u64(*thread_end, event->end);
	if (trace->pending.size >= FLUSH_SIZE)
		trace_flush(trace);
}

void trace_flush(struct trace *trace)
{
	int status = trace->open && trace->pending.size ? write_pending(trace) : 0;

	if (status < 0) {
		log_line("can't write the trace, so it ends here: %s", strerror(-status));
		release(trace);
	}
}

void trace_close(struct trace *trace)
{
	trace_flush(trace);
	if (trace->open)
		release(trace);
}
