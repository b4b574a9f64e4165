#include "source/s3/credentials.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "source/child.h"
#include "source/http/response.h"
#include "source/text.h"

#define RENEW_AHEAD 600 /* seconds; or half of their life, if that is less */
#define MAX_RETRY (30 * SECOND)
#define PROCESS_TIMEOUT (60 * SECOND)
#define SHELL_NOT_FOUND 127

struct credentials {
	struct loop *loop;
	const struct profile_location *location;
	char *origin, *folder;
	bool from_environment;
	void (*changed)(void *context);
	void *context;

	struct aws_keys keys; /* `id` is NULL if there are none */
	time_t renew_at;      /* or 0 */
	uint64_t changed_at, next_attempt;
	unsigned fruitless;   /* attempts in a row that brought nothing new */
	bool busy, doubted;   /* doubted: refused, so not to be used until the attempt ends */
	struct error failure; /* of the last attempt */

	/* The job's, while `busy`. */
	struct loop_job job;
	atomic_bool stop;
	struct aws_keys found;
	struct error found_error;
	int found_status;
};

void credentials_free_keys(struct aws_keys *keys)
{
	free(keys->id);
	free(keys->secret);
	free(keys->token);
	*keys = (struct aws_keys){0};
}

/* Drops the line end that comes with a value from a file. NULL if nothing else is there. */
static char *clean_copy(const char *text)
{
	if (!text)
		return NULL;
	text += strspn(text, " \t\r\n");
	size_t length = strlen(text);

	while (length && strchr(" \t\r\n", text[length - 1]))
		length--;
	return length ? mem_printf("%.*s", (int)length, text) : NULL;
}

static int set_keys(struct aws_keys *keys, const char *id, const char *secret, const char *token,
                    struct error *error)
{
	*keys =
	    (struct aws_keys){.id = clean_copy(id), .secret = clean_copy(secret), .token = clean_copy(token)};
	if (!keys->id || !keys->secret)
		return error_set(error, -EACCES, "has no %s",
		                 keys->id ? "secret access key" : "access key ID");
	if (strpbrk(keys->id, "\r\n") || (keys->token && strpbrk(keys->token, "\r\n")))
		return error_set(error, -EACCES, "has a line break within its key ID or session token");
	return 0;
}

