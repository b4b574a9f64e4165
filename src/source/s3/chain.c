#include "source/s3/chain.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "source/child.h"
#include "source/text.h"

#define PROCESS_TIMEOUT (60 * SECOND)
#define SHELL_NOT_FOUND 127
#define MAX_CHAINED_ROLES 16
#define CONTAINER_ORIGIN "the container's role"
#define INSTANCE_ORIGIN "the instance's role"

/* Each from_ function returns -ENODATA if its place has no keys, so that the next should be tried. */
struct search {
	const struct chain *chain;
	struct role_settings settings;
	struct chain_result *result;
	struct error *error;
};

static void name_origin(struct search *search, const char *kind, const char *name)
{
	snprintf(search->result->origin, sizeof(search->result->origin), "%s%s", kind, name);
}

static int from_environment(struct search *search)
{
	const char *id = text_variable("AWS_ACCESS_KEY_ID");
	const char *token = FIRST_OF(text_variable("AWS_SESSION_TOKEN"), text_variable("AWS_SECURITY_TOKEN"));

	name_origin(search, "the environment", "");
	if (aws_keys_set(&search->result->keys, id, text_variable("AWS_SECRET_ACCESS_KEY"), token, NULL,
	                 search->error) == 0)
		return 0;
	return error_set(search->error, -EACCES,
	                 "the environment %s; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
	                 search->error->text);
}

static int from_container(struct search *search)
{
	name_origin(search, CONTAINER_ORIGIN, "");
	return roles_of_container(&search->settings, &search->result->keys, search->error);
}

static int from_instance(struct search *search)
{
	name_origin(search, INSTANCE_ORIGIN, "");
	return roles_of_instance(&search->settings, &search->result->keys, search->error);
}

static int from_settings(struct search *search, const struct buffer *settings)
{
	if (aws_keys_set(&search->result->keys, profile_setting(settings, "aws_access_key_id"),
	                 profile_setting(settings, "aws_secret_access_key"),
	                 profile_setting(settings, "aws_session_token"), NULL, search->error) == 0)
		return 0;
	return error_set(search->error, -EACCES, "%s %s", search->result->origin, search->error->text);
}

static bool is_too_long(const struct buffer *output)
{
	return output->size >= CHILD_MAX_OUTPUT;
}

/* The sentence has no subject, and quotes none of the output, which may hold a secret. */
static int run_command(struct search *search, char **arguments)
{
	struct child_limits limits = {PROCESS_TIMEOUT, is_too_long, search->chain->stop, .drop_errors = true};
	AUTO_BUFFER struct buffer output = {0};
	struct error *error = search->error;
	int status =
	    child_run((struct child_plan){arguments, search->chain->folder, .input = -1}, limits, &output);

	if (status == -ETIMEDOUT)
		return error_set(error, -EIO,
		                 is_too_long(&output) ? "printed too much" : "didn't finish in a minute");
	if (status == SHELL_NOT_FOUND || status == -ENOENT)
		return error_set(error, -ENOENT, "can't be found");
	if (status < 0)
		return error_set(error, status, "can't be started: %s", strerror(-status));
	if (status)
		return error_set(error, -EIO, "failed with status %d", status);
	status = aws_keys_parse(&search->result->keys, &output, true, error);
	return status < 0 ? error_set(error, status, "printed what %s", error->text) : 0;
}

static int from_process(struct search *search, const char *command)
{
	if (run_command(search, (char *[]){"/bin/sh", "-c", (char *)command, NULL}) == 0)
		return 0;
	return error_set(search->error, -EACCES,
	                 "the credential_process of %s %s; run it yourself to see more",
	                 search->result->origin, search->error->text);
}

/* A login that needs a person is kept by the AWS CLI. */
static int from_aws_cli(struct search *search, const char *name)
{
	AUTO_FREE char *option = mem_printf("--profile=%s", name);

	if (run_command(search, (char *[]){"aws", "configure", "export-credentials", option,
	                                   "--format=process", NULL}) == 0)
		return 0;
	return error_set(search->error, -EACCES,
	                 "profile %s uses SSO or a second factor, and 'aws configure export-credentials %s' "
	                 "%s; log in with version 2 of the AWS CLI, as by 'aws sso login'",
	                 name, option, search->error->text);
}

static int from_web_identity(struct search *search, const struct profile *profile, bool use_environment)
{
	static const char *const names[][2] = {{"AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file"},
	                                       {"AWS_ROLE_ARN", "role_arn"},
	                                       {"AWS_ROLE_SESSION_NAME", "role_session_name"}};
	const char *values[ARRAY_SIZE(names)];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		values[i] = FIRST_OF(use_environment ? text_variable(names[i][0]) : NULL,
		                     profile_get(profile, names[i][1]));
	if (!values[0])
		return -ENODATA;
	if (!values[1])
		return error_set(search->error, -EACCES,
		                 "there is a web identity token but no role for it; set AWS_ROLE_ARN, or the "
		                 "profile's role_arn");
	AUTO_FREE char *file = text_join_path(*values[0] == '/' ? "" : search->chain->folder, values[0]);

	name_origin(search, "the role ", values[1]);
	return roles_assume(&search->settings, &(struct role){values[1], values[2], .token_file = file},
	                    &search->result->keys, search->error);
}

