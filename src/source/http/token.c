#include "source/http/token.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "source/text.h"

#define SPACE " \t\r\n"

int token_set(struct token *token, const char *text)
{
	AUTO_FREE char *copy = mem_string(text + strspn(text, SPACE));
	char *rest = copy, *line = text_trim(strsep(&rest, "\r\n"));

	if (!strncasecmp(line, "Bearer ", 7))
		line = text_trim(line + 7);
	if (!*line)
		return -ENODATA;
	if (rest && rest[strspn(rest, SPACE)])
		return -EINVAL;
	if (token->value && strcmp(token->value, line) != 0)
		token->changed = clock_now();
	free(token->value);
	token->value = mem_string(line);
	return 0;
}

static int read_file(struct token *token, struct error *error)
{
	AUTO_BUFFER struct buffer text = {0};
	int status = text_read_file(token->file, &text);

	if (status < 0)
		return error_set(error, status, "%s: can't read the token: %s", token->file,
		                 strerror(-status));
	status = token_set(token, text.data);
	return status < 0 ? error_set(error, status, "%s: should hold one line, the token", token->file) : 0;
}

int token_read(struct token *token, const char *path, struct error *error)
{
	token->file = text_absolute_path(path);
	return read_file(token, error);
}

void token_free(struct token *token)
{
	free(token->file);
	free(token->value);
}

void token_add_header(const struct token *token, struct http_message *message)
{
	if (token->value)
		buffer_printf(&message->headers, "Authorization: Bearer %s%c", token->value, '\0');
}

bool token_renewed(struct token *token, const struct http_request *request)
{
	if (token->file && token->value)
		read_file(token, NULL);
	return request->started < token->changed;
}