static const char *text_of(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

int credentials_parse(const struct buffer *output, struct aws_keys *keys, struct error *error)
{
	json_auto_t *answer = json_loadb(output->data, output->size, JSON_DISABLE_EOF_CHECK, NULL);
	const char *expiry = text_of(answer, "Expiration"), *version = text_of(answer, "Version");

	if (!json_is_object(answer))
		return error_set(error, -EACCES, "printed something other than a JSON object");
	if (version ? strcmp(version, "1") != 0 : json_integer_value(json_object_get(answer, "Version")) != 1)
		return error_set(error, -EACCES, "printed no \"Version\": 1");
	if (set_keys(keys, text_of(answer, "AccessKeyId"), text_of(answer, "SecretAccessKey"),
	             text_of(answer, "SessionToken"), error) < 0)
		return error_set(error, -EACCES, "printed JSON that %s", error->text);
	if (json_is_number(json_object_get(answer, "Expiration")) ||
	    (expiry && *expiry && !(keys->expiry = http_parse_time(expiry))))
		return error_set(error, -EACCES,
		                 "printed an Expiration that isn't like 2030-01-31T12:00:00Z");
	return 0;
}

static bool is_too_long(const struct buffer *output)
{
	return output->size >= CHILD_MAX_OUTPUT;
}

/* The sentence quotes none of its output, which may hold a secret. */
static int run_process(struct credentials *credentials, const char *command, struct buffer *output,
                       struct error *error)
{
	char *arguments[] = {"/bin/sh", "-c", (char *)command, NULL};
	struct child_limits limits = {PROCESS_TIMEOUT, is_too_long, &credentials->stop, .drop_errors = true};
	int status =
	    child_run((struct child_plan){arguments, credentials->folder, .input = -1}, limits, output);

	if (status == -ETIMEDOUT)
		return error_set(error, -EIO,
		                 is_too_long(output) ? "printed too much" : "didn't finish in a minute");
	if (status < 0)
		return error_set(error, status, "can't be started: %s", strerror(-status));
	if (status == SHELL_NOT_FOUND)
		return error_set(error, -ENOENT, "names a command that can't be found");
	return status ? error_set(error, -EIO, "failed with status %d", status) : 0;
}

static int from_process(struct credentials *credentials, const char *command, struct error *error)
{
	AUTO_BUFFER struct buffer output = {0};
	struct aws_keys *keys = &credentials->found;
	int status = run_process(credentials, command, &output, error);

	if (status == 0)
		status = credentials_parse(&output, keys, error);
	if (status == 0 && keys->expiry && keys->expiry <= time(NULL))
		status = error_set(error, -EACCES, "gave keys that have expired, by this machine's clock");
	if (status < 0)
		return error_set(error, -EACCES,
		                 "the credential_process of %s %s; run it yourself to see more",
		                 credentials->origin, error->text);
	return 0;
}

static int from_settings(struct credentials *credentials, const struct buffer *settings, struct error *error)
{
	int status = set_keys(&credentials->found, profile_setting(settings, "aws_access_key_id"),
	                      profile_setting(settings, "aws_secret_access_key"),
	                      profile_setting(settings, "aws_session_token"), error);

	return status < 0 ? error_set(error, status, "%s %s", credentials->origin, error->text) : 0;
}

static int from_profile(struct credentials *credentials, struct error *error)
{
	AUTO_PROFILE struct profile profile = {0};
	int status = profile_read(credentials->location, &profile, error);
	const char *command = profile_get(&profile, "credential_process");

	if (status < 0)
		return status;
	if (!command && (profile_get(&profile, "role_arn") || profile_get(&profile, "sso_account_id")))
		return error_set(
		    error, -EACCES,
		    "%s uses a role or SSO; name a second profile, with credential_process = aws configure "
		    "export-credentials --profile %s --format process",
		    credentials->origin, credentials->location->name);
	if (profile_setting(&profile.credentials, "aws_access_key_id"))
		return from_settings(credentials, &profile.credentials, error);
	if (command)
		return from_process(credentials, command, error);
	if (profile_setting(&profile.config, "aws_access_key_id"))
		return from_settings(credentials, &profile.config, error);
	return error_set(error, -EACCES,
	                 "no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, give %s keys or a "
	                 "credential_process (which is how to use an instance's role), or pass --anonymous",
	                 credentials->origin);
}

static void look_for_keys(struct loop_job *job)
{
	struct credentials *credentials = container_of(job, struct credentials, job);

	credentials->found_status = from_profile(credentials, &credentials->found_error);
}

static bool same_text(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

/* Returns whether they differ from those before. */
static bool adopt(struct credentials *credentials)
{
	struct aws_keys *old = &credentials->keys, *new = &credentials->found;
	bool differ = !same_text(old->id, new->id) || !same_text(old->secret, new->secret) ||
	              !same_text(old->token, new->token);
	int64_t life = new->expiry - time(NULL);

	credentials->renew_at =
	    new->expiry ? new->expiry - (life < 2 * RENEW_AHEAD ? (life + 1) / 2 : RENEW_AHEAD) : 0;
	credentials_free_keys(old);
	*old = *new;
	*new = (struct aws_keys){0};
	return differ;
}

static void on_looked(struct loop_job *job)
{
	struct credentials *credentials = container_of(job, struct credentials, job);
	uint64_t now = clock_now();

	credentials->busy = credentials->doubted = false;
	if (credentials->found_status < 0) {
		if (credentials->keys.id && !credentials->stop && !*credentials->failure.text)
			log_line("can't renew the S3 credentials: %s", credentials->found_error.text);
		credentials->failure = credentials->found_error;
		credentials_free_keys(&credentials->found);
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
	if (credentials->from_environment || credentials->busy || clock_now() < credentials->next_attempt)
		return;
	credentials->busy = true;
	credentials->job = (struct loop_job){.run = look_for_keys, .done = on_looked};
	loop_work(credentials->loop, &credentials->job);
}

int credentials_get(struct credentials *credentials, const struct aws_keys **keys, struct error *error)
{
	time_t now = time(NULL);
	bool usable = credentials->keys.id && (!credentials->keys.expiry || now < credentials->keys.expiry);

	if (!usable && !*credentials->failure.text)
		credentials->next_attempt = 0;
	if (!usable || (credentials->renew_at && now >= credentials->renew_at))
		renew(credentials);
	if (usable && !credentials->doubted) {
		*keys = &credentials->keys;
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
	return !credentials->from_environment;
}

const char *credentials_origin(const struct credentials *credentials)
{
	return credentials->origin;
}

struct credentials *credentials_new(struct loop *loop, const struct profile_location *location,
                                    bool use_environment, void (*changed)(void *context), void *context)
{
	struct credentials *credentials = mem_new(struct credentials);
	const char *id = use_environment ? text_variable("AWS_ACCESS_KEY_ID") : NULL;
	const char *token = text_variable("AWS_SESSION_TOKEN");
	struct error *failure = &credentials->failure;

	credentials->loop = loop;
	credentials->location = location;
	credentials->changed = changed;
	credentials->context = context;
	credentials->folder = text_absolute_path(".");
	credentials->from_environment = id;
	credentials->origin = id ? mem_string("the environment") : mem_printf("profile %s", location->name);
	if (id && set_keys(&credentials->keys, id, text_variable("AWS_SECRET_ACCESS_KEY"),
	                   token ? token : text_variable("AWS_SECURITY_TOKEN"), failure) < 0) {
		error_set(failure, 0, "the environment %s; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
		          failure->text);
		credentials_free_keys(&credentials->keys);
	}
	return credentials;
}

void credentials_free(struct credentials *credentials)
{
	if (!credentials)
		return;
	credentials->stop = true;
	while (credentials->busy)
		loop_run_once(credentials->loop);
	credentials_free_keys(&credentials->keys);
	free(credentials->origin);
	free(credentials->folder);
	free(credentials);
}
