/* The source for s3://. */
#include <errno.h>
#include <string.h>

#include "base/mem.h"
#include "source/http/stat.h"
#include "source/s3/list.h"
#include "source/s3/store.h"
#include "source/types.h"

struct s3 {
	struct http_source http;
	struct store store;
};

/* SOURCE is a folder if any key lies under it, and otherwise may be one object. */
struct probe {
	struct s3 *s3;
	struct source_list *list;
	struct source_list check;
	struct http_stat stat;
	int status; /* of the check, and why */
	struct error error;
};

static struct s3 *s3_of(struct source *source)
{
	return container_of(source, struct s3, http.source);
}

static void end_probe(struct probe *probe, struct source_entry *entry)
{
	struct source_list *list = probe->list;

	if (entry) {
		entry->name = strrchr(probe->s3->http.source.name, '/') + 1;
		list->entry(list, entry);
		list->done(list, 0, NULL);
	} else {
		list->done(list, probe->status == -ENODATA ? -ENOENT : probe->status, probe->error.text);
	}
	http_stat_clear(&probe->stat);
	free(probe);
}

static void on_stat(struct http_stat *stat, int status, const char *why, struct source_entry *entry)
{
	struct probe *probe = container_of(stat, struct probe, stat);

	if (status < 0 && status != -ENOENT && status != -EACCES)
		probe->status = error_set(&probe->error, status, "%s: %s", probe->s3->http.source.name, why);
	end_probe(probe, status < 0 ? NULL : entry);
}

static void on_checked(struct source_list *check, int status, const char *why)
{
	struct probe *probe = container_of(check, struct probe, check);
	struct s3 *s3 = probe->s3;

	if (status == 0) {
		end_probe(probe, &(struct source_entry){.kind = SOURCE_FOLDER});
		return;
	}
	probe->status = error_set(&probe->error, status, "%s", why);
	/* An object may be readable in a bucket that can't be listed. */
	if (*s3->store.bucket.prefix && (status == -ENODATA || status == -EACCES))
		http_stat_start(&probe->stat, &s3->http.reader, "", http_time_left(check->deadline));
	else
		end_probe(probe, NULL);
}

static void s3_probe(struct source *source, struct source_list *list)
{
	struct probe *probe = mem_new(struct probe);

	probe->s3 = s3_of(source);
	probe->list = list;
	probe->check = (struct source_list){.path = "", .deadline = list->deadline, .done = on_checked};
	probe->stat.done = on_stat;
	probe->stat.skip_head = true; /* a refused HEAD can't say why */
	s3_list_check(&probe->s3->http.reader, &probe->s3->store.bucket, &probe->check);
}

static void s3_list(struct source *source, struct source_list *list)
{
	s3_list_folder(&s3_of(source)->http.reader, &s3_of(source)->store.bucket, list);
}

static void s3_close(struct source *source)
{
	struct s3 *s3 = s3_of(source);

	while (s3->http.reader.client) {
		http_client_close(s3->http.reader.client);
		if (!s3->store.bucket.parsings)
			break;
		loop_run_once(s3->http.reader.loop);
	}
	store_close(&s3->store);
	http_source_free(&s3->http);
	free(s3);
}

static int s3_open(const struct source_config *config, struct source **source, struct error *error)
{
	struct s3 *s3 = mem_new(struct s3);
	const struct bucket *bucket = &s3->store.bucket;
	int status = store_open(&s3->store, config, error);

	if (status == 0) {
		s3->http.source.type = &s3_source;
		s3->http.source.name =
		    mem_printf("s3://%s%s%s", bucket->name, *bucket->prefix ? "/" : "", bucket->prefix);
		s3->http.source.identity = bucket_identity(bucket);
		status = http_reader_open(&s3->http.reader, config, &s3->store.service, s3->http.source.name,
		                          s3->store.ca_file, error);
		s3->store.client = s3->http.reader.client;
	}
	if (status < 0)
		s3_close(&s3->http.source);
	else
		*source = &s3->http.source;
	return status;
}

static bool s3_claims(const char *address)
{
	return !strncasecmp(address, "s3://", strlen("s3://"));
}

const struct source_type s3_source = {
    .max_rate = 5400, /* Amazon allows 5,500 for a prefix */
    .buffers_late = true,
    .claims = s3_claims,
    .open = s3_open,
    .probe = s3_probe,
    .list = s3_list,
    .read = http_source_read,
    .promote = http_source_promote,
    .wake = http_source_wake,
    .close = s3_close,
};
