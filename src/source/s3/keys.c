#include "source/s3/keys.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "base/mem.h"
#include "source/http/response.h"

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

int aws_keys_set(struct aws_keys *keys, const char *id, const char *secret, const char *token,
                 const char *expiry, struct error *error)
{
	*keys =
	    (struct aws_keys){.id = clean_copy(id), .secret = clean_copy(secret), .token = clean_copy(token)};
	if (!keys->id || !keys->secret)
		return error_set(error, -EACCES, "has no %s",
		                 keys->id ? "secret access key" : "access key ID");
	if (strpbrk(keys->id, "\r\n") || (keys->token && strpbrk(keys->token, "\r\n")))
		return error_set(error, -EACCES, "has a line break within its key ID or session token");
	if (expiry && *expiry && !(keys->expiry = http_parse_time(expiry)))
		return error_set(error, -EACCES, "has an Expiration that isn't like 2030-01-31T12:00:00Z");
	return 0;
}

static const char *text_of(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

int aws_keys_parse(struct aws_keys *keys, const struct buffer *json, bool from_process, struct error *error)
{
	json_auto_t *answer = json_loadb(json->data, json->size, JSON_DISABLE_EOF_CHECK, NULL);
	const char *version = text_of(answer, "Version");
	const char *expiry = json_is_number(json_object_get(answer, "Expiration"))
	                         ? "a number"
	                         : text_of(answer, "Expiration");

	if (!json_is_object(answer))
		return error_set(error, -EACCES, "is something other than a JSON object");
	if (from_process && (version ? strcmp(version, "1") != 0
	                             : json_integer_value(json_object_get(answer, "Version")) != 1))
		return error_set(error, -EACCES, "has no \"Version\": 1");
	return aws_keys_set(keys, text_of(answer, "AccessKeyId"), text_of(answer, "SecretAccessKey"),
	                    text_of(answer, from_process ? "SessionToken" : "Token"), expiry, error);
}

void aws_keys_free(struct aws_keys *keys)
{
	free(keys->id);
	free(keys->secret);
	free(keys->token);
	*keys = (struct aws_keys){0};
}