/* What a profile has of its own. */
static int from_profile(struct search *search, const struct profile *profile, const char *name,
                        bool use_environment)
{
	const char *command = profile_get(profile, "credential_process");
	int status = from_web_identity(search, profile, use_environment);

	if (status != -ENODATA)
		return status;
	name_origin(search, "profile ", name);
	if (!command && profile_get(profile, "sso_account_id"))
		return from_aws_cli(search, name);
	if (profile_setting(&profile->credentials, "aws_access_key_id"))
		return from_settings(search, &profile->credentials);
	if (command)
		return from_process(search, command);
	if (profile_get(profile, "login_session"))
		return from_aws_cli(search, name);
	return profile_setting(&profile->config, "aws_access_key_id")
	           ? from_settings(search, &profile->config)
	           : -ENODATA;
}

/* Unlike botocore, this leaves the role to a credential_process in the same profile. */
static bool assumes_role(const struct profile *profile)
{
	return profile_get(profile, "role_arn") && !profile_get(profile, "web_identity_token_file") &&
	       !profile_get(profile, "credential_process");
}

static int from_role(struct search *search, const struct profile *profile, const char *name, unsigned depth);

static int from_source_profile(struct search *search, const char *name, unsigned depth)
{
	struct profile_location location = *search->chain->location;
	AUTO_PROFILE struct profile profile = {0};

	location.name = (char *)name;
	location.named = strcmp(name, "default") != 0;
	if (profile_read(&location, &profile, search->error) < 0)
		return -EACCES;
	if (assumes_role(&profile) && !profile_get(&profile, "aws_access_key_id"))
		return from_role(search, &profile, name, depth + 1);
	int status = from_profile(search, &profile, name, false);

	return status == -ENODATA
	           ? error_set(search->error, -EACCES, "the source_profile %s has no credentials", name)
	           : status;
}

static int from_credential_source(struct search *search, const char *source)
{
	int status =
	    !strcasecmp(source, "Environment")    ? from_environment(search)
	    : !strcasecmp(source, "EcsContainer") ? from_container(search)
	    : !strcasecmp(source, "Ec2InstanceMetadata")
	        ? from_instance(search)
	        : error_set(search->error, -EINVAL, "use Environment, EcsContainer or Ec2InstanceMetadata");

	return status < 0 ? error_set(search->error, -EACCES, "the credential_source %s gives no keys: %s",
	                              source, search->error->text)
	                  : 0;
}

static int from_role(struct search *search, const struct profile *profile, const char *name, unsigned depth)
{
	const char *parent = profile_get(profile, "source_profile"),
	           *source = profile_get(profile, "credential_source");

	name_origin(search, "profile ", name);
	if (profile_get(profile, "mfa_serial"))
		return from_aws_cli(search, name);
	if (!parent == !source)
		return error_set(
		    search->error, -EACCES,
		    "profile %s has a role_arn, so it needs either a source_profile or a credential_source",
		    name);
	if (depth > MAX_CHAINED_ROLES)
		return error_set(search->error, -EACCES, "the source_profile of profile %s leads in a circle",
		                 name);
	int status =
	    parent ? from_source_profile(search, parent, depth) : from_credential_source(search, source);

	if (status < 0)
		return status;
	struct aws_keys asker = search->result->keys;
	struct role role = {profile_get(profile, "role_arn"), profile_get(profile, "role_session_name"),
	                    profile_get(profile, "external_id"), profile_get(profile, "duration_seconds"),
	                    .keys = &asker};

	search->result->keys = (struct aws_keys){0};
	name_origin(search, "the role ", role.arn);
	status = roles_assume(&search->settings, &role, &search->result->keys, search->error);
	aws_keys_free(&asker);
	return status;
}

bool chain_ends_in_environment(const struct chain *chain)
{
	return chain->use_environment && text_variable("AWS_ACCESS_KEY_ID");
}

static int from_named_profile(struct search *search, const struct profile *profile)
{
	const char *name = search->chain->location->name;

	return assumes_role(profile) ? from_role(search, profile, name, 0)
	                             : from_profile(search, profile, name, search->chain->use_environment);
}

static int from_first_place(struct search *search, const struct profile *profile)
{
	int status = from_named_profile(search, profile);

	if (status == -ENODATA)
		status = from_container(search);
	if (status == -ENODATA)
		status = from_instance(search);
	if (status == -ENODATA)
		return error_set(
		    search->error, -EACCES,
		    "no credentials in the environment or profile %s, and no instance role (%s); set "
		    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a --profile, or pass --anonymous",
		    search->chain->location->name, search->error->text);
	return status;
}

/* Keys from any other place would be another identity's. */
static int from_same_place(struct search *search, const struct profile *profile, const char *origin)
{
	if (!strcmp(origin, CONTAINER_ORIGIN))
		return from_container(search);
	if (!strcmp(origin, INSTANCE_ORIGIN))
		return from_instance(search);
	int status = from_named_profile(search, profile);

	if (status == -ENODATA || (status == 0 && strcmp(origin, search->result->origin) != 0))
		return error_set(
		    search->error, -EACCES,
		    "the keys came from %s, and the AWS files no longer give those; restore them, "
		    "or mount again to use others",
		    origin);
	return status;
}

int chain_find(const struct chain *chain, const char *origin, struct chain_result *result,
               struct error *error)
{
	AUTO_PROFILE struct profile profile = {0};
	struct search search = {chain, {&profile, chain->region, chain->ca_file, chain->stop}, result, error};

	if (chain_ends_in_environment(chain))
		return from_environment(&search);
	if (profile_read(chain->location, &profile, error) < 0)
		return -EACCES;
	int status =
	    *origin ? from_same_place(&search, &profile, origin) : from_first_place(&search, &profile);

	if (status == 0 && result->keys.expiry && result->keys.expiry <= time(NULL))
		return error_set(error, -EACCES, "the keys from %s have expired, by this machine's clock",
		                 result->origin);
	return status;
}
