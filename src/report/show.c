#include "report/show.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/mem.h"
#include "report/corner.h"
#include "report/page.h"
#include "report/text.h"

int show_fetch(const struct client *client, enum record_request request, struct record **record,
               struct error *error)
{
	struct control_message question = {.code = CONTROL_METRICS, .values = {request}}, reply;
	int status = client_call(client, &question, &reply, error);
	struct stat file;

	if (status < 0)
		return status;
	struct record *copy = mem_alloc(sizeof(*copy));
	bool whole = reply.fd_count == 1 && fstat(reply.fds[0], &file) == 0 &&
	             file.st_size == sizeof(*copy) && file_read_at(reply.fds[0], copy, sizeof(*copy), 0) == 0;

	control_close_fds(&reply);
	if (!whole || copy->version != RECORD_VERSION) {
		free(copy);
		return error_set(error, -EPROTO,
		                 "this mount is served by another version of mdsfs; mount it again");
	}
	*record = copy;
	return 0;
}

void show_note_launch(const struct client *client, unsigned launch)
{
	struct control_message notice = {.code = CONTROL_METRICS,
	                                 .values = {RECORD_LAUNCH | launch << RECORD_LAUNCH_SHIFT}},
	                       reply;

	if (client_call(client, &notice, &reply, NULL) == 0)
		control_close_fds(&reply);
}

static int write_file(const char *path, int flags, const struct buffer *content)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC | flags, 0666);

	if (fd < 0)
		return -errno;
	int status = file_write(fd, content->data, content->size);

	return close(fd) < 0 && status == 0 ? -errno : status;
}

static int replace_file(const char *path, const struct buffer *content)
{
	AUTO_FREE char *real = realpath(path, NULL); /* a link stays a link */
	const char *target = real ? real : path;
	/* node_exporter reads *.prom, so the name must end in something else. */
	AUTO_FREE char *temporary = mem_printf("%s.%llx.tmp", target, (unsigned long long)clock_now());
	int status = write_file(temporary, O_CREAT | O_EXCL, content);

	if (status == 0 && rename(temporary, target) < 0)
		status = -errno;
	if (status < 0 && status != -EEXIST)
		unlink(temporary);
	return status;
}

int show_save(const char *path, const struct buffer *content, struct error *error)
{
	struct stat file;

	if (!path || strcmp(path, "-") == 0) {
		fwrite(content->data, 1, content->size, stdout);
		return 0;
	}
	bool special = stat(path, &file) == 0 && !S_ISREG(file.st_mode); /* /dev/null mustn't be replaced */
	int status = special ? write_file(path, 0, content) : replace_file(path, content);

	return status < 0 ? error_set(error, status, "can't write %s: %s", path, strerror(-status)) : 0;
}

int show_summary(const struct client *client, FILE *out, struct error *error)
{
	AUTO_FREE struct record *record = NULL;
	AUTO_BUFFER struct buffer text = {0};
	int status = show_fetch(client, RECORD_GET, &record, error);

	if (status < 0)
		return status;
	text_add_summary(&text, record);
	corner_advise(&text, &client->index, &record->values);
	fputs(text.data, out);
	return 0;
}

int show_report(const struct client *client, const char *path, struct error *error)
{
	AUTO_FREE struct record *record = NULL;
	AUTO_BUFFER struct buffer page = {0};
	int status = show_fetch(client, RECORD_GET, &record, error);

	if (status < 0)
		return status;
	page_add(&page, record);
	return show_save(path, &page, error);
}
