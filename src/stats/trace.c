#include "stats/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/units.h"
#include "report/escape.h"

#define FLUSH_SIZE (64 * KIB)
#define LONGEST_PATH 4096
#define LONGEST_EVENT (LONGEST_PATH + KIB)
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
		buffer_printf(
		    &trace->pending,
		    "[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"mdsfs\"}}",
		    SERVER_PID);
	int status = ftruncate(fd, (off_t)*size) < 0 ? -errno : write_pending(trace);

	if (status == 0)
		return 0;
	release(trace);
	return error_set(error, status, "can't write the trace to %s: %s", path, strerror(-status));
}

/* Leaves the event's object open. */
static void begin_event(struct buffer *out, const struct trace_event *event, char phase, uint64_t time)
{
	buffer_printf(
	    out,
	    ",\n{\"ph\":\"%c\",\"name\":\"%s\",\"cat\":\"mdsfs\",\"pid\":%u,\"tid\":%u,\"ts\":%" PRIu64
	    ".%03" PRIu64,
	    phase, event->what, event->pid ? event->pid : SERVER_PID,
	    event->thread ? event->thread : SERVER_PID, time / 1000, time % 1000);
}

static void end_with_arguments(struct buffer *out, const struct trace_event *event)
{
	buffer_printf(out, ",\"args\":{\"bytes\":%" PRIu64 ",\"path\":\"", event->bytes);
	escape_add(out, ESCAPE_JSON, event->path, LONGEST_PATH);
	buffer_add_text(out, "\"}}");
}

static void add_slice(struct buffer *out, const struct trace_event *event)
{
	uint64_t duration = event->end - event->start;

	begin_event(out, event, 'X', event->start);
	buffer_printf(out, ",\"dur\":%" PRIu64 ".%03" PRIu64, duration / 1000, duration % 1000);
	end_with_arguments(out, event);
}

static void add_asynchronous(struct buffer *out, const struct trace_event *event, uint64_t id)
{
	begin_event(out, event, 'b', event->start);
	buffer_printf(out, ",\"id2\":{\"local\":\"0x%" PRIx64 "\"}", id);
	end_with_arguments(out, event);
	begin_event(out, event, 'e', event->end);
	buffer_printf(out, ",\"id2\":{\"local\":\"0x%" PRIx64 "\"}}", id);
}

void trace_add(struct trace *trace, const struct trace_event *event)
{
	if (!trace->open)
		return;
	uint64_t *thread_end = &trace->thread_ends[event->thread % ARRAY_SIZE(trace->thread_ends)];
	uint64_t offset = *trace->size + trace->pending.size;

	if (offset + LONGEST_EVENT > trace->limit) {
		log_line("the trace has reached its limit of %s, and ends here",
		         units_size(trace->limit).text);
		trace_close(trace);
		return;
	}
	/* Perfetto drops slices that overlap on one thread, as fetches and the kernel's read-ahead do. */
	if (event->thread && event->start >= *thread_end)
		add_slice(&trace->pending, event);
	else
		add_asynchronous(&trace->pending, event, offset);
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
