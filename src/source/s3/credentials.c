#include "source/s3/credentials.h"

#include <errno.h>
#include <string.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "source/text.h"

#define RENEW_AHEAD 600 /* seconds; or half of their life, if that is less */
#define MAX_RETRY (30 * SECOND)

struct credentials {
	struct loop *loop;
	struct chain chain;
	char *region, *folder; /* the chain's */
	void (*changed)(void *context);
	void *context;

	struct chain_result current; /* `keys.id` is NULL if there are none */
	time_t renew_at;             /* or 0 */
	uint64_t changed_at, next_attempt;
	unsigned fruitless;   /* attempts in a row that brought nothing new */
	bool busy, doubted;   /* doubted: refused, so not to be used until the attempt ends */
	struct error failure; /* of the last attempt */

	/* The job's, while `busy`. */
	struct loop_job job;
	atomic_bool stop;
	struct chain_result found;
	struct error found_error;
	int found_status;
};

static void look_for_keys(struct loop_job *job)
{
	struct credentials *credentials = container_of(job, struct credentials, job);

	credentials->found_status = chain_find(&credentials->chain, credentials->current.origin,
	                                       &credentials->found, &credentials->found_error);
}

static bool same_text(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

/* Returns whether they differ from those before. */
static bool adopt(struct credentials *credentials)
{
	struct aws_keys *old = &credentials->current.keys, *new = &credentials->found.keys;
	bool differ = !same_text(old->id, new->id) || !same_text(old->secret, new->secret) ||
	              !same_text(old->token, new->token);
	int64_t life = new->expiry - time(NULL);

	credentials->renew_at =
	    new->expiry ? new->expiry - (life < 2 * RENEW_AHEAD ? (life + 1) / 2 : RENEW_AHEAD) : 0;
	aws_keys_free(old);
	credentials->current = credentials->found;
	*new = (struct aws_keys){0};
	return differ;
}

static void on_looked(struct loop_job *job)
{
	struct credentials *credentials = container_of(job, struct credentials, job);
	uint64_t now = clock_now();

	credentials->busy = credentials->doubted = false;
	if (credentials->found_status < 0) {
		if (credentials->current.keys.id && !credentials->stop && !*credentials->failure.text)
			log_line("can't renew the S3 credentials: %s", credentials->found_error.text);
		credentials->failure = credentials->found_error;
		aws_keys_free(&credentials->found.keys);
	} else {
		*credentials->failure.text = '\0';
		if (adopt(credentials)) {
			credentials->changed_at = now;
			credentials->fruitless = 0;
		}
	}
	credentials->next_attempt =
	    now + backoff_delay(credentials->fruitless++, 250 * MILLISECOND, MAX_RETRY);
	credentials->changed(credentials->context);
}

static void renew(struct credentials *credentials)
{
	if (credentials->busy || clock_now() < credentials->next_attempt)
		return;
	credentials->busy = true;
	credentials->job = (struct loop_job){.run = look_for_keys, .done = on_looked};
	loop_work(credentials->loop, &credentials->job);
}

int credentials_get(struct credentials *credentials, const struct aws_keys **keys, struct error *error)
{
	time_t now = time(NULL);
	bool usable = credentials->current.keys.id &&
	              (!credentials->current.keys.expiry || now < credentials->current.keys.expiry);

	if (!usable && !*credentials->failure.text)
		credentials->next_attempt = 0;
	if (!usable || (credentials->renew_at && now >= credentials->renew_at))
		renew(credentials);
	if (usable && !credentials->doubted) {
		*keys = &credentials->current.keys;
		return 0;
	}
	return credentials->busy ? -EINPROGRESS : error_set(error, -EACCES, "%s", credentials->failure.text);
}

bool credentials_refused(struct credentials *credentials, uint64_t when)
{
	if (when < credentials->changed_at)
		return true;
	renew(credentials);
	credentials->doubted = credentials->busy;
	return credentials->busy;
}

bool credentials_renewable(const struct credentials *credentials)
{
	return !chain_ends_in_environment(&credentials->chain);
}

const char *credentials_origin(const struct credentials *credentials)
{
	return credentials->current.origin;
}

struct credentials *credentials_new(struct loop *loop, const struct chain *chain,
                                    void (*changed)(void *context), void *context)
{
	struct credentials *credentials = mem_new(struct credentials);

	credentials->loop = loop;
	credentials->changed = changed;
	credentials->context = context;
	credentials->chain = *chain;
	credentials->chain.region = credentials->region = mem_string(chain->region);
	credentials->chain.folder = credentials->folder = text_absolute_path(".");
	credentials->chain.stop = &credentials->stop;
	return credentials;
}

void credentials_free(struct credentials *credentials)
{
	if (!credentials)
		return;
	credentials->stop = true;
	while (credentials->busy)
		loop_run_once(credentials->loop);
	aws_keys_free(&credentials->current.keys);
	free(credentials->region);
	free(credentials->folder);
	free(credentials);
}
