#include "source/s3/profile.h"

#include <errno.h>
#include <string.h>

#include "base/mem.h"
#include "source/text.h"

void profile_locate(struct profile_location *location, const char *name)
{
	location->name = mem_string(
	    FIRST_OF(name, text_variable("AWS_PROFILE"), text_variable("AWS_DEFAULT_PROFILE"), "default"));
	location->named = strcmp(location->name, "default") != 0;
	location->credentials_file =
	    text_user_path(FIRST_OF(text_variable("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"));
	location->config_file = text_user_path(FIRST_OF(text_variable("AWS_CONFIG_FILE"), "~/.aws/config"));
}

void profile_location_free(struct profile_location *location)
{
	free(location->name);
	free(location->credentials_file);
	free(location->config_file);
}

static char *strip_quotes(char *text)
{
	size_t length = strlen(text);

	if (length < 2 || (*text != '"' && *text != '\'') || strchr(text + 1, *text) != text + length - 1)
		return text;
	text[length - 1] = '\0';
	return text + 1;
}

static char *strip_comment(char *value)
{
	for (char *at = value; *at; at++)
		if ((*at == ' ' || *at == '\t') && (at[1] == '#' || at[1] == ';')) {
			*at = '\0';
			break;
		}
	return text_trim(value);
}

static bool is_section(char *title, const char *kind, const char *name)
{
	title[strcspn(title, "]")] = '\0';
	title = text_trim(title);
	if (kind) {
		size_t length = strcspn(title, " \t");

		if (length != strlen(kind) || strncmp(title, kind, length) != 0)
			return false;
		title = strip_quotes(text_trim(title + length));
	}
	return !strcmp(title, name);
}

bool profile_parse(const char *text, const char *kind, const char *name, struct buffer *settings)
{
	AUTO_FREE char *copy = mem_string(text);
	const char *parent = NULL;
	size_t parent_indent = 0;
	bool inside = false, found = false;

	for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
		size_t indent = strspn(line, " \t");

		line = text_trim(line);
		if (*line == '[') {
			inside = is_section(line + 1, kind, name);
			found |= inside;
			parent = NULL;
			continue;
		}
		const char *key = text_trim(strsep(&line, "=:"));

		if (!inside || !line || *key == '#' || *key == ';')
			continue;
		char *value = text_trim(line);

		if (parent && indent <= parent_indent)
			parent = NULL;
		if (strcasecmp(key, "credential_process") !=
		    0) /* whose quotes and comments are for the shell */
			value = strip_quotes(strip_comment(value));
		buffer_printf(settings, "%s%s%s%c%s%c", parent ? parent : "", parent ? "." : "", key, '\0',
		              value, '\0');
		if (!parent && !*value) {
			parent = key;
			parent_indent = indent;
		}
	}
	return found;
}

const char *profile_setting(const struct buffer *settings, const char *name)
{
	const char *found = NULL;

	for (size_t at = 0; at < settings->size;) {
		const char *key = settings->data + at;
		const char *value = key + strlen(key) + 1;

		if (!strcasecmp(key, name))
			found = *value ? value : NULL;
		at += strlen(key) + strlen(value) + 2;
	}
	return found;
}

const char *profile_get(const struct profile *profile, const char *name)
{
	const char *value = profile_setting(&profile->credentials, name);

	return value ? value : profile_setting(&profile->config, name);
}

const char *profile_endpoint(const struct profile *profile, const char *variable, const char *setting)
{
	const char *ignore = FIRST_OF(text_variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"),
	                              profile_get(profile, "ignore_configured_endpoint_urls"), "false");

	if (!strcasecmp(ignore, "true"))
		return NULL;
	return FIRST_OF(text_variable(variable), text_variable("AWS_ENDPOINT_URL"),
	                profile_setting(&profile->services, setting), profile_get(profile, setting),
	                profile_get(profile, "endpoint_url"));
}

static int read_optional(const char *path, struct buffer *text, struct error *error)
{
	int status = text_read_file(path, text);

	buffer_extend(text, 0);
	if (status == 0 || status == -ENOENT || status == -ENOTDIR)
		return 0;
	return error_set(error, status, "%s: %s", path,
	                 status == -EILSEQ ? "not a text file" : strerror(-status));
}

int profile_read(const struct profile_location *location, struct profile *profile, struct error *error)
{
	AUTO_BUFFER struct buffer credentials = {0};
	AUTO_BUFFER struct buffer config = {0};
	int status = read_optional(location->credentials_file, &credentials, error);

	if (status == 0)
		status = read_optional(location->config_file, &config, error);
	if (status < 0)
		return status;
	bool found = profile_parse(credentials.data, NULL, location->name, &profile->credentials);

	if (!location->named)
		profile_parse(config.data, NULL, location->name, &profile->config);
	found |= profile_parse(config.data, "profile", location->name, &profile->config);
	if (location->named && !found)
		return error_set(error, -ENOENT, "there is no [%s] in %s, and no [profile %s] in %s",
		                 location->name, location->credentials_file, location->name,
		                 location->config_file);
	if (profile_get(profile, "services"))
		profile_parse(config.data, "services", profile_get(profile, "services"), &profile->services);
	return 0;
}

void profile_free(struct profile *profile)
{
	buffer_free(&profile->credentials);
	buffer_free(&profile->config);
	buffer_free(&profile->services);
}
