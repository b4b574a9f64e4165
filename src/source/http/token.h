/* A bearer token, from a file that its owner may write again. */
#pragma once

#include "source/http/request.h"

/* Zeroed is no token. */
struct token {
	char *file; /* an absolute path; NULL if the token came some other way */
	char *value;
	uint64_t changed; /* when */
};

/* Takes the one line that `text` holds. Returns 0 or -EINVAL; -ENODATA if there is none. */
int token_set(struct token *token, const char *text);
/* Sets `file`, and reads it. */
int token_read(struct token *token, const char *path, struct error *error);
void token_free(struct token *token);

void token_add_header(const struct token *token, struct http_message *message);
/* The server has refused `request`. Reads the file again, and says whether there is a newer token to try. */
bool token_renewed(struct token *token, const struct http_request *request);
